"""Sums and products of floats with their rounding errors, which are floats too.

Each pair of results adds up to the true answer, barring overflow and underflow.
"""

from __future__ import annotations

import numpy as np

from xla_lowering.ir import dtypes
from xla_lowering.ir.value import Operand, Value


def two_sum(a: Value, b: Operand) -> tuple[Value, Value]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _halves(x: Value, rounded: bool) -> tuple[Value, Value]:
    """Two floats of half the precision each. Rounding saves the low one a bit, but may overflow."""
    unit = 1 << (np.finfo(x.dtype.numpy).nmant + 2) // 2
    high = (x.bitcast(dtypes.signed(x.dtype.bits)) + rounded * unit // 2 & -unit).bitcast(x.dtype)
    return high, x - high


def two_product(a: Value, b: Value) -> tuple[Value, Value]:
    (a_high, a_low), (b_high, b_low) = _halves(a, False), _halves(b, b.dtype is dtypes.F64)
    product = a * b
    return product, a_high * b_high - product + a_low * b_high + a_high * b_low + a_low * b_low
