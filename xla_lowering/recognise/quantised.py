"""Reads an array as small integers, less a zero point, times scales."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, FLOATS, DType
from xla_lowering.ir.matching import either_way
from xla_lowering.ir.value import Value
from xla_lowering.recognise.nibbles import nibbles_of

_MOST_STEPS = 6  # Of arithmetic and conversions, between the integers and the array.


class Factor(NamedTuple):
    value: Value
    divides: bool = False


def scaled(x: Value, factors: Sequence[Factor]) -> Value:
    """Applies the factors, and rounds once."""
    wide = x if [each.value.dtype for each in factors] in ([], [x.dtype]) else x.astype(F32)
    for value, divides in factors:
        wide = ops.apply("divide" if divides else "multiply", wide, value.astype(wide.dtype))
    return wide.astype(x.dtype)


class Quantised(NamedTuple):
    """Each part has the array's shape."""

    codes: Value  # Integers of at most eight bits, though unpacked nibbles may be of a wider type.
    zero: Value | None = None
    negated: bool = False  # The zero point is added.
    factors: tuple[Factor, ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.zero is None and not self.factors

    def viewed(self, view: Callable[[Value], Value]) -> Quantised:
        zero = None if self.zero is None else view(self.zero)
        factors = tuple(Factor(view(value), divides) for value, divides in self.factors)
        return Quantised(view(self.codes), zero, self.negated, factors)


def holds(wide: DType, narrow: DType) -> bool:
    """Whether a conversion keeps each number, or at worst rounds it as floats do."""
    if wide.is_integer and narrow.is_integer:
        return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest
    return wide in FLOATS and (narrow in FLOATS or narrow.is_integer)


def _unwidened(x: Value) -> Value:
    if x.op == "view":
        return views.strided(_unwidened(x.base), *x.layout)
    if x.op == "convert" and holds(x.dtype, old := x.operands[0].dtype) and old.bits < x.dtype.bits:
        return _unwidened(x.operands[0])
    return x


def quantised(x: Value, steps: int = _MOST_STEPS) -> Quantised | None:
    if x.op == "view":
        found = quantised(x.base, steps)
        return found and found.viewed(lambda each: views.strided(each, *x.layout))
    if steps and (found := _computed(x, steps - 1)):
        return found
    is_small = x.dtype.is_integer and x.dtype.bits <= 8
    return Quantised(x) if is_small or nibbles_of(x) else None


def _computed(x: Value, steps: int) -> Quantised | None:
    if x.op == "convert":
        return quantised(x.operands[0], steps) if holds(x.dtype, x.operands[0].dtype) else None
    scales = x.op in ("multiply", "divide") and x.dtype in FLOATS
    # A difference of narrower integers may wrap.
    shifts = x.op in ("add", "subtract") and (
        x.dtype in FLOATS or (x.dtype.kind == "i" and x.dtype.bits >= 32)
    )
    if not (scales or shifts):
        return None
    # Zero points are small integers too, but there are fewer of them.
    orders = either_way(x) if x.op in ("add", "multiply") else [x.operands]
    for inner, other in sorted(orders, key=lambda pair: -pair[0].base.size):
        if (found := quantised(inner, steps)) and scales:
            factor = Factor(_unwidened(other), x.op == "divide")
            return found._replace(factors=(*found.factors, factor))
        if found and found.is_plain:
            return Quantised(found.codes, _unwidened(other), x.op == "add")
    return None
