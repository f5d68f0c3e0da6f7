"""The composites that a fused kernel may hold, in the ops that it is made of."""

from __future__ import annotations

import math

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.spec.composites import Gate
from xla_lowering.ir.spec.definition import Axes
from xla_lowering.ir.value import Value

_LINEAR, _CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


def widened(x: Value) -> Value:
    return x.astype(dtypes.F32) if x.dtype in dtypes.HALVES else x


def along_rows(x: Value, kind: str, axes: Axes) -> Value:
    """Each row's total, for each of its elements."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return views.broadcast_in_dim(ops.reduce(x, kind, axes), x.shape, kept)


@decomposes("logistic")
def logistic(out: Value, x: Value) -> Value:
    return (1 / (1 + ops.apply("exponential", -widened(x)))).astype(x.dtype)


def _gate(gate: Gate, x: Value) -> tuple[Value, Value]:
    """Its value and its slope."""
    if gate == "silu":
        value = ops.apply("logistic", x)
        return value, value * (1 - value)
    if gate == "gelu":
        bell = ops.apply("exponential", x * x * -0.5) * (2 * math.pi) ** -0.5
        return (1 + ops.apply("erf", x * math.sqrt(0.5))) * 0.5, bell
    tanh = ops.apply("tanh", x * (x * x * _CUBIC + _LINEAR))
    return (1 + tanh) * 0.5, (1 - tanh * tanh) * (x * x * (1.5 * _CUBIC) + 0.5 * _LINEAR)


@decomposes("gated")
def gated(out: Value, x: Value, *, gate: Gate) -> Value:
    return (widened(x) * _gate(gate, widened(x))[0]).astype(x.dtype)


@decomposes("gated_gradient")
def gated_gradient(out: Value, cotangent: Value, x: Value, *, gate: Gate) -> Value:
    value, slope = _gate(gate, widened(x))
    return (widened(cotangent) * (value + widened(x) * slope)).astype(x.dtype)


@decomposes("softmax", "log_softmax")
def softmax(out: Value, x: Value, *, axes: Axes) -> Value:
    shifted = widened(x) - widened(along_rows(x, "maximum", axes))
    powers = ops.apply("exponential", shifted)
    total = along_rows(powers, "add", axes)
    return (powers / total if out.op == "softmax" else shifted - ops.apply("log", total)).astype(
        x.dtype
    )


@decomposes("softmax_gradient", "log_softmax_gradient")
def softmax_gradient(out: Value, cotangent: Value, result: Value, *, axes: Axes) -> Value:
    g, y = widened(cotangent), widened(result)
    if out.op == "softmax_gradient":
        return (y * (g - along_rows(g * y, "add", axes))).astype(out.dtype)
    return (g - ops.apply("exponential", y) * along_rows(g, "add", axes)).astype(out.dtype)
