"""scan."""

from __future__ import annotations

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import I32, I64, index_type
from xla_lowering.ir.value import Value, make
from xla_lowering.select.library import MAX_RANK, Out, as_signed, call, call_many, scalar
from xla_lowering.select.tables import selects
from xla_lowering.target.descriptor import WIDE_UNSIGNED


@selects("scan")
def scan(out: Value, x: Value, *, kind: str, axis: int, reverse: bool) -> Value:
    def again(y: Value, kind: str = kind, axis: int = axis, reverse: bool = reverse) -> Value:
        return make("scan", [y], *y.type, kind=kind, axis=axis, reverse=reverse)

    if x.rank > MAX_RANK:
        return again(views.around(x, axis, axis + 1), axis=1).reshape(*out.shape)
    if x.dtype in WIDE_UNSIGNED:  # With the top bit flipped, they order as signed integers do.
        top = 1 << x.dtype.bits - 1 if kind in ("maximum", "minimum") else 0
        return again(as_signed(x ^ top)).bitcast(x.dtype) ^ top
    if kind == "add":
        return call("aclnnCumsumV2", x, axis, False, reverse, Out(*out.type))
    if reverse:
        return views.reverse(again(views.reverse(x, [axis]), reverse=False), [axis])
    if kind == "multiply":
        return call("aclnnCumprod", x, scalar(axis, I32), x.dtype.acl, Out(*out.type))
    if kind == "minimum" and x.dtype is I32:  # The operator is exact only below 2**24.
        return again(x.astype(I64)).astype(I32)
    operator = "aclnnCummax" if kind == "maximum" else "aclnnCummin"
    positions = Out(index_type(x.shape[axis]), x.shape)
    extreme, _ = call_many(operator, x, axis, Out(*out.type), positions)
    if not x.dtype.is_float:
        return extreme
    # What the operator does with NaN is unspecified, but a sum carries it along.
    return extreme - again(ops.select(x.ne(x), x, 0), "add")
