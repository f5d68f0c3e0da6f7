"""Numbers that remember which rounded constants they were computed from.

A constant of a program stands for any number that rounds to it. So two coefficients agree if the
rounding of those constants can account for their difference, and one that both share cannot.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

import ml_dtypes

from xla_lowering.ir.dtypes import F32, DType

_NOISE = 1e-12  # Of this module's own arithmetic.


class Rounded:
    """`errors` has, for each constant, how far its rounding may have moved the value."""

    __slots__ = ("errors", "value")

    def __init__(self, value: float, errors: dict[Hashable, float]) -> None:
        self.value, self.errors = value, errors

    def __float__(self) -> float:
        return self.value

    def __add__(self, other: Number) -> Rounded:
        return _combined(self.value + float(other), self, 1, other, 1)

    def __mul__(self, other: Number) -> Rounded:
        return _combined(self.value * float(other), self, float(other), other, self.value)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: float) -> Rounded:
        value = self.value**exponent
        return _combined(value, self, exponent * value / self.value, 0, 0)


Number = float | Rounded


def _combined(value: float, a: Rounded, a_slope: float, b: Number, b_slope: float) -> Rounded:
    errors = {constant: error * a_slope for constant, error in a.errors.items()}
    for constant, error in b.errors.items() if isinstance(b, Rounded) else ():
        errors[constant] = errors.get(constant, 0) + error * b_slope
    return Rounded(value, errors)


def rounded(value: float, dtype: DType) -> Number:
    """A program's constant. A power of two, or three times one, is taken to be meant exactly."""
    fraction, exponent = math.frexp(abs(value))
    if fraction in (0.5, 0.75):
        return value
    spacing = math.ldexp(float(ml_dtypes.finfo(dtype.numpy).eps), exponent - 1)
    # One in float32 may have been folded from another, and so have been rounded twice.
    error = math.copysign(spacing, value) * (0.95 if dtype is F32 else 0.5)
    return Rounded(value, {(dtype, abs(value)): error})


def cancels(total: Number, term: Number) -> bool:
    """Whether a sum that has such a term may be zero."""
    slack = sum(map(abs, total.errors.values())) if isinstance(total, Rounded) else 0
    return abs(float(total)) <= slack + _NOISE * abs(float(term))
