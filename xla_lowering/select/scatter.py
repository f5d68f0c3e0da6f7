"""index_add, and the scatters that a kernel can do by atomic stores."""

from __future__ import annotations

from typing import Any

from xla_lowering.decompose.bodies import bound
from xla_lowering.decompose.row_updates import Rows, keep_extreme
from xla_lowering.decompose.scatter import by_rows
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, monoid_of
from xla_lowering.ir.value import Value
from xla_lowering.select.library import In, as_signed, call, scalar
from xla_lowering.select.tables import offers, selects
from xla_lowering.target import Target
from xla_lowering.target.descriptor import WIDE_UNSIGNED


@offers.asking("scatter")
def extreme(
    target: Target, out: Value, captures: Value, *operands: Value, **attrs: Any
) -> Value | None:
    kind, dtype = monoid_of(bound(attrs["regions"][0], captures)), operands[1].dtype
    fits = dtype.acl is not None and dtype.bits <= 32
    if not (target.fuses and kind in ("maximum", "minimum") and fits) or attrs["unique"]:
        return None

    def update(
        _: Graph, xs: list[Value], rows: Rows, updates: list[Value], __: bool
    ) -> list[Value]:
        return [keep_extreme(kind, xs[0], rows, updates[0])]

    return by_rows(update, out, captures, *operands, **attrs)


@selects("index_add")
def index_add(out: Value, x: Value, index: Value, updates: Value) -> Value:
    if x.dtype in WIDE_UNSIGNED:
        return ops.index_add(as_signed(x), index, as_signed(updates)).bitcast(x.dtype)
    axis = 1
    # The card has faster kernels for the first axis, but they count elements in 32 bits.
    if x.shape[0] == 1 and max(x.size, updates.size) <= 1 << 32:
        axis, x, updates = 0, x[0], updates[0]
    # The operator adds to `self` even when `out` is another tensor.
    target, alpha = In(x, overwritten=True), scalar(1, x.dtype)
    total = call("aclnnIndexAdd", target, axis, index, updates, alpha, target)
    return total.reshape(*out.shape)
