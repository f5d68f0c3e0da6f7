"""convert, within what aclnnCast specifies."""

from __future__ import annotations

from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value
from xla_lowering.select.library import call_elementwise, dense
from xla_lowering.select.tables import selects


@selects("convert")
def convert(out: Value, x: Value) -> Value | None:
    old, new = x.dtype, out.dtype
    if old.acl is None or new.acl is None:
        return None
    if old.is_integer and new.is_integer and old.bits == new.bits:
        return x.bitcast(new)
    if old is dtypes.I32 and new is dtypes.I8:  # The card wraps only small values.
        return (x & 0xFF).astype(dtypes.U8).bitcast(new)
    cast = call_elementwise("aclnnCast", new, dense(x) if old is dtypes.BOOL else x, new.acl)
    if not (old.is_float and new.is_integer):
        return cast
    # Out of range, the card's answer is unspecified. Both bounds are exact, or infinite.
    cast = ops.select(x <= float(new.lowest), new.lowest, cast)
    return ops.select(x >= float(new.highest + 1), new.highest, cast)
