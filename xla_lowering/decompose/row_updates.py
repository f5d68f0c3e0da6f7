"""Updates to the rows of arrays, where rows repeat and some updates are to be dropped.

A target has the shape [outer, length, inner], and its updates [outer, count, inner].
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from xla_lowering.decompose import row_order
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import BOOL, F32, I32, U32
from xla_lowering.ir.ops import index_add
from xla_lowering.ir.value import Value, make

# From the old elements of all targets, and then their updates, to the new elements.
Combine = Callable[..., Sequence[Value]]

_FEW = 256  # So many indices are cheaper to compare in pairs than to sort.
_CHEAP_TO_MASK = 1 << 17  # Elements. A pass over these costs less than a few more launches.
_BATCH = 1024
_SHORT_ROW = 16  # Elements.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Where each update goes. Even the index of one that is not `kept` is in range."""

    index: Value
    kept: Value


def _put(x: Value, index: Value, updates: Value) -> Value:
    return ops.put(x, index, updates, 1)


def _unused_row(rows: Rows) -> Value:
    """A row that no update goes to. One of the first `count + 1` must be."""
    count = rows.index.size
    slot = ops.select(rows.kept, ops.minimum(rows.index, count + 1), count + 1)
    uses = index_add(ops.full((1, count + 2, 1), 0, I32), slot, ops.full((1, count, 1), 1, I32))
    return ops.arg_reduce(uses[0, :-1, 0].ne(0), "minimum", 0).astype(slot.dtype).reshape(1)


def _dropping(write: Callable[..., Value], x: Value, rows: Rows, updates: Value) -> Value:
    """The card cannot skip an update. So the unwanted ones go to a row that does not matter."""
    if ops.scalar_of(rows.kept):
        return write(x, rows.index, updates)
    length = x.shape[1]
    if length <= rows.index.size:  # A copy with one more row costs no more than the updates do.
        longer = ops.pad(x, 0, [(0, 0, 0), (0, 1, 0), (0, 0, 0)])
        return write(longer, ops.select(rows.kept, rows.index, length), updates)[:, :length]
    spare = _unused_row(rows)
    saved = ops.take(x, spare, 1)
    return _put(write(x, ops.select(rows.kept, rows.index, spare), updates), spare, saved)


def add_masked(x: Value, rows: Rows, updates: Value) -> Value:
    return index_add(x, rows.index, ops.select(rows.kept[:, None], updates, -0.0))


def add(x: Value, rows: Rows, updates: Value) -> Value:
    outer, length, inner = x.shape
    # A fresh table, such as an embedding's gradient, takes a longer pass than the mask does.
    cheap = max(_CHEAP_TO_MASK, 0 if ops.scalar_of(x) is None else x.size)
    if updates.size <= cheap or (outer * inner == 1 and 4 * length > updates.size):
        return add_masked(x, rows, updates)
    return _dropping(index_add, x, rows, updates)


def assign(x: Value, rows: Rows, updates: Value) -> Value:
    """Where rows repeat, any one of their updates wins."""
    count = rows.index.size
    if ops.scalar_of(rows.kept) or not (_FEW < count < x.shape[1] and has_short_rows(x)):
        return _dropping(_put, x, rows, updates)
    # Each dropped update becomes a copy of a kept one, or else writes what is there already.
    first = ops.arg_reduce(rows.kept, "maximum", 0).reshape(1)
    row, is_any = ops.take(rows.index, first, 0), ops.take(rows.kept, first, 0)
    harmless = ops.select(is_any, ops.take(updates, first, 1), ops.take(x, row, 1))
    index = ops.select(rows.kept, rows.index, row)
    return _put(x, index, ops.select(rows.kept[:, None], updates, harmless))


def has_short_rows(x: Value) -> bool:
    """Whether a row costs more to address than to move."""
    return x.shape[0] * x.shape[2] <= _SHORT_ROW


def assign_last(x: Value, rows: Rows, updates: Value) -> Value:
    """Each row finds the last of its updates by an atomic maximum, and gathers it."""
    turns = ops.select(rows.kept, ops.iota(rows.index.shape, 0), -1).reshape(1, -1, 1)
    none = ops.full((1, x.shape[1], 1), -1, I32)
    return assign_from(x, make("index_max", [none, rows.index, turns], *none.type), updates)


def assign_from(x: Value, last: Value, updates: Value) -> Value:
    """`last` has the position of each row's update, or -1."""
    taken = ops.take(updates, ops.maximum(last, 0).reshape(-1), 1)
    return ops.select(last.reshape(1, -1, 1) < 0, x, taken)


def _marked(rows: Rows, length: int) -> Value:
    return ops.select(rows.kept, rows.index, length)


def _sorted(rows: Rows, length: int) -> tuple[Value, Value]:
    """The indices in stable order, and where each came from. A dropped one becomes `length`."""
    index, order = row_order.sort_indices(_marked(rows, length)[None], length)
    return index[0], order[0]


def _ends_of_runs(index: Value, length: int) -> Rows:
    following = ops.pad(index[1:], length, [(0, 1, 0)])
    return Rows(ops.minimum(index, length - 1), index.ne(following))


def last_of_each(rows: Rows, length: int) -> Rows:
    """`rows`, less the updates that a later one would overwrite."""
    count = rows.index.size
    if count <= _FEW:
        index, position = _marked(rows, length), ops.iota([count], 0)
        overwritten = index[:, None].eq(index) & (position[:, None] < position)
        return Rows(rows.index, rows.kept & ~ops.reduce(overwritten, "or", [1]))
    index, order = _sorted(rows, length)
    last = _ends_of_runs(index, length).kept.astype(I32)  # Booleans would go to the AI CPU.
    return Rows(rows.index, ops.put(ops.full([count], 0, I32), order, last, 0).ne(0))


def update_distinct(
    xs: Sequence[Value], rows: Rows, updates: Sequence[Value], combine: Combine
) -> list[Value]:
    """No two of the kept rows are the same."""
    new = combine(*(ops.take(x, rows.index, 1) for x in xs), *updates)
    return [assign(x, rows, each) for x, each in zip(xs, new)]


def _scan_runs(index: Value, values: Sequence[Value], combine: Combine) -> list[Value]:
    """Running totals along axis 1 that start afresh where the sorted `index` changes.

    Each level halves the job, so the work is linear.
    """
    count = index.size
    if count == 1:
        return list(values)

    def extend(totals: Sequence[Value], first: int) -> list[Value]:
        same = index[first - 1 : -1 : 2].eq(index[first::2])[:, None]
        own = [x[:, first::2] for x in values]
        joined = combine(*(x[:, : same.size] for x in totals), *own)
        return [ops.select(same, a, b) for a, b in zip(joined, own)]

    odd = _scan_runs(index[1::2], extend([x[:, ::2] for x in values], 1), combine)
    results = []
    for x, odds, evens in zip(values, odd, extend(odd, 2)):
        outer, pairs, inner = evens.shape
        woven = ops.stack([odds[:, :pairs], evens], 2).reshape(outer, 2 * pairs, inner)
        results.append(ops.concatenate([x[:, :1], woven, odds[:, pairs:]], 1))
    return results


def update_associatively(
    xs: Sequence[Value], rows: Rows, updates: Sequence[Value], combine: Combine
) -> list[Value]:
    """The updates of each row are combined with one another first."""
    length = xs[0].shape[1]
    index, order = _sorted(rows, length)
    totals = _scan_runs(index, [ops.take(each, order, 1) for each in updates], combine)
    if not row_order.is_quick_to_search(index.size, length):
        return update_distinct(xs, _ends_of_runs(index, length), totals, combine)
    last = ops.maximum(row_order.search(index, length) - 1, 0)
    is_updated = ops.take(index, last, 0).eq(ops.iota([length], 0, index.dtype))[:, None]
    new = combine(*xs, *(ops.take(ops.reinterpret(each, *each.type), last, 1) for each in totals))
    return [ops.select(is_updated, a, b) for a, b in zip(new, xs)]


def keep_extreme(kind: str, x: Value, rows: Rows, updates: Value) -> Value:
    """The maximum or the minimum, by way of int32 keys, for which a kernel has an atomic store."""
    is_float, flip = x.dtype.is_float, 0 if kind == "maximum" else -1
    top = I32.lowest if x.dtype is U32 else 0

    def key(y: Value) -> Value:
        if not is_float:
            return y.astype(I32) ^ top ^ flip
        return ops.select(y.eq(y), ops.total_order_key(y.astype(F32)) ^ flip, I32.highest)

    kept = ops.select(rows.kept[:, None], key(updates), I32.lowest)
    best = make("index_max", [key(x), rows.index, kept], I32, x.shape) ^ flip
    return (ops.mirror(best).bitcast(F32) if is_float else best ^ top).astype(x.dtype)


@decomposes("index_max")
def index_max(out: Value, x: Value, index: Value, updates: Value) -> Value:
    rows = Rows(index, ops.full(index.shape, True, BOOL))
    return update_associatively([x], rows, [updates], lambda a, b: [ops.maximum(a, b)])[0]


def update_in_turn(
    xs: Sequence[Value], rows: Rows, updates: Sequence[Value], combine: Combine
) -> list[Value]:
    """For any `combine`: every row gets its first update, then its second, and so on.

    The loop takes a batch of one turn at a time, so a popular row does not multiply the work.
    """
    length, count = xs[0].shape[1], rows.index.size
    index, order = _sorted(rows, length)
    (turn,) = _scan_runs(index, [ops.full((1, count, 1), 1, I32)], lambda a, b: [a + b])
    turn = ops.select(index < length, turn.reshape(count), count + 1)
    turn, by_turn = (x[0] for x in row_order.sort_indices(turn[None], count + 1))
    order = ops.take(order, by_turn, 0)
    total = ops.reduce(rows.kept.astype(I32), "add", [0])

    def step(done: Value, *xs: Value) -> list[Value]:
        ahead = done + ops.iota([min(count, _BATCH)], 0)
        at = ops.minimum(ahead, count - 1)
        due = ops.take(turn, at, 0).eq(ops.take(turn, done, 0)) & (ahead < count)
        chosen = ops.take(order, at, 0)
        batch = Rows(ops.take(rows.index, chosen, 0), due)
        new = update_distinct(xs, batch, [ops.take(each, chosen, 1) for each in updates], combine)
        return [done + ops.reduce(due.astype(I32), "add", [0]), *new]

    start = [ops.constant(0, I32), *xs]
    return control.while_loop(lambda done, *_: done < total, step, start)[1:]
