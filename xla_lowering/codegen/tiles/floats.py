"""Functions of float32. The vector unit has exp, log and sqrt, and conversions that round."""

from __future__ import annotations

import math

from xla_lowering.codegen.tiles.angles import near_zero
from xla_lowering.codegen.tiles.rules import cast, is_uniform, selects
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.value import Value, make

_FRACTION_BITS = 23


@selects("negate")
def negate(out: Value, x: Value) -> Value:
    return x * -1


@selects("subtract")
def by_a_sum(out: Value, a: Value, b: Value) -> Value | None:
    """No instruction subtracts a scalar, and the vendor's own rewrite fails after a broadcast."""
    return a + -b if is_uniform(a) or is_uniform(b) else None


@selects("ne")
def unequal(out: Value, a: Value, b: Value) -> Value:
    return ~a.eq(b)


@selects("is_finite")
def is_finite(out: Value, x: Value) -> Value:
    return abs(x) < math.inf


@selects("floor", "ceil", "round_nearest_even")
def whole_number(out: Value, x: Value) -> Value:
    rounded = cast(x, F32, out.op.replace("round_nearest_even", "rint"))
    return ops.select(rounded.eq(0), x * 0, rounded)  # The card's zero has lost its sign.


@selects("sine", "cosine")
def periodic(out: Value, x: Value) -> Value:
    return make(f"near_{out.op}", [near_zero(x)], F32, x.shape)


@selects("rsqrt")
def rsqrt(out: Value, x: Value) -> Value:
    return 1 / ops.apply("sqrt", x)


# The vendor expands the next three by their definitions, which lose every digit near zero.
# There these use Pade approximants, good to 2e-7.


def _small_tanh(x: Value) -> Value:
    square = x * x
    return x * ((square + 15) / (square * 6 + 15))


@selects("tanh")
def tanh(out: Value, x: Value) -> Value:
    return ops.select(abs(x) < 0.25, _small_tanh(x), -2 / (ops.apply("exponential", x * 2) + 1) + 1)


@selects("exponential_minus_one")
def expm1(out: Value, x: Value) -> Value:
    t = _small_tanh(x * 0.5)
    return ops.select(abs(x) < 0.5, t * 2 / (1 - t), ops.apply("exponential", x) - 1)


@selects("log_plus_one")
def log1p(out: Value, x: Value) -> Value:
    s = x / (x + 2)  # The logarithm is 2 atanh(s).
    square = s * s
    small = s * ((square * -8 + 30) / (square * -9 + 15))
    return ops.select(abs(x) < 0.25, small, ops.apply("log", x + 1))


def _parts(size: Value) -> tuple[Value, Value]:
    """Returns the integers m and e for which the size is m * 2 ** (e - 150)."""
    bits = size.bitcast(I32)
    exponent = ops.maximum(bits >> _FRACTION_BITS, 1)
    return bits - (exponent - 1 << _FRACTION_BITS), exponent


def _power_of_two(exponent: Value) -> Value:
    return (exponent + 127 << _FRACTION_BITS).bitcast(F32)


@selects("remainder", priority=-1)
def remainder(out: Value, a: Value, b: Value) -> Value | None:
    """It is exact: a's mantissa times a power of two, modulo b's, in integers."""
    if out.dtype is not F32:
        return None
    (mantissa, high), (modulus, low) = _parts(abs(a)), _parts(abs(b))
    gap, divisor = ops.maximum(high - low, 0), cast(modulus, F32)

    def reduced(x: Value, estimate: Value | None = None) -> Value:
        """x may have wrapped, since what is left of it is small."""
        return x - cast((cast(x, F32) if estimate is None else estimate) / divisor, I32) * modulus

    def product(x: Value, y: Value) -> Value:
        return reduced(reduced(x * y, cast(x, F32) * cast(y, F32)))

    power = reduced(cast(_power_of_two(gap >> 4), I32))
    for _ in range(4):
        power = product(power, power)
    left = product(product(power, cast(_power_of_two(gap & 15), I32)), reduced(mantissa))
    left += left >> 31 & modulus
    # Either factor is a normal number, even where their product is not.
    half = low >> 1
    size = cast(left, F32) * _power_of_two(half - 75) * _power_of_two(low - half - 75)
    result = ops.select(
        abs(a) < abs(b), a, (size.bitcast(I32) | a.bitcast(I32) & I32.lowest).bitcast(F32)
    )
    return ops.select(ops.apply("is_finite", a) & (abs(b) > 0), result, math.nan)
