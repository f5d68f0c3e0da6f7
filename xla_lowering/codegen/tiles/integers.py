"""Integers and masks.

The vector unit adds, multiplies, tests for equality, and shifts all lanes by one count. The
vendor's compiler takes anything else to the scalar unit, or divides by way of float32.
"""

from __future__ import annotations

from xla_lowering.codegen.tiles.rules import RETYPES, cast, selects
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, I32, U32
from xla_lowering.ir.value import COMPARISONS, SHIFTS, Value

# An estimate of a quotient that is scaled by this is never too high, however its parts round.
_JUST_UNDER_ONE = 1 - 2.0**-20


@selects("select", "xor", *COMPARISONS, priority=RETYPES)
def on_masks(out: Value, *operands: Value) -> Value | None:
    *_, a, b = operands
    if a.dtype is not BOOL:
        return None
    if out.op == "select":
        return (operands[0] & a) | (~operands[0] & b)
    differ = (a | b) & ~(a & b)
    return {"eq": ~differ, "ne": differ, "xor": differ, "lt": ~a & b, "le": ~a | b}[out.op]


@selects("lt", "le", "maximum", "minimum", priority=RETYPES)
def unsigned_order(out: Value, a: Value, b: Value) -> Value | None:
    if a.dtype is not U32:
        return None
    top = I32.lowest  # With this bit flipped, they order as signed integers do.
    result = ops.apply(out.op, a.bitcast(I32) + top, b.bitcast(I32) + top)
    return result if out.dtype is BOOL else (result + top).bitcast(U32)


@selects("lt", "le")
def by_the_maximum(out: Value, a: Value, b: Value) -> Value | None:
    if a.dtype is not I32 or not out.shape:
        return None
    return ops.maximum(a, b).ne(a) if out.op == "lt" else ops.minimum(a, b).eq(a)


@selects("xor")
def xor(out: Value, a: Value, b: Value) -> Value | None:
    return (a | b) - (a & b) if out.shape else None


@selects("abs")
def integer_abs(out: Value, x: Value) -> Value | None:
    if x.dtype is F32:
        return None
    return x if x.dtype is U32 else ops.maximum(x, -x)


@selects(*SHIFTS)
def shift(out: Value, x: Value, count: Value) -> Value | None:
    if (known := ops.scalar_of(count)) is None:
        for bit in (1, 2, 4, 8, 16):
            x = ops.select((count & bit).eq(0), x, ops.apply(out.op, x, bit))
        return ops.select((count & -32).eq(0), x, ops.apply(out.op, x, 32))
    n = min(int(known) % (1 << 32), 32)
    if out.op == "shift_left":
        return x * (1 << n) if n < 32 else ops.full(x.shape, 0, x.dtype)
    if out.op == "shift_right_logical":  # The unit's own shift brings in the sign.
        return ops.apply("shift_right_arithmetic", x, n) & (1 << 32 - n) - 1
    return ops.apply(out.op, x, 31) if n == 32 else None


@selects("mulhi")
def mulhi(out: Value, a: Value, b: Value) -> Value:
    """Of unsigned words, from the products of their halves."""
    (a0, a1), (b0, b1) = (_halves(x) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + (a0 * b1 + (middle & 0xFFFF) >> 16)


def _halves(x: Value) -> list[Value]:
    if (known := ops.scalar_of(x)) is None:
        return [x & 0xFFFF, x >> 16]
    return [ops.full(x.shape, half, U32) for half in divmod(int(known), 1 << 16)[::-1]]


def _unsigned_quotient(a: Value, b: Value) -> Value:
    """The first estimate leaves a quotient of 13 bits at most, and the second one of 0 or 1."""
    if (known := ops.scalar_of(b)) and int(known).bit_count() == 1:
        return a >> int(known).bit_length() - 1

    def estimate(x: Value) -> Value:
        return x.astype(F32) * _JUST_UNDER_ONE / b.astype(F32)

    quotient = cast(estimate(a) * 0.5, I32, "trunc").bitcast(U32) * 2
    quotient += cast(estimate(a - quotient * b), I32, "trunc").bitcast(U32)
    return ops.select(a - quotient * b < b, quotient, quotient + 1)


def _quotient(a: Value, b: Value) -> Value:
    if a.dtype is U32:
        return _unsigned_quotient(a, b)
    known = ops.scalar_of(b)
    divisor = abs(b) if known is None else ops.full(b.shape, abs(int(known)), I32)
    size = _unsigned_quotient(abs(a).bitcast(U32), divisor.bitcast(U32)).bitcast(I32)
    sign = ((a >> 31) | 1) * ((b >> 31) | 1 if known is None else -1 if known < 0 else 1)
    return size * sign


@selects("divide", "remainder")
def divide(out: Value, a: Value, b: Value) -> Value | None:
    if out.dtype not in (I32, U32):
        return None
    # As XLA has it, x / 0 is all ones, and the lowest integer over -1 is itself.
    quotient = ops.select(b.eq(0), -1, _quotient(a, ops.select(b.eq(0), 1, b)))
    return quotient if out.op == "divide" else a - quotient * b
