"""Arithmetic that takes fewer launches than it has ops: nan_to_num, clamps, linspace and more."""

from __future__ import annotations

import math
from collections.abc import Iterator

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, FLOATS, I32, I64, U32
from xla_lowering.ir.graph import same
from xla_lowering.ir.matching import Match, Users, either_way, other_than
from xla_lowering.ir.value import Value
from xla_lowering.program import Real
from xla_lowering.select.library import as_signed, call_elementwise, scalar
from xla_lowering.select.tables import idioms, pairs

_LONG = 1 << 18
_ACCUMULATORS = {"multiply": "aclnnAddcmul", "divide": "aclnnAddcdiv"}


@idioms("select", makes="aclnnNanToNum")
def nan_to_num(out: Value, users: Users) -> Iterator[Match]:
    x, steps = out, []
    for special in (-math.inf, math.inf, math.nan):
        if x.op != "select" or x.dtype not in FLOATS:
            return
        test, replacement, x = x.operands
        if special == special:
            tested = other_than(test, "eq", special)
        else:
            tested = x if test.op == "ne" and test.operands == (x, x) else None
        if (number := ops.scalar_of(replacement)) is None:
            return
        steps.append((special, float(number), tested, x))
    replacements: list[float] = []
    for special, number, tested, so_far in reversed(steps):
        if tested is so_far:  # It then replaces the earlier replacements too.
            replacements = [number if each == special else each for each in replacements]
        elif tested is not x:
            return
        replacements.append(number)
    numbers = list(map(Real.of, replacements))
    yield Match(out, [x], lambda x: call_elementwise("aclnnNanToNum", x.dtype, x, *numbers))


def _scaled(term: Value, users: Users) -> tuple[float, Value]:
    """`term` as a constant times a product or a quotient, if nothing else needs that."""
    for factor, inner in either_way(term) if term.op == "multiply" else ():
        number = ops.scalar_of(factor)
        if number is not None and inner.op in _ACCUMULATORS and users.only(inner) is term:
            return float(number), inner
    return 1, term


@pairs("add", "subtract", makes="aclnnAddcmul aclnnAddcdiv")
def accumulate(out: Value, users: Users) -> Iterator[Match]:
    if out.dtype not in FLOATS:
        return
    for total, term in either_way(out) if out.op == "add" else [out.operands]:
        if term.op in _ACCUMULATORS and users.only(term) is out:
            factor, term = _scaled(term, users)
            operator = _ACCUMULATORS[term.op]
            value = scalar(factor if out.op == "add" else -factor, out.dtype)
            yield Match(
                out,
                [total, *term.operands],
                lambda *xs: call_elementwise(operator, out.dtype, *xs, value),  # noqa: B023
            )
            return


@pairs("or", makes="aclnnAddcmul")
def rotate(out: Value, users: Users) -> Iterator[Match]:
    """Threefry's commonest step. The two halves share no bit, so they can be added."""
    for high, low in either_way(out) if out.dtype in (I32, U32) else ():
        if (high.op, low.op) != ("shift_left", "shift_right_logical"):
            continue
        up, down = (ops.scalar_of(half.operands[1]) for half in (high, low))
        if up is None or down is None or not 0 < up < 32 or int(up) + int(down) != 32:
            continue

        def build(low: Value, x: Value, count: int = int(up)) -> Value:
            tensors = as_signed(low), as_signed(x), ops.full(x.shape, 1 << count, I32)
            total = call_elementwise("aclnnAddcmul", I32, *tensors, scalar(1, I32))
            return total.bitcast(out.dtype)

        yield Match(out, [low, high.operands[0]], build)


def _is_uniform(x: Value) -> bool:
    return x.op == "view" and not any(x.layout.strides)


@pairs("add", makes="aclnnAdd")
def add_scalars_first(out: Value, users: Users) -> Iterator[Match]:
    """Threefry adds a key and then a counter. Integer sums are exact in any order."""
    for inner, last in either_way(out) if out.dtype.is_integer else ():
        if inner.op == "add" and users.only(inner) is out and _is_uniform(last):
            for x, first in either_way(inner):
                if _is_uniform(first):
                    yield Match(out, [x, first, last], lambda x, a, b: x + (a + b))


@pairs("minimum", makes="aclnnClamp aclnnRemainderTensorTensor")
def clamp_index(out: Value, users: Users) -> Iterator[Match]:
    """Every index is clamped, and most are first counted from the end if they are negative."""
    raised, high = out.operands[0], ops.scalar_of(out.operands[1])
    if out.dtype not in (I32, I64) or high is None or raised.op != "maximum":
        return
    if (low := ops.scalar_of(raised.operands[1])) is None:
        return

    def clamped(x: Value, low: int) -> Value:
        bounds = scalar(low, x.dtype), scalar(high, x.dtype)
        return call_elementwise("aclnnClamp", x.dtype, x, *bounds, broadcasts=False)

    def wrapped(i: Value) -> Value:
        tensors = clamped(i, -length), ops.full(i.shape, length, I32)
        return call_elementwise("aclnnRemainderTensorTensor", I32, *tensors, broadcasts=False)

    x, length = raised.operands[0], int(high) + 1
    if x.base.op == "select" and out.dtype is I32 and low == 0 < length <= 1 << 24:
        own = x.base.operands[2]
        if same(x.base, ops.select(own < 0, own + length, own)):
            yield Match(out, views.operands_of(x)[2:], wrapped)
    yield Match(out, [x], lambda x: clamped(x, low))


@idioms("concatenate")
def linspace(out: Value, users: Users) -> Iterator[Match]:
    """A long one is the sums of two short ones, so that only the result is written."""
    if out.dtype is not F32 or out.rank != 1 or out.size < _LONG or len(out.operands) != 2:
        return
    steps, last = out.operands
    if last.size != 1:
        return
    width = next(n for n in range(math.isqrt(out.size), 0, -1) if not out.size % n)
    count = ops.iota(steps.shape, 0, F32)
    step = count / steps.size
    # JAX 0.10 divides the count, and 0.12.1 the end.
    rises = last * step, (last.reshape() / steps.size) * count
    # A factor of 1 has been dropped.
    starts = [x for term in steps.operands[:1] for x in term.operands[:1] if _is_uniform(x)]
    found = (
        x
        for x in (*starts, ops.full(steps.shape, 1, F32))
        if any(same(steps, x * (1 - step) + rise) for rise in rises)
    )
    if width < 16 or (start := next(found, None)) is None:
        return

    def build(start: Value, stop: Value) -> Value:
        coarse = (ops.iota([out.size // width, 1], 0) * width).astype(F32) / steps.size
        fine = ops.iota([width], 0, F32) / steps.size
        # With an end that is not finite, all that lies between the two is their sum.
        is_finite = ops.apply("is_finite", start * 0 + stop * 0)
        rows = ops.select(is_finite, start * (1 - coarse) + stop * coarse, start + stop)
        line = (rows + ops.select(is_finite, stop * fine - start * fine, 0)).reshape(-1)
        ends = ops.concatenate([start + stop * 0, stop], 0)
        return ops.put(line, ops.constant([0, out.size - 1], I32), ends, 0)

    yield Match(out, [start[:1], last], build)
