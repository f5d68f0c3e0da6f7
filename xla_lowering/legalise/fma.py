"""a * b + c, rounded once. The card's library has no such operator."""

from __future__ import annotations

from xla_lowering.ir import dtypes
from xla_lowering.ir.value import Value
from xla_lowering.legalise.library import legalises


@legalises("fma")
def fma(out: Value, a: Value, b: Value, c: Value) -> Value | None:
    if not (wide := {16: dtypes.F32, 32: dtypes.F64}.get(out.dtype.bits)):
        return None
    return (a.astype(wide) * b.astype(wide) + c.astype(wide)).astype(out.dtype)
