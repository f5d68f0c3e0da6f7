"""Sine, cosine and tangent of large float32 angles, which the card's operators get wrong."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BF16, F32, I32, I64
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value
from xla_lowering.select.library import as_signed, call_elementwise, scalar
from xla_lowering.select.tables import idioms, selects

# The operator, the largest angle that it is accurate for, and its period in multiples of pi.
_OPERATORS = {
    "sine": ("aclnnSin", 1e7, 2),
    "cosine": ("aclnnCos", 1e7, 2),
    "tan": ("aclnnTan", 65504, 1),
}
_PI = 0x3243F6A8885A308D313198A2E03707344A4093822299F31D0082EFA98  # Times 2**224.
_FRACTION_BITS = 23
_ANY = -math.inf, math.inf
# Each has its extremes at the corners, if a divisor or a base is positive.
_MONOTONE: dict[str, Callable[..., float]] = {"view": np.positive, "convert": np.positive}
_MONOTONE |= {op: getattr(np, op) for op in ("add", "subtract", "multiply", "divide", "power")}
_MONOTONE |= {"negate": np.negative, "exponential": np.exp}


@functools.cache
def _periods_per_unit(period: int) -> list[int]:
    """By exponent field, the periods in the mantissa's last bit, less whole ones, times 2**64."""
    fractions = [(1 << field - 150 + 64 + 224) // (period * _PI) for field in range(256)]
    return [(fraction + (1 << 63)) % (1 << 64) - (1 << 63) for fraction in fractions]


def _phase(x: Value, period: int) -> Value:
    """Payne and Hanek's reduction: an int64 product drops the whole periods as it overflows."""
    size, implicit = abs(x), ops.full(x.shape, 1 << _FRACTION_BITS, I32)
    # A float32 holds this, so the division is exact.
    exponent = as_signed(size) & -(1 << _FRACTION_BITS)
    field = call_elementwise("aclnnFloorDivide", I32, exponent, implicit)
    mantissa = (as_signed(size) & (1 << _FRACTION_BITS) - 1) + implicit
    return mantissa.astype(I64) * ops.take(ops.constant(_periods_per_unit(period), I64), field, 0)


def _angle(x: Value, phase: Value, period: float) -> Value:
    # x / |x| is the sign, and NaN for an infinity.
    tensors = ops.full(x.shape, 0, F32), phase.astype(F32), x / abs(x)
    return call_elementwise("aclnnAddcmul", F32, *tensors, scalar(period * math.pi / 2**64, F32))


def _interval(x: Value, depth: int = 12) -> tuple[float, float]:
    """Bounds on the elements of `x`, which may be infinite, and hold but for rounding and NaN."""
    if x.op == "constant" and x.dtype.kind in "fiu":
        array = ops.array_of(x).astype(float)
        return (array.min(), array.max()) if np.isfinite(array).all() else _ANY
    if x.op in ("iota", "tanh", "sine", "cosine"):
        return (0, x.size) if x.op == "iota" else (-1, 1)
    if x.op not in _MONOTONE or not depth or x.dtype.kind not in "fi":
        return _ANY
    bounds = [_interval(each, depth - 1) for each in x.operands]
    if _ANY in bounds or (x.op in ("divide", "power") and bounds[x.op == "divide"][0] <= 0):
        return _ANY
    with np.errstate(all="ignore"):
        corners = [_MONOTONE[x.op](*map(np.float64, each)) for each in itertools.product(*bounds)]
    limit = 6e4 if x.dtype.bits < 32 else 1e9
    fits = np.abs(corners).max() < (limit if x.dtype.is_float else min(limit, x.dtype.highest))
    truncates = x.dtype.is_integer and (x.op == "divide" or x.operands[0].dtype.is_float)
    return (min(corners), max(corners)) if fits and not truncates else _ANY


@idioms(*_OPERATORS)
def of_a_small_angle(out: Value, users: Users) -> Iterator[Match]:
    """Tables of positions need no reduction."""
    operator, limit, _ = _OPERATORS[out.op]
    if out.dtype is F32 and max(map(abs, _interval(out.operands[0]))) < limit / 2:
        yield Match(out, out.operands, lambda x: call_elementwise(operator, F32, x))


@selects(*_OPERATORS, priority=-1)
def periodic(out: Value, x: Value) -> Value | None:
    if x.dtype is BF16:
        return ops.apply(out.op, x.astype(F32)).astype(BF16)
    if x.dtype is not F32:
        return None
    operator, limit, period = _OPERATORS[out.op]
    large, phase = abs(x) > limit, _phase(x, period)
    if out.op != "tan":
        return call_elementwise(operator, F32, ops.select(large, _angle(x, phase, period), x))
    # Near a pole, only the distance from that pole keeps its digits in a float32.
    y = call_elementwise(operator, F32, ops.select(large, _angle(x, phase + phase, period / 2), x))
    return ops.select(large & (abs(phase.astype(F32)) > 2.0**62), -1 / y, y)
