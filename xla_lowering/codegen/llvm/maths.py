"""The functions of float32 as vector code, each within a few units in the last place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from xla_lowering.codegen.llvm.builder import (
    Operand,
    Reg,
    aligned,
    call,
    horizontal,
    select,
    type_name,
)
from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import F32, F64, I32

_LN2 = Fraction("0.693147180559945309417232121458176568")
_HALF_PI = Fraction("1.570796326794896619231321691639751442")


def by_libm(name: str, *operands: Reg) -> Reg:
    """The C library's function, one lane at a time."""
    xs = aligned(*operands)
    b, dtype, lanes = xs[0].builder, xs[0].dtype, xs[0].lanes
    element, function = type_name(dtype), f"@{name}f"
    parameters = ", ".join([element] * len(xs))
    b.declarations[f"declare {element} {function}({parameters}) nounwind"] = None
    if lanes == 1:
        return b.emit(f"call {element} {function}({', '.join(map(str, xs))})", dtype, *xs)

    def one(lane: Reg, carried: Sequence[Reg]) -> list[Reg]:
        y = by_libm(name, *(b.emit(f"extractelement {x}, {lane}", dtype, lane) for x in xs))
        return [b.emit(f"insertelement {carried[0]}, {y}, {lane}", dtype, carried[0], y)]

    return b.loop(0, lanes, 1, one, xs[:1])[0]


def _muladd(a: Operand, b: Operand, c: Operand) -> Reg:
    return call("llvm.fmuladd", a, b, c)


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """The constant term comes first."""
    result = _muladd(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = _muladd(result, x, coefficient)
    return result


@functools.cache
def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """The polynomial that agrees with `function` at Chebyshev's points."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _digits(x: Reg) -> int:
    return np.finfo(x.dtype.numpy).nmant


def _bits(x: Reg) -> Reg:
    return x.bitcast(dtypes.signed(x.dtype.bits))


def _with_sign(magnitude: Reg, sign: Reg) -> Reg:
    return call("llvm.copysign", magnitude, sign)


def _at_most(x: Reg, limit: float) -> Reg:
    return select(x > limit, limit, x)  # NaN stays.


def _in_two(number: Fraction, x: Reg) -> tuple[float, float]:
    """A head so short that its multiples by small integers are exact, and the rest."""
    scale = 1 << (9 if x.dtype is F32 else 31)
    head = Fraction(round(number * scale), scale)
    return float(head), float(number - head)


def _bias(x: Reg) -> int:
    return np.finfo(x.dtype.numpy).maxexp - 1


def _reduce_by(x: Reg, period: Fraction, offset: int) -> tuple[Reg, Reg]:
    """For x = n * period + r with r as small as can be: bits that end in those of n + offset; r."""
    shift = 1.5 * 2.0 ** _digits(x) + offset  # Adding this rounds to an integer.
    shifted = _muladd(x, float(1 / period), shift)
    whole, (head, rest) = shifted - shift, _in_two(period, x)
    return _bits(shifted), _muladd(whole, -rest, _muladd(whole, -head, x))


def _split_exp(x: Reg, offset: int = 0) -> tuple[Reg, Reg]:
    """The floats 2^(n + offset) and r, for which e^x = 2^n * e^r. The first must be normal."""
    n, r = _reduce_by(x, _LN2, _bias(x) + offset)
    return (n << _digits(x)).bitcast(x.dtype), r


def _expm1_tail(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(20))


def _exp_series() -> list[float]:
    """From the square on."""
    return _fit(_expm1_tail, 4, -0.347, 0.347)


def _exp_near_zero(r: Reg) -> Reg:
    return _polynomial(r, [1, 1, *_exp_series()])


def _expm1_near_zero(r: Reg) -> Reg:
    return _muladd(r * r, _polynomial(r, _exp_series()), r)


def exp(x: Reg) -> Reg:
    lowest, highest = -104, 89
    n, r = _reduce_by(select(x < lowest, lowest, _at_most(x, highest)), _LN2, 2 * _bias(x))
    # Scaling in two steps reaches both the subnormals and infinity.
    first = n << _digits(x) - 1 & -1 << _digits(x)
    # Some processors are very slow to underflow, and none is to multiply by zero.
    second = select(x < lowest, 0, (n << _digits(x)) - first)
    return _exp_near_zero(r) * first.bitcast(x.dtype) * second.bitcast(x.dtype)


def expm1(x: Reg) -> Reg:
    half, r = _split_exp(select(x < -40, -40, _at_most(x, 89)), -1)
    return select(abs(x) < 2.0**-60, x, 2 * _muladd(half, _expm1_near_zero(r), half - 0.5))


def tanh(x: Reg) -> Reg:
    scale, r = _split_exp(2 * _at_most(abs(x), 20))
    grown = _muladd(scale, _expm1_near_zero(r), scale - 1)
    return _with_sign(grown / (grown + 2), x)


def _log_of_normal(x: Reg, exponent_bias: Operand = 0) -> Reg:
    root = _bits(x.builder.constant(math.sqrt(0.5), x.dtype))
    n = (_bits(x) - root) >> _digits(x)  # x = m * 2^n, with m near 1.
    f = (_bits(x) - (n << _digits(x))).bitcast(x.dtype) - 1
    s = f / (f + 2)  # log(m) = 2 atanh(s)
    series = [2 / (2 * k + 3) for k in range(4)]
    log_m = _muladd(-s, _muladd(-(s * s), _polynomial(s * s, series), f), f)
    exponent, (head, rest) = n.resize(I32).cast("sitofp", x.dtype) - exponent_bias, _in_two(_LN2, x)
    return _muladd(exponent, head, _muladd(exponent, rest, log_m))


def _log_at_the_edges(x: Reg, otherwise: Reg) -> Reg:
    finite = select(x < math.inf, otherwise, x)
    return select(x.eq(0), -math.inf, select(x < 0, math.nan, finite))


def log(x: Reg) -> Reg:
    subnormal, digits = x < float(np.finfo(x.dtype.numpy).tiny), x.builder.constant(64, x.dtype)
    y = _log_of_normal(select(subnormal, x * 2.0**64, x), select(subnormal, digits, 0))
    return _log_at_the_edges(x, y)


def log1p(x: Reg) -> Reg:
    u = x + 1  # The second term makes up for its rounding.
    return _log_at_the_edges(u, select(u.eq(1), x, _log_of_normal(u) + (x - (u - 1)) / u))


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _log_erfc(beyond: float) -> float:
    return math.log(math.erfc(beyond + 2))


def erf(x: Reg) -> Reg:
    near = x * _polynomial(x * x, _fit(_erf_over_x, 6, 0, 1))
    scale, r = _split_exp(_polynomial(_at_most(abs(x), 4) - 2, _fit(_log_erfc, 9, -1, 2)))
    far = _muladd(-scale, _exp_near_zero(r), 1)
    return select(abs(x) < 1, near, _with_sign(far, x))


def _circular(name: str, x: Reg) -> Reg:
    def by_series() -> Reg:
        n, r = _reduce_by(x.cast("fpext", F64), _HALF_PI, offset=name == "cos")
        n, r = n.resize(I32), r.cast("fptrunc", F32)
        taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(11)]
        sine = _with_sign(_muladd(r * r * r, _polynomial(r * r, taylor[3::2]), r), r)
        cosine, odd = _polynomial(r * r, taylor[::2]), (n & 1).ne(0)
        y = select(odd, cosine, sine)
        y = select((n & 2).ne(0), -y, y)
        return y if name == "cos" else select(x.eq(0), x, y)

    # The series gives the lanes that it can even then, so that none depends on its neighbours.
    y, huge = by_series(), abs(x) > 2.0**20
    return x.builder.branch(
        horizontal("or", huge), lambda: select(huge, by_libm(name, x), y), lambda: y
    )


FUNCTIONS: dict[str, Callable[..., Reg]] = {
    "exponential": exp,
    "exponential_minus_one": expm1,
    "log": log,
    "log_plus_one": log1p,
    "tanh": tanh,
    "erf": erf,
    "sine": functools.partial(_circular, "sin"),
    "cosine": functools.partial(_circular, "cos"),
}
