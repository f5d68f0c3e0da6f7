"""Sorting along the rows of a matrix.

    sort(keys)       outputs: the keys in stable order, and the int64 position that each came from
    top_k(keys)      outputs: the k greatest or least keys and their positions, ties in any order

Keys are int32, int64, or float32 with no NaN and no -0.0, which the card leaves unspecified. Only
float32 runs on its fast cores, so whatever fits is made one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.parts import join, split
from xla_lowering.ir.value import Type, Value, make_many

EXACT_IN_FLOAT32 = 1 << 24
_LEAST_NORMAL = np.finfo(np.float32).tiny.view(np.int32).item()
_INFINITY = np.float32(np.inf).view(np.int32).item()


class Key(NamedTuple):
    rows: Value
    descending: bool = False


def integer_key(x: Value) -> Value:
    """Keys that order as the integers or booleans `x` do."""
    if x.dtype.bits < 32:
        return x.astype(F32)
    signed = x.bitcast(dtypes.signed(x.dtype.bits))
    return signed ^ signed.dtype.lowest if x.dtype.kind == "u" else signed


def index_key(x: Value, limit: int) -> Value:
    """Keys that order as `x` does, which lies in [0, limit]."""
    return x.astype(F32) if limit <= EXACT_IN_FLOAT32 else x


def float_key(x: Value, total_order: bool) -> Value:
    """Keys for floats of 32 bits at most: NaN is last, and the zeros are equal.

    In the total order, -NaN is first instead, and -0.0 is below 0.0. Every magnitude moves down one
    step, so that NaN can be infinity. The room comes from the subnormals, which tie with zero.
    """
    x = x.astype(F32)
    magnitude = ops.minimum(x.bitcast(I32) & I32.highest, _INFINITY + 1)
    lowered = (ops.maximum(magnitude, _LEAST_NORMAL - 1) - 1).bitcast(F32)
    negative = ops.sign_bit(x) if total_order else x <= -np.finfo(np.float32).tiny
    return ops.select(negative, -lowered, lowered)


def sort(key: Key) -> tuple[Value, Value]:
    """The sorted keys, and the position in its row that each came from."""
    rows, descending = key
    if rows.shape[1] <= 1 or not rows.size:
        return rows, ops.full(rows.shape, 0, I32)
    values, order = make_many(
        "sort", [rows], [rows.type, Type(I64, rows.shape)], descending=descending
    )
    return values, order.astype(I32)


def permute(rows: Value, order: Value) -> Value:
    """From each row, the elements at the positions in that row of `order`."""
    count, length = rows.shape
    if rows.dtype.acl is None:
        return join([permute(part, order) for part in split(rows)], [rows.dtype])[0]
    if rows.dtype.is_integer and rows is ops.iota(rows.shape, 1, rows.dtype):
        return order.astype(rows.dtype)
    dtype = dtypes.index_type(rows.size)
    starts = ops.iota([count, 1], 0, dtype) * length
    return ops.take(rows.reshape(rows.size), starts + order.astype(dtype), 0)


def argsort(keys: Sequence[Key]) -> Value:
    """The stable order by several keys, the first of which counts most."""
    order = sort(keys[-1])[1]
    for rows, descending in reversed(keys[:-1]):
        order = permute(order, sort(Key(permute(rows, order), descending))[1])
    return order


def _top_k(key: Key, k: int, in_order: bool) -> list[Value]:
    shape = (key.rows.shape[0], k)
    outputs = [Type(key.rows.dtype, shape), Type(I64, shape)]
    return make_many("top_k", [key.rows], outputs, largest=key.descending, in_order=in_order)


def first_k(key: Key, k: int) -> Value:
    """The first `k` positions of the stable order."""
    rows, descending = key
    length = rows.shape[1]
    if length < max(8 * k, 128) or not k or not rows.size:
        return sort(key)[1][:, :k]
    # The card breaks ties as it likes. So one selection only finds the bound, and a second, in
    # which nothing ties, takes what beats the bound and then the first of what equals it.
    winners = _top_k(key, k, in_order=False)[0]
    bound = ops.reduce(winners, "minimum" if descending else "maximum", [1])[:, None]
    beats = rows > bound if descending else rows < bound
    position = ops.iota([length], 0, dtypes.index_type(2 * length))
    early, late = (index_key(position + first, 2 * length) for first in (0, length))
    never = math.inf if early.dtype is F32 else early.dtype.highest
    turn = ops.select(beats, early, ops.select(rows.eq(bound), late, never))
    chosen = _top_k(Key(turn), k, in_order=True)[1].astype(I32)
    return permute(chosen, sort(Key(permute(rows, chosen), descending))[1])
