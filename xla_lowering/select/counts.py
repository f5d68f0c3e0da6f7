"""A scatter that adds one number everywhere, as `bincount` does, only counts its indices.

To sort an index costs a sixth of what it costs to address it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xla_lowering.decompose import row_order
from xla_lowering.decompose.bodies import bound
from xla_lowering.decompose.row_updates import Rows
from xla_lowering.decompose.scatter import by_rows
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, F64, I32
from xla_lowering.ir.graph import monoid_of
from xla_lowering.ir.value import Value, bundle
from xla_lowering.select import running_counts
from xla_lowering.select.tables import offers


def _differences(totals: Value) -> Value:
    return totals - ops.pad(totals, 0, [(1, -1, 0)])


def _by_sorting(rows: Rows, length: int) -> Value:
    marked = ops.select(rows.kept, rows.index.astype(I32), length)
    ascending = row_order.sort_indices(marked[None], length)[0][0]
    return _differences(row_order.search(ascending, length))


def _by_adding(rows: Rows, length: int) -> Value:
    zeros, ones = ops.full((1, length, 1), 0, I32), rows.kept.astype(I32).reshape(1, -1, 1)
    return ops.index_add(zeros, rows.index.astype(I32), ones)


@offers("scatter", priority=1)
def tally(out: Value, captures: Value, *operands: Value, **attrs: Any) -> Value | None:
    (indices, x, *_, updates), indexing = operands, attrs["indexing"]
    step, count = ops.scalar_of(updates), updates.size
    is_number = x.dtype in (F32, F64) or (x.dtype.is_integer and x.dtype.acl is not None)
    if step is None or not is_number or monoid_of(bound(attrs["regions"][0], captures)) != "add":
        return None
    row = math.prod(updates.shape[axis] for axis in indexing.offset_dims)
    if row > 1 or max(count, x.size) >= I32.highest:
        return None

    def added(x: Value, counts: Value) -> Value:
        counts = counts.reshape(*x.shape)
        total = x + counts.astype(x.dtype) * ops.constant(step, x.dtype)
        return ops.select(counts > 0, total, x) if x.dtype.is_float else total

    is_many = count >= running_counts.FEWEST_TO_SORT
    is_plain = x.rank == len(indexing.start_index_map) == 1
    if is_many and is_plain and (mask := running_counts.counted_mask(indices)) is not None:
        # Each count lasts until the next true element.
        return bundle([added(x, _differences(running_counts.true_positions(mask, x.size)))])
    if is_many and row_order.is_quick_to_search(count, x.size):
        counts_of = _by_sorting
    elif x.dtype.bits == 64 and x.dtype.is_integer and x.size <= 64 * max(count, 1024):
        counts_of = _by_adding  # Only the AI CPU adds to rows of those.
    else:
        return None

    def update(_: object, xs: Sequence[Value], rows: Rows, *__: object) -> list[Value]:
        return [added(xs[0], counts_of(rows, x.size))]

    return by_rows(update, out, captures, *operands, **attrs)
