"""A tensor as an operator sees it, and the sets of types that the records share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xla_lowering import program
from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import BOOL, F64, FLOATS, I8, I16, I32, I64, U8, U16, U32, U64, DType
from xla_lowering.ir.layout import Layout, Shape

Types = tuple[DType, ...]

REALS: Types = (*FLOATS, F64)
INTEGERS: Types = (I8, I16, I32, I64, U8)  # Few operators take the other three.
WIDE_UNSIGNED: Types = (U16, U32, U64)
NUMBERS: Types = (*REALS, *INTEGERS)
ALL: Types = (BOOL, *NUMBERS, *WIDE_UNSIGNED)
COMMON: Types = (*FLOATS, I8, I32, I64, U8)  # What most kernels take on the AI Cores.
COMPLEX: Types = (dtypes.on_card(dtypes.C64), dtypes.on_card(dtypes.C128))


class Descriptor(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape  # In elements. That of an axis of one element means nothing.
    offset: int = 0
    storage: int = 1 << 62  # The elements in the memory that it is a view of.
    buffer: int | None = None  # Names that memory within a call: an operand is read only once.
    made_by: int | None = None  # The inner kernel that wrote it, if it lies in the workspace.

    @staticmethod
    def dense(dtype: DType, shape: Sequence[int]) -> Descriptor:
        return Descriptor(dtype, *Layout.dense(tuple(shape)))

    def like(self, dtype: DType | None = None, shape: Sequence[int] | None = None) -> Descriptor:
        """A new, dense tensor."""
        return Descriptor.dense(dtype or self.dtype, self.shape if shape is None else shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Row-major, at any offset."""
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides)):
            if extent != 1 and stride != expected:
                return 0 in self.shape
            expected *= extent
        return True


def described(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Returns a call's arguments as the records take them, wherever their memory lies."""
    buffers: dict[program.Span, int] = {}

    def plain(argument: Any) -> Any:
        match argument:
            case program.Tensor(storage, dtype, _, offset, shape, strides):
                size = storage.nbytes // dtype.itemsize
                buffer = buffers.setdefault(storage, len(buffers))
                return Descriptor(dtype, shape, strides, offset, size, buffer)
            case (program.Tensor(), *_):
                return tuple(map(plain, argument))
            case program.Scalar() | program.Real():
                return argument.number
        return argument

    return tuple(map(plain, arguments))
