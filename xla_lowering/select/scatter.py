"""index_add, and the scatters that a kernel can do by atomic stores."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from xla_lowering.decompose import row_updates
from xla_lowering.decompose.bodies import bound
from xla_lowering.decompose.row_updates import Rows, add_masked, keep_extreme
from xla_lowering.decompose.scatter import by_rows
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.dtypes import F32, HALVES, I32
from xla_lowering.ir.graph import monoid_of
from xla_lowering.ir.value import Value
from xla_lowering.select.library import In, as_signed, call, scalar
from xla_lowering.select.running_counts import last_to_assign
from xla_lowering.select.tables import offers, selects
from xla_lowering.target import Target
from xla_lowering.target.access import BLOCK_BYTES
from xla_lowering.target.descriptor import WIDE_UNSIGNED

_FEWEST_UPDATES = 4096
_LONGEST_ROW = 16


def _is_crowded(x: Value, updates: Value, *, indexing: Indexing, unique: bool, **_: Any) -> bool:
    """Whether so many of its short rows get updates that all may as well be gathered."""
    row = math.prod(updates.shape[axis] for axis in indexing.offset_dims)
    is_many = max(x.size // 2, _FEWEST_UPDATES * row) <= updates.size <= I32.highest
    return is_many and row <= _LONGEST_ROW and not unique and updates.base.size > row


def _assigning(x: Value, indices: Value, indexing: Indexing) -> Callable[..., Value]:
    def assign(array: Value, rows: Rows, updates: Value) -> Value:
        is_by_rows = indexing.start_index_map == indexing.collapsed_slice_dims == (0,)
        is_plain = is_by_rows and (array.shape[1], rows.index.size) == (x.shape[0], indices.size)
        if is_plain and (last := last_to_assign(indices, x.shape[0])) is not None:
            return row_updates.assign_from(array, last, updates)
        return row_updates.assign_last(array, rows, updates)

    return assign


@offers.asking("scatter")
def atomic(
    target: Target, out: Value, captures: Value, *operands: Value, **attrs: Any
) -> Value | None:
    """Inside a kernel, it costs nothing to mask the updates that are dropped."""
    body, (indices, x, *_, updates) = bound(attrs["regions"][0], captures), operands
    kind, dtype = monoid_of(body), x.dtype
    fits = dtype.acl is not None and dtype.bits <= 32
    if not target.fuses or not fits:
        return None
    if kind == "add" and (dtype is I32 or (dtype is F32 and not target.is_deterministic)):
        combine: Callable[[Value, Rows, Value], Value] = add_masked
    elif kind in ("maximum", "minimum") and not attrs["unique"]:
        combine = functools.partial(keep_extreme, kind)
    elif body.results == body.parameters[1:] and _is_crowded(x, updates, **attrs):
        combine = _assigning(x, indices, attrs["indexing"])
    else:
        return None
    update = lambda _, xs, rows, updates, __: [combine(xs[0], rows, updates[0])]
    return by_rows(update, out, captures, *operands, **attrs)


@selects.asking("index_add")
def index_add(
    target: Target, out: Value, x: Value, index: Value, updates: Value
) -> Iterator[Value]:
    if x.dtype in WIDE_UNSIGNED:
        yield ops.index_add(as_signed(x), index, as_signed(updates)).bitcast(x.dtype)
        return
    yield _added(x, index, updates).reshape(*out.shape)
    # One core adds all the short rows of a 16-bit type, and all the cores those of float32.
    is_short = x.shape[2] * x.dtype.itemsize < BLOCK_BYTES
    if x.dtype in HALVES and is_short and not target.is_deterministic:
        yield ops.index_add(x.astype(F32), index, updates.astype(F32)).astype(x.dtype)


def _added(x: Value, index: Value, updates: Value) -> Value:
    axis = 1
    # The card has faster kernels for the first axis, but they count elements in 32 bits.
    if x.shape[0] == 1 and max(x.size, updates.size) <= 1 << 32:
        axis, x, updates = 0, x[0], updates[0]
    # The operator adds to `self` even when `out` is another tensor.
    target, alpha = In(x, overwritten=True), scalar(1, x.dtype)
    return call("aclnnIndexAdd", target, axis, index, updates, alpha, target)
