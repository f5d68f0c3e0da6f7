"""Builders for the ops that compute. They take Python scalars, and broadcast as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_lowering.ir import dtypes, views
from xla_lowering.ir.attributes import Precision
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.layout import with_extent as with_extent
from xla_lowering.ir.value import Operand, Type, Value, aligned, make, make_many
from xla_lowering.ir.value import apply as apply
from xla_lowering.ir.value import constant as constant

_MOST_LISTED = 1 << 16  # Numbers. A table of these is small, and spares the launches that count.


def full(shape: Sequence[int], value: Any, dtype: DType) -> Value:
    return constant(value, dtype).broadcast_to(tuple(shape))


def array_of(x: Value) -> np.ndarray:
    """The contents of a `constant`."""
    return np.frombuffer(x.attrs["data"], x.dtype.numpy).reshape(x.shape)


def scalar_of(x: Value) -> Any:
    """The NumPy scalar that fills `x`, or None if that is not known."""
    base = x.base
    return array_of(base)[()] if base.op == "constant" and not base.shape else None


def is_zero(x: Value) -> bool:
    """Whether all its bits are known to be."""
    return x.base.op == "constant" and not any(x.base.attrs["data"])


def iota(shape: Sequence[int], axis: int, dtype: DType = dtypes.I32) -> Value:
    extent = shape[axis]
    if extent <= 1:
        return full(shape, 0, dtype)
    counting = make("iota", [], dtypes.index_type(extent), (extent,))
    return views.broadcast_in_dim(counting.astype(dtype), shape, [axis])


def select(condition: Value, on_true: Operand, on_false: Operand) -> Value:
    """At least one branch is a Value."""
    dtype = next(x.dtype for x in (on_true, on_false) if isinstance(x, Value))
    values = aligned([condition, on_true, on_false], dtype)
    assert values[1].dtype is values[2].dtype, values
    return make("select", values, dtype, values[0].shape)


def select_in_order(condition: Value, x: Value, other: Operand) -> Value:
    """`select(condition, x, other)`, lying as `x` does."""
    order = views.memory_order(x)
    chosen = select(*(each.transpose(order) for each in aligned([condition, x, other], x.dtype)))
    return views.untranspose(chosen, order)


def maximum(a: Operand, b: Operand) -> Value:
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return apply("minimum", a, b)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def reinterpret(x: Value, dtype: DType, shape: Shape) -> Value:
    return make("reinterpret", [x], dtype, shape)


def complex_(x: Value, y: Value) -> Value:
    return make("complex", [x, y], dtypes.C64 if x.dtype is dtypes.F32 else dtypes.C128, x.shape)


def real(z: Value) -> Value:
    return make("real", [z], dtypes.part_type(z.dtype), z.shape)


def imag(z: Value) -> Value:
    return make("imag", [z], dtypes.part_type(z.dtype), z.shape)


def sign_bit(x: Value) -> Value:
    return x.bitcast(dtypes.signed(x.dtype.bits)) < 0


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return select(sign_bit(sign), -abs(magnitude), abs(magnitude))


def total_order_key(x: Value) -> Value:
    """Integers that sort as -NaN < -inf < -0.0 < 0.0 < inf < NaN."""
    x = x if x.dtype.acl is not None else x.astype(dtypes.F32)
    return mirror(x.bitcast(dtypes.signed(x.dtype.bits)))


def mirror(bits: Value) -> Value:
    """Between the bits of a float and a signed integer in the same order. Its own inverse."""
    return select(bits < 0, bits ^ bits.dtype.highest, bits)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    axis %= parts[0].rank
    shape = with_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return make("concatenate", filled, parts[0].dtype, shape, axis=axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    axis %= parts[0].rank + 1
    return concatenate([part[(slice(None),) * axis + (None,)] for part in parts], axis)


def pad(x: Value, fill: Operand, edges: Sequence[tuple[int, int, int]]) -> Value:
    """`edges` has the low, high and interior padding of each axis. The edges may be negative."""
    scalar = fill if isinstance(fill, Value) else constant(fill, x.dtype)
    for axis, (low, high, interior) in reversed(list(enumerate(edges))):
        extent = x.shape[axis]
        if interior and extent > 1:
            gaps = scalar.broadcast_to(with_extent(x.shape, axis, extent, interior))
            x = concatenate([x.reshape(*with_extent(x.shape, axis, extent, 1)), gaps], axis + 1)
            x = x.reshape(*x.shape[:axis], extent * (interior + 1), *x.shape[axis + 2 :])
            extent, high = x.shape[axis], high - interior
        total = low + extent + high
        kept = views.along(x, axis, slice(max(-low, 0), max(extent + min(high, 0), 0)))
        before = min(max(low, 0), total)
        after = total - before - kept.shape[axis]
        first, last = (scalar.broadcast_to(with_extent(x.shape, axis, n)) for n in (before, after))
        x = concatenate([first, kept, last], axis)
    return x


def take(x: Value, index: Value, axis: int) -> Value:
    """`x[:, ..., :, index]`. The index is int32 or int64, of any shape, and always in range."""
    taken = make(
        "take",
        [x, index.reshape(index.size)],
        x.dtype,
        with_extent(x.shape, axis, index.size),
        axis=axis,
    )
    return taken.reshape(*with_extent(x.shape, axis, *index.shape))


def flat_positions(shape: Shape, columns: Value) -> Value:
    """Where in a matrix of `shape` the elements are that each row of `columns` names in its own."""
    count, length = shape
    dtype = dtypes.I64 if columns.dtype is dtypes.I64 else dtypes.index_type(count * length)
    if count <= _MOST_LISTED:
        return constant(np.arange(count)[:, None] * length, dtype) + columns.astype(dtype)
    return iota([count, 1], 0, dtype) * length + columns.astype(dtype)


def take_from_rows(rows: Value, columns: Value) -> Value:
    return take(rows.reshape(rows.size), flat_positions(rows.shape, columns), 0)


def put(x: Value, index: Value, updates: Value, axis: int) -> Value:
    """`x` with `x[:, ..., :, index] = updates`: in place, when nothing else needs `x`.

    The index is as for `take`. Where it repeats, any one of the updates is kept.
    """
    if not index.size:
        return x
    updates = updates.reshape(*with_extent(x.shape, axis, index.size))
    return make("put", [x, index.reshape(index.size), updates], x.dtype, x.shape, axis=axis)


def identity(kind: str, dtype: DType) -> Any:
    """What changes nothing when it is combined by the elementwise op `kind`."""
    if kind in ("maximum", "minimum"):
        return dtype.lowest if kind == "maximum" else dtype.highest
    return {"add": 0, "or": 0, "xor": 0, "multiply": 1, "and": -1}[kind]


def is_identity(x: Value, kind: str) -> bool:
    return scalar_of(x) == scalar_of(constant(identity(kind, x.dtype), x.dtype))


def reduce(x: Value, kind: str, axes: Sequence[int]) -> Value:
    """Combines along `axes` by an op that has an `identity`. 16-bit floats sum in float32."""
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    if not x.size:
        return full(shape, identity(kind, x.dtype), x.dtype)
    if x.size == math.prod(shape):
        return x.reshape(*shape)
    return make("reduce", [x], x.dtype, shape, kind=kind, axes=tuple(sorted(axes)))


def arg_reduce(x: Value, kind: str, axis: int) -> Value:
    """The position of the first "minimum" or "maximum" along `axis`, or of the first NaN."""
    shape, dtype = with_extent(x.shape, axis), dtypes.index_type(x.shape[axis])
    if x.shape[axis] <= 1:
        return full(shape, 0, dtype)
    return make("arg_reduce", [x], dtype, shape, kind=kind, axes=(axis,))


def matmul(
    a: Value, b: Value, dtype: DType | None = None, precision: Precision = "DEFAULT"
) -> Value:
    """[..., m, k] by [..., k, n], of one type and batch shape. The result's type may be wider."""
    shape, dtype = (*a.shape[:-1], b.shape[-1]), dtype or a.dtype
    if not a.size or not b.size:
        return full(shape, 0, dtype)
    a, b = a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:])
    product = make("matmul", [a, b], dtype, (a.shape[0], *shape[-2:]), precision=precision)
    return product.reshape(*shape)


def index_add(x: Value, index: Value, updates: Value) -> Value:
    return make("index_add", [x, index, updates], x.dtype, x.shape)


def add_to_rows(rows: Value, columns: Value, updates: Value) -> Value:
    positions = flat_positions(rows.shape, columns).reshape(-1)
    total = index_add(rows.reshape(1, -1, 1), positions, updates.reshape(1, -1, 1))
    return total.reshape(*rows.shape)


def dynamic_slice(x: Value, starts: Sequence[Value], shape: Shape) -> Value:
    return make("dynamic_slice", [x, *starts], x.dtype, shape)


def dynamic_update_slice(x: Value, update: Value, starts: Sequence[Value]) -> Value:
    return make("dynamic_update_slice", [x, update, *starts], *x.type)


def device_index() -> Value:
    return make_many("device_index", [], [Type(dtypes.I32, ())])[0]
