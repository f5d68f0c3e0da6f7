"""Control flow, host steps and collectives take whole arrays, not views."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.value import Value, make
from xla_lowering.legalise.library import dense, legalises


@legalises("while", "repeat", "case", "host", "kernel", "collective")
def dense_operands(out: Value, *operands: Value, **attrs: Any) -> Value | None:
    whole = tuple(map(dense, operands))
    return None if whole == operands else make(out.op, whole, *out.type, **attrs)
