"""The elementwise functions of x + iy, or of a + ib and c + id, in real arithmetic.

Each avoids overflow and cancellation on the way to a result that has neither.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from xla_lowering.decompose import exact
from xla_lowering.ir import ops
from xla_lowering.ir.ops import apply, select
from xla_lowering.ir.value import Operand, Value

Pair = tuple[Value, Value]


def _where(condition: Value, special: tuple[Operand, Operand], otherwise: Pair) -> Pair:
    return select(condition, special[0], otherwise[0]), select(condition, special[1], otherwise[1])


def _is_infinite(x: Value) -> Value:
    return abs(x).eq(math.inf)


def _by_magnitude(x: Value, y: Value) -> Pair:
    """The larger of |x| and |y|, and the smaller."""
    x, y = abs(x), abs(y)
    return _where(x < y, (y, x), (x, y))


def _ratio(large: Value, small: Value) -> Value:
    """`small / large`, which is 1 for two zeros and for two infinities."""
    return select(large.eq(small), 1, small / large)


def magnitude(x: Value, y: Value) -> Value:
    large, small = _by_magnitude(x, y)
    ratio = _ratio(large, small)
    return large * apply("sqrt", 1 + ratio * ratio)


def sign(x: Value, y: Value) -> Pair:
    length = magnitude(x, y)
    return _where(length.eq(0), (x, y), (x / length, y / length))


def multiply(a: Value, b: Value, c: Value, d: Value) -> Pair:
    return a * c - b * d, a * d + b * c


def divide(a: Value, b: Value, c: Value, d: Value) -> Pair:
    # Smith's method. Where d is the larger, both sides of the fraction are first turned by -i.
    turn = abs(c) < abs(d)
    (p, q), (large, small) = _where(turn, (b, -a), (a, b)), _where(turn, (d, -c), (c, d))
    ratio = small / large
    scale = large + small * ratio
    x, y = (p + q * ratio) / scale, (q - p * ratio) / scale

    # Where that gives no number at all, the limits are those of Annex G of the C standard.
    def direction(part: Value) -> Value:
        return ops.copy_sign(_is_infinite(part).astype(part.dtype), part)

    finite_above = apply("is_finite", a) & apply("is_finite", b)
    finite_below = apply("is_finite", c) & apply("is_finite", d)
    above = _where(finite_above, (a, b), (direction(a), direction(b)))
    below = _where(finite_below, (c, -d), (direction(c), -direction(d)))
    size = select(finite_below, math.inf, ops.constant(0, a.dtype))
    u, v = multiply(*above, *below)
    pole = ops.copy_sign(ops.constant(math.inf, a.dtype), c)
    by_zero = c.eq(0) & d.eq(0)
    limit = _where(by_zero, (pole * a, pole * b), (size * u, size * v))
    infinite = (finite_below & ~finite_above) | (finite_above & (_is_infinite(c) | _is_infinite(d)))
    return _where(x.ne(x) & y.ne(y) & (by_zero | infinite), limit, (x, y))


def exponential(x: Value, y: Value) -> Pair:
    # e^x may overflow where its product with a sine does not.
    huge = x > math.floor(math.log(np.finfo(x.dtype.numpy).max))
    first = apply("exponential", select(huge, x * 0.5, x))
    second = select(huge, first, 1)
    real, imag = (first * apply(op, y) * second for op in ("cosine", "sine"))
    return real, select(y.eq(0), y, imag)


def exponential_minus_one(x: Value, y: Value) -> Pair:
    real, imag = exponential(x, y)
    half_sine = apply("sine", y * 0.5)
    near_zero = apply("exponential_minus_one", x) * apply("cosine", y) - 2 * half_sine * half_sine
    return select(x < 1, near_zero, real - 1), imag


def _log_magnitude(x: Value, y: Value, square_less_one: Value) -> Value:
    """log|x + iy|. Near the unit circle that takes x² + y² - 1, which the caller has exactly."""
    large, small = _by_magnitude(x, y)
    ratio, near = _ratio(large, small), abs(square_less_one) < 0.5
    rest = 0.5 * apply("log_plus_one", select(near, square_less_one, ratio * ratio))
    return select(near, rest, apply("log", large) + rest)


def _plus_squares(start: Value, x: Value, y: Value) -> Value:
    """start + x² + y², as if in twice the precision."""
    (xx, xx_error), (yy, yy_error) = exact.two_product(x, x), exact.two_product(y, y)
    total, first_error = exact.two_sum(start, xx)
    total, second_error = exact.two_sum(total, yy)
    errors, last_error = exact.two_sum(xx_error, yy_error)
    return total + (first_error + second_error) + errors + last_error


def log(x: Value, y: Value) -> Pair:
    square_less_one = _plus_squares(ops.constant(-1, x.dtype), *_by_magnitude(x, y))
    return _log_magnitude(x, y, square_less_one), apply("atan2", y, x)


def log_plus_one(x: Value, y: Value) -> Pair:
    return _log_magnitude(x + 1, y, _plus_squares(x + x, x, y)), apply("atan2", y, x + 1)


def sqrt(x: Value, y: Value) -> Pair:
    # The larger part is sqrt((|x| + |z|) / 2), here with the root of the larger input taken out.
    large, small = _by_magnitude(x, y)
    ratio = _ratio(large, small)
    scaled = select(abs(x) < large, ratio, 1) + apply("sqrt", 1 + ratio * ratio)
    major = apply("sqrt", large) * apply("sqrt", scaled * 0.5)
    minor = select(major.eq(0), 0, abs(y) / (2 * major))
    major, minor = _where(_is_infinite(y), (math.inf, math.inf), (major, minor))
    real, imag = _where(x < 0, (minor, major), (major, minor))
    return real, select(y < 0, -imag, imag)


def rsqrt(x: Value, y: Value) -> Pair:
    u, v = sqrt(x, y)
    length = magnitude(u, v)
    result = u / length / length, -ops.copy_sign(v, y) / length / length
    zero = ops.constant(0, x.dtype)
    at_infinity = ops.copy_sign(zero, x), -ops.copy_sign(zero, y)
    result = _where(_is_infinite(x) | _is_infinite(y), at_infinity, result)
    return _where(length.eq(0), (math.inf, math.nan), result)


def power(a: Value, b: Value, c: Value, d: Value) -> Pair:
    length, angle = magnitude(a, b), apply("atan2", b, a)
    size = apply("power", length, c) * apply("exponential", -d * angle)
    phase = c * angle + d * apply("log", length)
    result = size * apply("cosine", phase), size * apply("sine", phase)
    real_power, infinite = d.eq(0), a.eq(math.inf) & b.eq(0)
    result = _where(real_power & ((length.eq(0) & (c > 0)) | (infinite & (c < 0))), (0, 0), result)
    result = _where(real_power & infinite & (c > 0), (math.inf, 0), result)
    return _where((real_power & c.eq(0)) | (a.eq(1) & b.eq(0)), (1, 0), result)


def _sinh_and_cosh(x: Value) -> Pair:
    up, down = (apply("exponential_minus_one", each) for each in (x, -x))
    return (up - down) * 0.5, (up + down) * 0.5 + 1


def sine(x: Value, y: Value) -> Pair:
    sinh, cosh = _sinh_and_cosh(y)
    return select(x.eq(0), x, apply("sine", x) * cosh), apply("cosine", x) * sinh


def cosine(x: Value, y: Value) -> Pair:
    sinh, cosh = _sinh_and_cosh(y)
    return apply("cosine", x) * cosh, select(x.eq(0), 0, -apply("sine", x) * sinh)


def tanh(x: Value, y: Value) -> Pair:
    # (sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), with both sides times 4 e^(-2|x|).
    decay, less_one = (apply(op, -2 * abs(x)) for op in ("exponential", "exponential_minus_one"))
    sin, cos = apply("sine", y), apply("cosine", y)
    scaled_cos = 4 * decay * cos
    below = less_one * less_one + scaled_cos * cos
    real, imag = less_one * (less_one + 2) / below, scaled_cos * sin / below
    real, imag = _where(_is_infinite(x), (1, 0), (real, imag))
    return ops.copy_sign(real, x), select(y.eq(0), y, imag)


def tan(x: Value, y: Value) -> Pair:
    imag, real = tanh(y, x)
    return real, imag


def atan2(a: Value, b: Value, c: Value, d: Value) -> Pair:
    """-i log((w + iz) / sqrt(w² + z²)), for z = a + ib and w = c + id."""
    (p, q), (r, s) = multiply(a, b, a, b), multiply(c, d, c, d)
    u, v = sqrt(p + r, q + s)
    x, y = log(*divide(c - b, d + a, u, ops.copy_sign(v, q + s)))
    return y, -x


def less(a: Value, b: Value, c: Value, d: Value) -> Value:
    return (a < c) | (a.eq(c) & (b < d))


def at_most(a: Value, b: Value, c: Value, d: Value) -> Value:
    return (a < c) | (a.eq(c) & (b <= d))


FUNCTIONS: dict[str, Callable[..., Value | Pair]] = {
    "real": lambda x, y: x,
    "imag": lambda x, y: y,
    "eq": lambda a, b, c, d: a.eq(c) & b.eq(d),
    "ne": lambda a, b, c, d: a.ne(c) | b.ne(d),
    "lt": less,
    "le": at_most,
    "maximum": lambda a, b, c, d: _where(less(c, d, a, b), (a, b), (c, d)),
    "minimum": lambda a, b, c, d: _where(less(a, b, c, d), (a, b), (c, d)),
    "abs": magnitude,
    "sign": sign,
    "multiply": multiply,
    "divide": divide,
    "exponential": exponential,
    "exponential_minus_one": exponential_minus_one,
    "log": log,
    "log_plus_one": log_plus_one,
    "sqrt": sqrt,
    "rsqrt": rsqrt,
    "power": power,
    "sine": sine,
    "cosine": cosine,
    "tan": tan,
    "tanh": tanh,
    "atan2": atan2,
}
