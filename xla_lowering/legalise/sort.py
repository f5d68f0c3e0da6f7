"""sort and top_k. `ir.sorting` has already made keys that the operators take."""

from __future__ import annotations

from xla_lowering.ir.value import Type, Value, bundle
from xla_lowering.legalise.library import Out, call_many, legalises


@legalises("sort")
def sort(out: Value, keys: Value, *, outputs: tuple[Type, ...], descending: bool) -> Value:
    stable, results = True, [Out(*each) for each in outputs]
    return bundle(call_many("aclnnSort", keys, stable, 1, descending, *results))


@legalises("top_k")
def top_k(
    out: Value, keys: Value, *, outputs: tuple[Type, ...], largest: bool, in_order: bool
) -> Value:
    k, results = outputs[0].shape[1], [Out(*each) for each in outputs]
    return bundle(call_many("aclnnTopk", keys, k, 1, largest, in_order, *results))
