"""Values of the types that the card lacks, taken apart into arrays that it can move."""

from __future__ import annotations

from collections.abc import Iterable

from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Value, make


def split(*values: Value) -> list[Value]:
    """A complex value gives its two real parts, and a narrow one its bytes."""
    parts = []
    for x in values:
        if x.dtype.is_complex:
            real = dtypes.F32 if x.dtype is dtypes.C64 else dtypes.F64
            parts += [make(op, [x], real, x.shape) for op in ("real", "imag")]
        else:
            parts.append(x.bitcast(dtypes.U8) if x.dtype.acl is None else x)
    return parts


def join(parts: Iterable[Value], types: Iterable[DType]) -> list[Value]:
    """Undoes `split`."""
    rest = iter(parts)
    return [
        make("complex", [x, next(rest)], dtype, x.shape) if dtype.is_complex else x.bitcast(dtype)
        for dtype, x in zip(types, rest)
    ]
