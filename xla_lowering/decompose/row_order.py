"""Sorting and selection along the rows of a matrix.

Keys are int32, int64, or float32 with no NaN and no -0.0, which the card leaves unspecified. Only
float32 runs on its fast cores, so whatever fits is made one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_lowering.decompose.parts import join, split
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.counting import greatest
from xla_lowering.ir.dtypes import F32, F64, I32, I64
from xla_lowering.ir.graph import same
from xla_lowering.ir.ops import total_order_key
from xla_lowering.ir.value import Type, Value, make_many

_TINY = np.finfo(np.float32).tiny
_TINY_BITS, _INFINITY_BITS = np.array([_TINY, np.inf], np.float32).view(np.int32).tolist()
_CHEAP_TO_SORT = 4096  # Elements. To sort these costs less than the launches that would spare it.


class Key(NamedTuple):
    """Floats have NaN last and equal zeros, or in the total order -NaN < -0.0 < 0.0 < NaN."""

    rows: Value
    descending: bool = False
    total_order: bool = False


def canonical(x: Value) -> Value:
    """`x` with one zero and one NaN, as JAX's comparators make it."""
    return ops.select(x.ne(x), np.nan, ops.select(x.eq(0), 0, x))


def float32_key(x: Value, total_order: bool) -> Value:
    # Every magnitude moves down one step, so that NaN can be infinity. The room comes from the
    # subnormals, which tie with zero as they do on the devices that flush them.
    bits, least, most = x.bitcast(I32), _TINY_BITS - 1, _INFINITY_BITS + 1
    if total_order:  # The sum takes the step, and gives the sign back.
        negative = ops.clamp(bits | I32.lowest, I32.lowest + least, I32.lowest + most)
        return (negative + (bits | I32.highest)).bitcast(F32)
    lowered = (ops.clamp(bits & I32.highest, least, most) - 1).bitcast(F32)
    return ops.select(x <= -float(_TINY), -lowered, lowered)


def fits_a_float(x: Value) -> bool:
    """Whether these are integers that float32 is known to hold."""
    most = greatest(x)
    if x.base.op == "select" and x.dtype is I32:  # `jnp.take` fills with the lowest number.
        _, taken, fill = x.base.operands
        most = greatest(taken) if ops.scalar_of(fill) == I32.lowest else None
    return most is not None and most <= 1 << 24


def _ordering(rows: Value) -> Value | None:
    """Returns the sort whose order `rows` are, if they are all of one."""
    x = rows
    while x.op in ("convert", "after") or (x.op == "view" and x.layout.is_dense):
        x = x.operands[0]
    if x.op != "result" or x.size != rows.size or greatest(rows) != rows.shape[1] - 1:
        return None
    node, index = x.operands[0], x.attrs["index"]
    if node.op == "sort_by":
        given, axis = node.operands[1 + index], node.attrs["axis"] % x.rank
        is_last = axis == x.rank - 1 and given.shape == x.shape
        return node if is_last and same(given, ops.iota(x.shape, axis, x.dtype)) else None
    return node if node.op == "sort" else None


def is_permutation(rows: Value) -> bool:
    """Whether each row is known to have each of its positions once."""
    return _ordering(rows) is not None


def _inverted(rows: Value) -> Value | None:
    """Returns the permutations that `rows` are the inverses of, if they were made so."""
    node = _ordering(rows)
    if node is None or node.op != "sort" or node.attrs["descending"]:
        return None
    (keys,) = node.operands
    is_inverse = keys.op == "convert" and is_permutation(keys.operands[0])
    return keys.operands[0] if is_inverse and fits_a_float(keys.operands[0]) else None


def _legal_keys(x: Value, total_order: bool) -> Value:
    if x.dtype is F64:
        return total_order_key(x if total_order else canonical(x))
    if x.dtype.is_float:
        return float32_key(x.astype(F32), total_order)
    if x.dtype.bits < 32:
        return x.astype(F32)
    signed = x.bitcast(dtypes.signed(x.dtype.bits))
    if fits_a_float(x):
        return signed.astype(F32)
    return signed ^ signed.dtype.lowest if x.dtype.kind == "u" else signed


def _sort(keys: Value, descending: bool) -> tuple[Value, Value]:
    if keys.shape[1] == 1:
        return keys, ops.full(keys.shape, 0, I32)
    outputs = [keys.type, Type(I64, keys.shape)]
    values, order = make_many("sort", [keys], outputs, descending=descending)
    return values, order.astype(I32)


def by_halves(keys: Value, descending: bool) -> list[Value]:
    """Returns the results of the op `sort` for int32 keys, each half of which is a float."""
    first = _sort((keys & 0xFFFF).astype(F32), descending)[1]
    keys = permute(keys, first)
    second = _sort((keys & ~0xFFFF).astype(F32), descending)[1]
    return [permute(keys, second), permute(first, second).astype(I64)]


def sort(key: Key) -> tuple[Value, Value]:
    """The rows in stable order, and the position in its row that each element came from."""
    if not key.descending and (order := _inverted(key.rows)) is not None:
        return ops.iota(order.shape, 1, key.rows.dtype), order.astype(I32)
    keys = _legal_keys(key.rows, key.total_order)
    values, order = _sort(keys, key.descending)
    if key.rows.dtype in (I32, I64) and fits_a_float(key.rows):
        return values.astype(key.rows.dtype), order
    return values if keys is key.rows else permute(key.rows, order), order


def sort_indices(rows: Value, limit: int) -> tuple[Value, Value]:
    """`sort`, for integers in [0, limit]."""
    first = np.float32(1 << 23).view(np.int32).item()  # Positive floats ascend as their bits do.
    if first + limit >= _INFINITY_BITS:
        return _sort(rows, descending=False)
    values, order = _sort((rows.astype(I32) + first).bitcast(F32), descending=False)
    return (values.bitcast(I32) - first).astype(rows.dtype), order


def _block_of(count: int) -> int:
    return 1 << count.bit_length() // 2


def is_quick_to_search(count: int, limit: int) -> bool:
    """Whether to `search` so many indices costs far less than to address each."""
    return _CHEAP_TO_SORT < count <= I32.highest // 2 and limit * _block_of(count) <= 8 * count


def search(ascending: Value, limit: int) -> Value:
    """Returns how many of the indices are at most each number below `limit`.

    The blocks' last elements tell which block has the boundary, and only that one is counted.
    """
    size, numbers = _block_of(ascending.size), ops.iota([limit, 1], 0)
    padded = ops.pad(ascending.astype(I32), limit, [(0, -ascending.size % size, 0)])
    blocks = padded.reshape(-1, size)

    def at_most(rows: Value) -> Value:
        return ops.reduce((rows <= numbers).astype(I32), "add", [1])

    block = ops.minimum(
        at_most(ops.reinterpret(blocks[:, -1], I32, blocks.shape[:1])), blocks.shape[0] - 1
    )
    return block * size + at_most(ops.take(blocks, block, 0))


def permute(rows: Value, order: Value) -> Value:
    """From each row, the elements at the positions in that row of `order`."""
    if rows.dtype.acl is None:
        return join([permute(part, order) for part in split(rows)], [rows.dtype])[0]
    if rows.dtype.is_integer and same(rows, ops.iota(rows.shape, 1, rows.dtype)):
        return order.astype(rows.dtype)
    if rows.dtype.is_integer and same(rows[:, ::-1], ops.iota(rows.shape, 1, rows.dtype)):
        return rows.shape[1] - 1 - order.astype(rows.dtype)
    return ops.take_from_rows(rows, order)


def argsort(keys: Sequence[Key]) -> Value:
    """The stable order by several keys, the first of which counts most."""
    order = sort(keys[-1])[1]
    for key in reversed(keys[:-1]):
        order = permute(order, sort(key._replace(rows=permute(key.rows, order)))[1])
    return order


def _extremes(blocks: Value, kind: str) -> Value:
    """Along the last of three axes, in the total order."""
    if not blocks.dtype.is_float:
        return ops.reduce(blocks, kind, [2])
    return ops.mirror(ops.reduce(total_order_key(blocks), kind, [2])).bitcast(blocks.dtype)


def top_k(rows: Value, k: int, largest: bool, cheap_to_sort: int = _CHEAP_TO_SORT) -> Value:
    """The first `k` positions of the stable total order.

    They all lie in the `k` blocks with the best extremes, so only those blocks need sorting.
    """
    if rows.dtype.acl is None:
        rows = rows.astype(F32)
    (count, length), kind = rows.shape, "maximum" if largest else "minimum"
    size = 1 << (length // k).bit_length() // 2  # About the root, which balances the two sorts.
    if size < 4 or length <= 32 or rows.size <= cheap_to_sort:
        return sort(Key(rows, largest, total_order=True))[1][:, :k]
    blocks, rest = divmod(length, size)
    extremes = _extremes(rows[:, : length - rest].reshape(count, blocks, size), kind)
    best = sort_indices(top_k(extremes, k, largest, cheap_to_sort), blocks)[0]
    inside = (best[..., None] * size + ops.iota([size], 0)).reshape(count, k * size)
    candidates = ops.concatenate([inside, ops.iota([count, rest], 1) + (length - rest)], 1)
    return permute(candidates, top_k(permute(rows, candidates), k, largest, cheap_to_sort))
