"""The library that HIVM calls, modelled on lib/Template in AscendNPU-IR 1.2.0.

Where that source skips its work or gives a wrong result, the model raises a Fault.
"""

from support.hivm.routines import (  # noqa: F401 (They register routines.)
    broadcasts,
    casts,
    cube,
    dma,
    elementwise,
    masks,
    permutations,
    reductions,
)
from support.hivm.routines.registry import find

__all__ = ["find"]
