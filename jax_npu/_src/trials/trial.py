"""What passes between a program's process and the worker."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.binary import Binary
from xla_lowering.ir.dtypes import BY_NAME
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Type


class Array(NamedTuple):
    """A Type that can be pickled."""

    dtype: str
    shape: tuple[int, ...]
    limit: int | None = None  # If it is an index: its greatest value.

    @property
    def type(self) -> Type:
        return Type(BY_NAME[self.dtype], self.shape)


class Trial(NamedTuple):
    binary: Binary
    blocks: int
    workspace: int  # Bytes, for each block.
    # (result, parameter): the one starts as the other, or it may take its place.
    in_place: Sequence[tuple[int, int]]
    overwritable: Sequence[tuple[int, int]]
    parameters: Sequence[Array]
    results: Sequence[Array]
    columns: int  # How many elements of an input meet in one of a result.
    coarsest: str  # Of the floats that it rounds to.
    twin: bytes  # An encoded Program. After the results, it gives a mask for each of the puts.
    puts: Sequence[int]  # In these results, the masked elements may be any of several.
    trips: int  # In one timed run.
    repeated_twin: bytes
    takes_specials: bool = True  # NaN, infinities and huge numbers, among its inputs.
    diagonal: Layout | None = None  # Of its first parameter, if that must dominate its rows.
    may_cancel: bool = False  # If so, its only large specials are the infinities.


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
