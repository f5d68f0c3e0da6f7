"""How a matrix is cut into blocks of one width, so that one loop's body serves for them all."""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.decompose.linalg.matrices import column_index, row_index
from xla_lowering.ir import ops
from xla_lowering.ir.value import Value

MANY = 320  # Matrices. So many do better side by side on the lanes,
ON_LANES = 16  # in blocks of this width.
_ALIGNED = 8
# Each trip of a loop passes over the whole matrix, and rounds it. So a long loop takes wide blocks,
# and an inner loop the narrow ones in each.
_MOST_TRIPS, _NESTED = 32, 8


class Cut(NamedTuple):
    number: int  # Of the blocks.
    width: int
    border: int  # What the axis lacks to fill them.


def cut(n: int, widest: int, most_trips: int = _MOST_TRIPS) -> Cut:
    """A block that is wider than `widest` is itself cut with no border."""
    if n <= widest:
        return Cut(1, n, 0)
    most, unit = (widest * _NESTED, widest) if n > widest * most_trips else (widest, _ALIGNED)
    count = -(-n // most)
    width = -(-n // (count * unit)) * unit
    return Cut(count, width, count * width - n)


def bordered(a: Value, border: int) -> Value:
    """The block diagonal matrix of an identity and `a`. Coming first, that meets no NaN of `a`."""
    if not border:
        return a
    a = ops.pad(a, 0, [(0, 0, 0), (border, 0, 0), (border, 0, 0)])
    return ops.select(row_index(a).eq(column_index(a)) & (column_index(a) < border), 1, a)


def _split(x: Value, width: int, axis: int) -> Value:
    return x.reshape(*ops.with_extent(x.shape, axis, x.shape[axis] // width, width))


def take(x: Value, i: Value, width: int, axis: int) -> Value:
    """Block `i` along an axis. One index stands for it, so that it is copied in whole runs."""
    if x.shape[axis] % width:
        return ops.take(x, i * width + ops.iota([width], 0), axis)
    return ops.take(_split(x, width, axis), i, axis)


def put(x: Value, i: Value, block: Value, axis: int) -> Value:
    width = block.shape[axis]
    if x.shape[axis] % width:
        return ops.put(x, i * width + ops.iota([width], 0), block, axis)
    return ops.put(_split(x, width, axis), i, block, axis).reshape(*x.shape)
