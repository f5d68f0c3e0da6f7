"""matmul, and the layouts in which the cube's operators read a matrix."""

from __future__ import annotations

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, FLOATS, DType
from xla_lowering.ir.value import Value
from xla_lowering.select.library import Out, call
from xla_lowering.select.tables import selects
from xla_lowering.target import Target
from xla_lowering.target.operators.special_products import LONGEST_ROW

KEEP_DTYPE, USE_HF32 = 0, 3


def swapped(x: Value) -> Value:
    return views.move_axis(x, -1, -2)


def _is_contiguous(x: Value) -> bool:
    return x.layout._replace(offset=0).is_dense


def is_swapped(x: Value) -> bool:
    return _is_contiguous(swapped(x)) and not _is_contiguous(x)


def converted(x: Value, dtype: DType) -> Value:
    """Matrices that lie transposed are converted as they lie."""
    return swapped(swapped(x).astype(dtype)) if is_swapped(x) else x.astype(dtype)


def row_major(x: Value) -> Value:
    """`x`, in a form that no later pass may lay out in another order."""
    if not _is_contiguous(x):
        return ops.reinterpret(x, *x.type)
    return views.strided(ops.reinterpret(x.base, *x.base.type), *x.layout)


def stored(x: Value) -> Value:
    """As `row_major`, but matrices that lie transposed stay so."""
    return swapped(row_major(swapped(x))) if is_swapped(x) else row_major(x)


def pieces(extent: int) -> list[slice]:
    """Cuts an axis into as few parts as the quantised products can take."""
    size = -(-extent // -(-extent // LONGEST_ROW))
    return [slice(start, start + size) for start in range(0, extent, size)]


def cube_math_type(dtype: DType, precision: str) -> int:
    """HIGH is TensorFloat-32 on a GPU, and HF32 is the card's like of it.

    DEFAULT is also what a program that names no precision has, so it keeps float32.
    """
    return USE_HF32 if dtype is F32 and precision == "HIGH" else KEEP_DTYPE


@selects.asking("matmul")
def matmul(target: Target, out: Value, a: Value, b: Value, *, precision: str) -> Value | None:
    if a.dtype not in FLOATS:
        return None
    mode = cube_math_type(a.dtype, precision)
    if out.shape[0] == 1:
        return call("aclnnMm", a[0], b[0], Out(out.dtype, out.shape[1:]), mode)[None]
    # An earlier release would round to 16 bits first.
    if out.dtype is not a.dtype and not target.is_at_least(9, 1):
        return ops.matmul(a.astype(out.dtype), b.astype(out.dtype))
    if bool(a.layout.strides[0]) != bool(b.layout.strides[0]):  # A batch of one is read free.
        a, b = (x if x.layout.strides[0] else x[:1] for x in (a, b))
    return call("aclnnBatchMatMul", a, b, Out(*out.type), mode)
