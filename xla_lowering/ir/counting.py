"""Simplifies arithmetic on positions, whose range is known when the program is compiled.

JAX counts the elements of a random array in 64 bits, and a gather clamps even an iota or the result
of an argsort.
"""

from __future__ import annotations

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL, DType
from xla_lowering.ir.value import Value, make, simplifies

_MOVING = "view", "convert", "after", "gather", "take"  # These keep their first operand's range.


def _number_and_other(node: Value) -> tuple[int, Value]:
    """Returns the operand that is a known number, or else -1, and the other one."""
    number, other = sorted(node.operands, key=lambda x: ops.scalar_of(x) is None)
    return -1 if (known := ops.scalar_of(number)) is None else int(known), other


def _greatest_result(node: Value, index: int, depth: int) -> int | None:
    if node.op in ("sort", "top_k") and index == 1:
        return node.operands[0].shape[-1] - 1
    return greatest(node.operands[1 + index], depth) if node.op == "sort_by" else None


def greatest(x: Value, depth: int = 10) -> int | None:
    """The most that `x` can be, if positions and clamps make it, and it is never negative."""
    if not x.dtype.is_integer or x.dtype.acl is None or not depth:
        return None
    if x.op == "iota":
        return x.size - 1
    if x.op == "constant":
        return None if x.shape or ops.scalar_of(x) < 0 else int(ops.scalar_of(x))
    if x.op == "minimum":  # A clamp.
        high, raised = _number_and_other(x)
        low = _number_and_other(raised.base)[0] if raised.base.op == "maximum" else -1
        return high if min(low, high) >= 0 else None
    if x.op == "convert" and x.operands[0].dtype is BOOL:
        return 1
    if x.op == "result":
        return _greatest_result(x.operands[0], x.attrs["index"], depth - 1)
    if x.op not in (*_MOVING, "add", "multiply", "divide", "remainder", "scan"):
        return None
    if (bound := greatest(x.operands[0], depth - 1)) is None:
        return None
    if x.op in ("add", "multiply"):
        if (other := greatest(x.operands[1], depth - 1)) is None:
            return None
        bound = bound + other if x.op == "add" else max(bound * other, bound, other)
    elif x.op == "scan":
        if x.attrs["kind"] != "add":
            return None
        bound *= x.shape[x.attrs["axis"]]
    elif x.op in ("divide", "remainder"):
        if (divisor := int(ops.scalar_of(x.operands[1]) or 0)) < 1:
            return None
        bound = bound // divisor if x.op == "divide" else min(bound, divisor - 1)
    return bound if bound <= x.dtype.highest else None


def _counted_in(dtype: DType, x: Value) -> Value:
    if x.dtype is BOOL:
        return x.astype(dtype)
    if x.op == "view":
        return views.strided(_counted_in(dtype, x.base), *x.layout)
    if x.op in ("add", "multiply"):
        return make(x.op, [_counted_in(dtype, each) for each in x.operands], dtype, x.shape)
    return _counted_in(dtype, x.operands[0]) if x.op == "convert" else x.astype(dtype)


@simplifies("convert", priority=1)
def count_in_32_bits(out: Value, x: Value) -> Value | None:
    if (x.dtype.bits, out.dtype.bits) != (64, 32) or not out.dtype.is_integer:
        return None
    is_leaf = x.op not in ("view", "convert", "add", "multiply")
    return None if is_leaf or greatest(out) is None else _counted_in(out.dtype, x)


@simplifies("shift_right_logical", priority=1)
def shift_everything_out(out: Value, x: Value, count: Value) -> Value | None:
    if (bound := greatest(x)) is None or (known := ops.scalar_of(count)) is None:
        return None
    return ops.full(out.shape, 0, out.dtype) if known >= bound.bit_length() else None


def _is_at_most(a: Value, b: Value) -> bool:
    """Whether a <= b is sure, because one is a constant beyond the other's range."""
    if not a.dtype.is_integer:
        return False
    if (low := ops.scalar_of(a)) is not None:
        return low <= 0 and greatest(b) is not None
    high, bound = ops.scalar_of(b), greatest(a)
    return high is not None and bound is not None and bound <= int(high)


@simplifies("maximum", "minimum", priority=1)
def needless_clamp(out: Value, a: Value, b: Value) -> Value | None:
    for low, high in ((a, b), (b, a)):
        if _is_at_most(low, high):
            return high if out.op == "maximum" else low
    return None


@simplifies("sign", priority=1)
def sign_of_a_count(out: Value, x: Value) -> Value | None:
    return None if greatest(x) is None else ops.minimum(x, 1)


def _compared(test: Value, op: str, number: int) -> Value | None:
    """Returns the x for which `test` is `op(x, n) != number`, as a vector."""
    if test.base.op != "ne" or ops.scalar_of(test.base.operands[1]) != number:
        return None
    side = views.operands_of(test)[0]
    return views.operands_of(side)[0].reshape(-1) if side.base.op == op else None


@simplifies("and", priority=1)
def never_rounds_down(out: Value, a: Value, b: Value) -> Value | None:
    """`x // n` lowers the quotient where the sign of x is not 1, and there is a remainder."""
    x, y = _compared(a, "minimum", 1), _compared(b, "remainder", 0)
    if x is None or y is None or (x.base, x.layout) != (y.base, y.layout):
        return None
    is_sign = ops.scalar_of(a.base.operands[0].base.operands[1]) == 1
    is_count = greatest(b.base.operands[0]) is not None
    return ops.full(out.shape, False, BOOL) if is_sign and is_count else None


@simplifies("lt", "le", priority=1)
def known_order(out: Value, a: Value, b: Value) -> Value | None:
    holds = out.op == "le"
    return ops.full(out.shape, holds, BOOL) if _is_at_most(*(a, b)[:: 1 if holds else -1]) else None
