"""top_k of floats on a card.

aclnnTopk promises nothing about ties, NaN or signed zeros. So it is given keys that have neither of
the last two, and nothing rests on which of several equal keys it takes.
"""

from __future__ import annotations

import math

from xla_lowering.decompose.sorting import float32_key
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS, I32, I64
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Type, Value, bundle, make_many
from xla_lowering.select.library import Out, call_many
from xla_lowering.select.tables import offers
from xla_lowering.target import Target

# Elements. A card sorts these in the time that it takes to launch what would spare it that.
_CHEAP_TO_SORT = 1 << 22
_FEWEST = 8  # For fewer, the operator runs twice.
_ONE = 0x3F800000  # The bits of 1.0. The integers from there on are floats in the same order.


def _topk(keys: Value, k: int, largest: bool) -> list[Value]:
    results = [Out(dtype, (keys.shape[0], k)) for dtype in (F32, I64)]
    return call_many("aclnnTopk", keys, k, 1, largest, True, *results)


def _stable_order(keys: Value, largest: bool) -> Value:
    return make_many("sort", [keys], [keys.type, Type(I64, keys.shape)], descending=largest)[1]


def _first_positions(keys: Value, k: int, largest: bool) -> Value:
    """Those that beat the kth key, and then the first that tie with it, each kind in order."""
    last = _topk(keys, k, largest)[0][:, -1:]
    better, worse = (last < keys, keys < last)[:: 1 if largest else -1]
    turns = (ops.iota([2 * keys.shape[1]], 0) + _ONE).bitcast(F32).reshape(2, -1)
    return _topk(ops.select(worse, math.inf, ops.select(better, turns[0], turns[1])), k, False)[1]


@offers.asking("top_k")
def top_k(target: Target, out: Value, x: Value, *, outputs: Outputs, largest: bool) -> Value | None:
    if target.is_host or x.dtype not in FLOATS or x.shape[-1] == 1:
        return None
    rows, shape = x.reshape(-1, x.shape[-1]), outputs[0].shape
    keys, taken = float32_key(rows.astype(F32), total_order=True), max(shape[-1], _FEWEST)
    if rows.size <= _CHEAP_TO_SORT or not 8 * taken <= rows.shape[1] <= _ONE // 2:
        order = _stable_order(keys, largest)[:, : shape[-1]]
    else:
        positions = _first_positions(keys, taken, largest)
        among = _stable_order(ops.take_from_rows(keys, positions), largest)
        order = ops.take_from_rows(positions, among[:, : shape[-1]])
    results = ops.take_from_rows(rows, order), order.astype(I32)
    return bundle([each.reshape(*shape) for each in results])
