"""sort. `ir.sorting` has already made keys that the operator takes."""

from __future__ import annotations

from xla_lowering.ir.value import Type, Value, bundle
from xla_lowering.legalise.library import Out, call_many, legalises


@legalises("sort")
def sort(out: Value, keys: Value, *, outputs: tuple[Type, ...], descending: bool) -> Value:
    stable, results = True, [Out(*each) for each in outputs]
    return bundle(call_many("aclnnSort", keys, stable, 1, descending, *results))
