"""Runs a card's kernel in NumPy, from the HIVM that the vendor's compiler hands to `hivmc`.

It sees the compiler's rewrites, its on-chip addresses and its flags. The library's routines are
our reading of their source. Each core runs in program order, so a race goes unseen.
"""

from support.hivm.core import Tally
from support.hivm.errors import Fault, Unsupported
from support.hivm.module import Module

__all__ = ["Fault", "Module", "Tally", "Unsupported"]
