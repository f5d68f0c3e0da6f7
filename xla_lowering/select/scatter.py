"""index_add."""

from __future__ import annotations

from xla_lowering.ir import ops
from xla_lowering.ir.value import Value
from xla_lowering.select.library import In, as_signed, call, scalar
from xla_lowering.select.tables import selects
from xla_lowering.target.descriptor import WIDE_UNSIGNED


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
