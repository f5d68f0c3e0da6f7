"""Idioms that the card's library does in one launch, found by structure in what is left unfused."""

from __future__ import annotations

import math

from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.graph import Graph, rewrite
from xla_lowering.ir.value import Rules, Value
from xla_lowering.legalise.library import Out, call, call_elementwise
from xla_lowering.program import Real

recognises = Rules()


def recognise(graph: Graph) -> Graph:
    return rewrite(graph, recognises)


def other_than(node: Value, op: str, number: float) -> Value | None:
    """The x for which `node` is `op(x, number)` or `op(number, x)`."""
    if node.op != op:
        return None
    a, b = node.operands
    return a if ops.scalar_of(b) == number else b if ops.scalar_of(a) == number else None


@recognises("divide")
def sigmoid(out: Value, one: Value, denominator: Value) -> Value | None:
    power = other_than(denominator, "add", 1)
    if out.dtype not in FLOATS or ops.scalar_of(one) != 1 or power is None:
        return None
    if power.op != "exponential" or power.operands[0].op != "negate":
        return None
    return call_elementwise("aclnnSigmoid", out.dtype, *power.operands[0].operands)


@recognises("select")
def nan_to_num(out: Value, *_: Value) -> Value | None:
    x, replacements = out, []
    for special in (-math.inf, math.inf, math.nan):
        if x.op != "select":
            return None
        test, replacement, x = x.operands
        if special == special:
            matches = other_than(test, "eq", special) is x
        else:
            matches = test.op == "ne" and test.operands == (x, x)
        if not matches or (number := ops.scalar_of(replacement)) is None:
            return None
        replacements.append(float(number))
    neginf, posinf, nan = replacements
    # The selects apply in turn, so one replacement may be replaced by the next.
    posinf = neginf if posinf == -math.inf else posinf
    nan = {math.inf: posinf, -math.inf: neginf}.get(nan, nan)
    if x.dtype not in FLOATS:
        return None
    return call_elementwise("aclnnNanToNum", x.dtype, x, *map(Real.of, (nan, posinf, neginf)))


def _labels_and_axis(hot: Value) -> tuple[Value, int] | None:
    """The labels of which `hot` is the one-hot encoding, and the axis of the classes."""
    if hot.op != "eq" or not hot.operands[0].dtype.is_integer:
        return None
    for labels, classes in (hot.operands, hot.operands[::-1]):
        counting, (shape, strides, offset) = classes.base, classes.layout
        counting = counting.operands[0] if counting.op == "convert" else counting
        if counting.op != "iota" or offset or sorted(filter(None, strides)) != [1]:
            continue
        axis = strides.index(1)
        fits = shape[axis] <= min(labels.dtype.highest + 1, dtypes.I32.highest)
        if fits and not labels.layout.strides[axis]:
            return views.along(labels, axis, 0), axis
    return None


@recognises("convert", "select")
def one_hot(out: Value, hot: Value, *branches: Value) -> Value | None:
    if out.dtype not in (*FLOATS, dtypes.I32, dtypes.I64) or not (found := _labels_and_axis(hot)):
        return None
    if any(any(x.layout.strides) for x in branches):
        return None
    labels, axis = found
    dtype, depth = dtypes.F32 if out.dtype is dtypes.BF16 else out.dtype, out.shape[axis]
    on, off = [x[(0,) * x.rank] for x in branches] or [ops.constant(n, dtype) for n in (1, 0)]
    labels = labels.astype(dtypes.I64 if labels.dtype.bits == 64 else dtypes.I32)
    labels = ops.select(labels < 0, depth, labels)  # Only a label too large is sure to be all off.
    labels = views.around(labels, axis, axis)[:, 0]
    on, off = (x.astype(dtype).reshape(1) for x in (on, off))
    result = Out(dtype, (labels.shape[0], depth, labels.shape[1]))
    return (
        call("aclnnOneHot", labels, depth, on, off, 1, result).astype(out.dtype).reshape(*out.shape)
    )
