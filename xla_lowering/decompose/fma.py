"""a * b + c, rounded once, from ops that round each time and need no float64.

This is Boldo and Melquiond's method: the exact result is a sum of three floats, and if the two
small ones are added with rounding to odd, then adding the large one rounds as if all were exact.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from xla_lowering.decompose import exact
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value


def emulate_fma(a: Value, b: Value, c: Value) -> Value:
    if a.dtype in dtypes.HALVES:
        return _fma(_sum_to_odd, *(x.astype(dtypes.F32) for x in (a, b, c))).astype(a.dtype)
    return _fma(operator.add, a, b, c)


def _sum_to_odd(a: Value, b: Value) -> Value:
    """The sum if it is a float, or else the neighbour whose last bit is set."""
    total, error = exact.two_sum(a, b)
    bits = total.bitcast(dtypes.signed(total.dtype.bits))
    truncated = ops.select(bits ^ error.bitcast(bits.dtype) < 0, bits - 1, bits)
    return ops.select(abs(error) > 0, (truncated | 1).bitcast(total.dtype), total)


def _fma(last_sum: Callable[[Value, Value], Value], a: Value, b: Value, c: Value) -> Value:
    info, swap = np.finfo(a.dtype.numpy), abs(a) < abs(b)
    large, small = ops.select(swap, b, a), ops.select(swap, a, b)

    # Near the ends of the range, scaling keeps the sum finite and the rounding errors normal.
    size, room = abs(a * b) + abs(c), 2.0 ** (3 * info.nmant + 6)
    one = ops.constant(1, a.dtype)
    down = ops.select(size > float(info.max) / 4, 0.25, one)
    up = ops.select(size < float(info.smallest_normal) * room, room, one)
    product, product_error = exact.two_product(large * down, small * up)
    total, sum_error = exact.two_sum(c * (up * down), product)
    errors = _sum_to_odd(sum_error, product_error)
    result = ops.select(abs(errors) > 0, last_sum(total, errors), total) / (up * down)

    # A product of finite numbers cannot cancel an infinity, even if it overflows.
    return ops.select(abs(c).eq(math.inf) & ops.apply("is_finite", large), c + small * 0, result)
