"""Element types."""

from __future__ import annotations

import dataclasses
from typing import Any

import ml_dtypes
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class DType:
    name: str  # As MLIR spells it.
    kind: str  # b(ool), i(nt), u(nsigned), f(loat), c(omplex), or t(oken).
    bits: int
    numpy: np.dtype
    pjrt: int  # Its PJRT_Buffer_Type.
    acl: int | None = None  # Its aclDataType, if the card has one.

    def __repr__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        """Types narrower than a byte take a whole one, as they do in NumPy."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def lowest(self) -> Any:
        return -np.inf if self.is_float else -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> Any:
        return np.inf if self.is_float else (1 << self.bits - (self.kind == "i")) - 1


BY_NAME: dict[str, DType] = {}


def _define(
    name: str, kind: str, bits: int, numpy: Any, pjrt: int, acl: int | None = None
) -> DType:
    return BY_NAME.setdefault(name, DType(name, kind, bits, np.dtype(numpy), pjrt, acl))


BOOL = _define("i1", "b", 1, np.bool_, 1, 12)
I8 = _define("i8", "i", 8, np.int8, 2, 2)
I16 = _define("i16", "i", 16, np.int16, 3, 6)
I32 = _define("i32", "i", 32, np.int32, 4, 3)
I64 = _define("i64", "i", 64, np.int64, 5, 9)
U8 = _define("ui8", "u", 8, np.uint8, 6, 4)
U16 = _define("ui16", "u", 16, np.uint16, 7, 7)
U32 = _define("ui32", "u", 32, np.uint32, 8, 8)
U64 = _define("ui64", "u", 64, np.uint64, 9, 10)
F16 = _define("f16", "f", 16, np.float16, 10, 1)
F32 = _define("f32", "f", 32, np.float32, 11, 0)
F64 = _define("f64", "f", 64, np.float64, 12, 11)
BF16 = _define("bf16", "f", 16, ml_dtypes.bfloat16, 13, 27)
C64 = _define("complex<f32>", "c", 64, np.complex64, 14)
C128 = _define("complex<f64>", "c", 128, np.complex128, 15)
# A token holds no bytes. It orders the steps that have effects.
TOKEN = _define("!stablehlo.token", "t", 0, np.bool_, 23)

_define("f8E5M2", "f", 8, ml_dtypes.float8_e5m2, 16)
_define("f8E4M3FN", "f", 8, ml_dtypes.float8_e4m3fn, 17)
_define("f8E4M3B11FNUZ", "f", 8, ml_dtypes.float8_e4m3b11fnuz, 18)
_define("f8E5M2FNUZ", "f", 8, ml_dtypes.float8_e5m2fnuz, 19)
_define("f8E4M3FNUZ", "f", 8, ml_dtypes.float8_e4m3fnuz, 20)
_define("i4", "i", 4, ml_dtypes.int4, 21)
_define("ui4", "u", 4, ml_dtypes.uint4, 22)
_define("i2", "i", 2, ml_dtypes.int2, 24)
_define("ui2", "u", 2, ml_dtypes.uint2, 25)
_define("f8E4M3", "f", 8, ml_dtypes.float8_e4m3, 26)
_define("f8E3M4", "f", 8, ml_dtypes.float8_e3m4, 27)
_define("f8E8M0FNU", "f", 8, ml_dtypes.float8_e8m0fnu, 28)
_define("f4E2M1FN", "f", 4, ml_dtypes.float4_e2m1fn, 29)

_COMPLEX_ON_CARD = {x: dataclasses.replace(x, acl=acl) for x, acl in ((C64, 16), (C128, 17))}

HALVES = (F16, BF16)
FLOATS = (F16, BF16, F32)  # Those that the card's fast cores take.


def signed(bits: int) -> DType:
    return BY_NAME[f"i{bits}"]


def unsigned(bits: int) -> DType:
    return BY_NAME[f"ui{bits}"]


def part_type(dtype: DType) -> DType:
    """The type of each part of a complex number."""
    return F32 if dtype is C64 else F64


def on_card(dtype: DType) -> DType:
    """The card's own complex types, which only linear algebra and a user's calls are given."""
    return _COMPLEX_ON_CARD.get(dtype, dtype)


def index_type(extent: int) -> DType:
    """The narrowest type that the card takes for positions below `extent`."""
    return I32 if extent <= I32.highest else I64
