"""Rewrites a group in the instructions that the card's vector unit has.

It computes in float32, int32 and masks. Every other type is converted on the way in and out.
"""

from __future__ import annotations

import math
from typing import Any

from xla_lowering.codegen.hfusion.angles import near_zero
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, HALVES, I32, U32
from xla_lowering.ir.value import COMPARISONS, ELEMENTWISE, SHIFTS, Rules, Value, make

selects = Rules()


@selects(*ELEMENTWISE - {"convert", "bitcast"}, "reduce")
def halves_in_float32(out: Value, *operands: Value, **attrs: Any) -> Value | None:
    if operands[-1].dtype not in HALVES:
        return None
    wide = [x.astype(F32) if x.dtype in HALVES else x for x in operands]
    result = make(out.op, wide, F32 if out.dtype in HALVES else out.dtype, out.shape, **attrs)
    return result.astype(out.dtype)


@selects("convert")
def convert(out: Value, x: Value) -> Value | None:
    old, new = x.dtype, out.dtype
    if F32 not in (old, new) and (old in HALVES or new in HALVES):
        return x.astype(F32).astype(new)
    if new is BOOL:
        return (x if old.bits == 32 else x.astype(F32)).ne(0)
    if old is BOOL:
        return ops.select(x, ops.constant(1, new), 0)
    if U32 in (old, new):
        return x.bitcast(new)
    if (old, new) != (F32, I32):
        return None
    in_range = make("truncate", [ops.maximum(x, float(I32.lowest))], I32, x.shape)
    return ops.select(x < -float(I32.lowest), in_range, ops.select(x.eq(x), _full(I32.highest), 0))


def _full(number: int) -> Value:
    return ops.constant(number, I32)


@selects("select", *COMPARISONS)
def on_masks(out: Value, *operands: Value) -> Value | None:
    *_, a, b = operands
    if a.dtype is not BOOL:
        return None
    if out.op == "select":
        return (operands[0] & a) | (~operands[0] & b)
    return {"eq": ~(a ^ b), "ne": a ^ b, "lt": ~a & b, "le": ~a | b}[out.op]


@selects("reduce")
def reduce_masks(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.dtype is not BOOL:
        return None
    return ops.reduce(x.astype(F32), "minimum" if kind == "and" else "maximum", axes) > 0


def position_of(best: Value, x: Value, positions: Value) -> Value:
    """In each row of `x`, the least of the positions that hold its `best` or a NaN."""
    found = x.eq(best[:, None]) | x.ne(x)
    return ops.reduce(ops.select(found, positions, math.inf), "minimum", [1])


@selects("arg_reduce")
def arg_reduce(out: Value, x: Value, *, kind: str, axes: tuple[int]) -> Value:
    # The vendor's own needs a whole row on the chip, and a routine that its library lacks.
    x = x.astype(F32).reshape(out.size, -1)
    first = position_of(ops.reduce(x, kind, [1]), x, ops.iota(x.shape, 1, F32))
    return make("truncate", [first], I32, first.shape).reshape(*out.shape)


@selects("lt", "le", "maximum", "minimum")
def unsigned_order(out: Value, a: Value, b: Value) -> Value | None:
    if a.dtype is not U32:
        return None
    top = I32.lowest  # With this bit flipped, they order as signed integers do.
    result = ops.apply(out.op, a.bitcast(I32) ^ top, b.bitcast(I32) ^ top)
    return result if out.dtype is BOOL else (result ^ top).bitcast(U32)


@selects(*SHIFTS)
def shift(out: Value, x: Value, count: Value) -> Value:
    n = min(int(ops.scalar_of(count)) % (1 << 32), 32)
    if out.op == "shift_left":
        return x * (1 << n)
    shifted = make("shift_right", [x], x.dtype, x.shape, count=min(n, 31))
    return shifted & (1 << 32 - n) - 1 if out.op == "shift_right_logical" else shifted


@selects("negate")
def negate(out: Value, x: Value) -> Value:
    return x * -1


@selects("abs")
def integer_abs(out: Value, x: Value) -> Value | None:
    return None if x.dtype is F32 else ops.maximum(x, -x) if x.dtype is I32 else x


@selects("is_finite")
def is_finite(out: Value, x: Value) -> Value:
    return abs(x) < math.inf


@selects("floor", "ceil", "round_nearest_even")
def whole_number(out: Value, x: Value) -> Value:
    rounded = make("rounded", [x], F32, x.shape, mode=out.op.replace("round_nearest_even", "rint"))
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
