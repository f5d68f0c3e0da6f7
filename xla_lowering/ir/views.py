"""Reshape, transpose, slice, reverse and broadcast: all of them the one op `view`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.ir.dtypes import F32, HALVES, DType
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value
from xla_lowering.ir.value import strided as strided


def squeeze(x: Value) -> Value:
    return x.reshape(*(n for n in x.shape if n != 1))


def around(x: Value, first: int, end: int) -> Value:
    """`x` with three axes: those before `first`, those from there up to `end`, and the rest."""
    return x.reshape(*map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:])))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return x.transpose(order)


def untranspose(x: Value, order: Sequence[int]) -> Value:
    """Undoes `transpose(order)`."""
    return x.transpose([order.index(axis) for axis in range(x.rank)])


def unbroadcast(x: Value) -> Value:
    """`x`, with one element along each axis that only repeats."""
    return x[tuple(slice(None if stride else 1) for stride in x.layout.strides)]


def broadcast_in_dim(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    strides = [0] * len(shape)
    for axis, stride in zip(axes, Layout.dense(x.shape).strides):
        strides[axis] = stride
    return strided(x, shape, strides)


def along(x: Value, axis: int, key: int | slice) -> Value:
    """`x[:, ..., :, key]`, with `key` at `axis`."""
    return x[(slice(None),) * (axis % x.rank) + (key,)]


def reverse(x: Value, axes: Sequence[int]) -> Value:
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank))]


def memory_order(x: Value) -> list[int]:
    """The axes from the longest stride to the shortest. One that has none stays where it is."""
    strides = x.layout.strides
    moving = iter(sorted((a for a, s in enumerate(strides) if s), key=lambda a: -abs(strides[a])))
    return [next(moving) if stride else axis for axis, stride in enumerate(strides)]


def halves(x: Value, in_pairs: bool = False) -> tuple[Value, Value]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if in_pairs else (x[..., :half], x[..., half:])


def operands_of(x: Value) -> list[Value]:
    """Those of the elementwise op that `x` is a view of, through the same view."""
    return [strided(each, *x.layout) for each in x.base.operands]


def narrowest(x: Value) -> Value:
    """What `x`, or what it is a view of, was widened from."""
    base = x.base
    widens = base.op == "convert" and base.dtype is F32 and base.operands[0].dtype in HALVES
    return operands_of(x)[0] if widens else x


def converted(x: Value, dtype: DType) -> Value:
    """`x.astype(dtype)`, lying as `x` does."""
    order = memory_order(x)
    return untranspose(x.transpose(order).astype(dtype), order)
