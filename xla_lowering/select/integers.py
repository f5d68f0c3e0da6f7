"""Integer ops that the card lacks, or defines otherwise."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value
from xla_lowering.select.library import Out, as_signed, as_unsigned, call, call_elementwise
from xla_lowering.select.tables import selects
from xla_lowering.target import Target
from xla_lowering.target.descriptor import INTEGERS, WIDE_UNSIGNED

_ALL = (*INTEGERS, *WIDE_UNSIGNED)


@selects("add", "subtract", "multiply", "not", "and", "or", "xor", "eq", "ne", priority=-1)
def blind_to_sign(out: Value, *operands: Value) -> Value | None:
    if operands[0].dtype not in WIDE_UNSIGNED:
        return None
    return ops.apply(out.op, *map(as_signed, operands)).bitcast(out.dtype)


@selects("negate", "abs", priority=-1)
def unary(out: Value, x: Value) -> Value | None:
    if x.dtype not in _ALL:
        return None
    return 0 - x if out.op == "negate" else x


@selects("maximum", "minimum", priority=-1)
def unsigned_extremum(out: Value, a: Value, b: Value) -> Value | None:
    if out.dtype not in WIDE_UNSIGNED:
        return None
    return ops.select(a > b if out.op == "maximum" else a < b, a, b)


def _quotient(a: Value, b: Value) -> Value:
    """Rounds towards zero. The division is one that neither overflows nor is by zero."""
    if a.dtype is dtypes.U64:
        # Half of `a` is a positive int64, and its quotient falls short by one at most.
        huge = as_signed(b) < 0
        half = _floor_divide(as_signed(a >> 1), ops.select(huge, 1, as_signed(b)))
        short = ops.select(huge, 0, as_unsigned(half) * 2)
        return ops.select(a - short * b >= b, short + 1, short)
    if a.dtype in WIDE_UNSIGNED:
        wider = dtypes.signed(2 * a.dtype.bits)
        return _floor_divide(a.astype(wider), b.astype(wider)).astype(a.dtype)
    floor = _floor_divide(a, b)
    if a.dtype.kind == "u":
        return floor
    return ops.select((floor < 0) & (floor * b).ne(a), floor + 1, floor)


def _floor_divide(a: Value, b: Value) -> Value:
    # The card's truncating division goes through float32, and for int32 this one may too.
    if a.dtype is dtypes.I32:
        return _floor_divide(a.astype(dtypes.I64), b.astype(dtypes.I64)).astype(a.dtype)
    return call_elementwise("aclnnFloorDivide", a.dtype, a, b)


@selects("divide", "remainder", priority=-1)
def divide(out: Value, a: Value, b: Value) -> Value | None:
    if out.dtype not in _ALL:
        return None
    # As XLA has it, x / 0 is all ones, and the lowest integer over -1 is itself.
    by_zero = b.eq(0)
    awkward = by_zero | (b.eq(-1) & a.eq(a.dtype.lowest)) if a.dtype.kind == "i" else by_zero
    quotient = ops.select(by_zero, -1, _quotient(a, ops.select(awkward, 1, b)))
    return quotient if out.op == "divide" else a - quotient * b


def _power_of_two(count: Value) -> Value:
    """1 << count, with no shift. The count is unsigned."""
    width = count.dtype.bits
    powers = ops.constant([1 << n for n in range(width)] + [0], count.dtype)
    return ops.take(powers, ops.minimum(count, width).astype(dtypes.I32), 0)


def _shift_in_words(op: str, x: Value, count: Value) -> Iterator[Value]:
    """Few operators take narrow integers on the fast cores."""
    if x.dtype.bits < 32:
        narrow = as_signed(x) if op == "shift_right_arithmetic" else as_unsigned(x)
        words = ops.apply(op, narrow.astype(dtypes.I32), as_unsigned(count).astype(dtypes.I32))
        yield words.astype(narrow.dtype).bitcast(x.dtype)


@selects.asking("shift_left")
def shift_left(target: Target, out: Value, x: Value, count: Value) -> Iterator[Value]:
    """The library's shifts run on the slow AI CPU, so each competes with arithmetic."""
    if x.dtype not in _ALL:
        return
    count, width = as_unsigned(count), x.dtype.bits
    if (known := ops.scalar_of(count)) is not None:
        yield x * (1 << min(int(known), width))
        return
    yield x * _power_of_two(count).bitcast(x.dtype)
    yield from _shift_in_words(out.op, x, count)
    if target.has("aclnnLeftShift"):
        shifted = call_elementwise("aclnnLeftShift", count.dtype, as_unsigned(x), count)
        yield ops.select(count < width, shifted.bitcast(x.dtype), 0)


def _right_shift(x: Value, count: Value) -> Value:
    if x.size != 1:
        return call_elementwise("aclnnRightShift", x.dtype, x, count)
    # A count of rank 0 crashes the AI CPU.
    shifted = call("aclnnRightShift", x.reshape(1), count.reshape(1), Out(x.dtype, (1,)))
    return shifted.reshape(*x.shape)


@selects("shift_right_logical", "shift_right_arithmetic")
def shift_by_division(out: Value, x: Value, count: Value) -> Value | None:
    """A quotient that is whole and has at most 24 bits is exact, even by way of float32."""
    known = ops.scalar_of(count)
    if x.dtype.bits != 32 or known is None or not 0 < (k := int(known)) < 31:
        return None

    def part(mask: int) -> Value:
        divisor = ops.full(x.shape, 1 << k, dtypes.I32)
        return call_elementwise("aclnnFloorDivide", dtypes.I32, as_signed(x) & mask, divisor)

    shifted = part(-1 << k) if k >= 8 else part(-1 << 16) + part((1 << 16) - (1 << k))
    is_logical = out.op == "shift_right_logical"
    return (shifted & (1 << 32 - k) - 1 if is_logical else shifted).bitcast(x.dtype)


@selects("shift_right_logical", "shift_right_arithmetic")
def sign_alone(out: Value, x: Value, count: Value) -> Value | None:
    if x.dtype.bits != 32 or ops.scalar_of(count) != 31:
        return None
    ones = ops.full(x.shape, 1 if out.op == "shift_right_logical" else -1, dtypes.I32)
    return ops.select(as_signed(x) < 0, ones, 0).bitcast(x.dtype)


def _shift_in_signs(x: Value, count: Value) -> Value:
    """An arithmetic shift, as a division. The count is unsigned."""
    most = x.dtype.bits - 2  # The largest signed power of two leaves the sign and one bit more.
    quotient = _floor_divide(as_signed(x), as_signed(_power_of_two(ops.minimum(count, most))))
    shifted = ops.select(count > most, -(quotient < 0).astype(quotient.dtype), quotient)
    return shifted.bitcast(x.dtype)


@selects.asking("shift_right_logical")
def shift_right_logical(target: Target, out: Value, x: Value, count: Value) -> Iterator[Value]:
    if x.dtype not in _ALL:
        return
    yield from _shift_in_words(out.op, x, count)
    unsigned, count, width = as_unsigned(x), as_unsigned(count), x.dtype.bits
    ways = [_shift_in_signs(unsigned, count) & _power_of_two(width - count) - 1]
    if target.has("aclnnRightShift"):
        ways.append(_right_shift(unsigned, count))
    for shifted in ways:  # Both clamp the count, where StableHLO shifts every bit out.
        yield ops.select(count < width, shifted.bitcast(x.dtype), 0)


@selects.asking("shift_right_arithmetic")
def shift_right_arithmetic(target: Target, out: Value, x: Value, count: Value) -> Iterator[Value]:
    if x.dtype not in _ALL:
        return
    yield _shift_in_signs(x, as_unsigned(count))
    yield from _shift_in_words(out.op, x, count)
    if target.has("aclnnRightShift"):
        # The card takes a negative count for 0, and StableHLO for a large one.
        count = as_signed(count)
        count = ops.select(count < 0, x.dtype.bits - 1, count)
        yield _right_shift(as_signed(x), count).bitcast(x.dtype)
