"""What each composite is, for where the library's operator cannot be used."""

from __future__ import annotations

import math

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.spec.composites import Gate
from xla_lowering.ir.spec.definition import Axes, Outputs
from xla_lowering.ir.value import Value, bundle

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


def _mean(rows: Value) -> Value:
    return ops.reduce(rows, "add", [1])[:, None] / rows.shape[1]


@decomposes("norm")
def norm(
    out: Value, x: Value, *affine: Value, outputs: Outputs, centred: bool, epsilon: float
) -> Value:
    means = [_mean(widened(x))] * centred
    y = widened(x) - means[0] if centred else widened(x)
    y *= (rstd := ops.apply("rsqrt", _mean(y * y) + epsilon))
    for op, vector in zip(("multiply", "add"), affine):
        y = ops.apply(op, y, widened(vector))
    return bundle([y.astype(x.dtype), *means, rstd])


@decomposes("norm_gradient")
def norm_gradient(
    out: Value, cotangent: Value, x: Value, *rest: Value, outputs: Outputs, centred: bool
) -> Value:
    (rstd, *weight), g = rest[centred:], widened(cotangent)
    unit = (widened(x) - rest[0] if centred else widened(x)) * rstd
    scaled = g * widened(weight[0]) if weight else g
    dx = scaled - unit * _mean(scaled * unit)
    dx = (dx - _mean(scaled) if centred else dx) * rstd
    results = dx, ops.reduce(g * unit, "add", [0]), ops.reduce(g, "add", [0])
    return bundle([each.astype(of.dtype) for each, of in zip(results, outputs)])
