"""What passes between a program's process and the worker."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.fusion.group import Code
from xla_lowering.ir.dtypes import BY_NAME
from xla_lowering.ir.value import Type


class Array(NamedTuple):
    """A Type that can be pickled."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def type(self) -> Type:
        return Type(BY_NAME[self.dtype], self.shape)


class Trial(NamedTuple):
    code: Code
    parameters: Sequence[Array]
    results: Sequence[Array]
    columns: int  # The elements that each reduction combines.
    coarsest: str  # Of the floats that it rounds to.
    twin: bytes  # An encoded Program.
    trips: int  # In one timed run.
    repeated_twin: bytes


class Progress(enum.Enum):
    """The worker says what it is about to do, so that a fault or a silence has a culprit."""

    KERNEL = enum.auto()
    OTHER = enum.auto()


class Verdict(NamedTuple):
    objection: str = ""  # What the kernel did, or is.
    is_sound: bool = True  # The kernel has done no harm to the worker.


class Inconclusive(Exception):
    """Through no fault of the kernel's, so another program may try it again."""


class NoWorker(Inconclusive):
    pass
