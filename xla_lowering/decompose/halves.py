"""Rotary embeddings and SwiGLU."""

from __future__ import annotations

from xla_lowering.decompose.composites import widened
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops, views
from xla_lowering.ir.value import Value, make


@decomposes("rotary")
def rotary(out: Value, *operands: Value, in_pairs: bool, backwards: bool) -> Value:
    (a, b), cos, sin = (views.halves(widened(x), in_pairs) for x in operands)
    if backwards:
        halves = a * cos[0] + b * sin[1], b * cos[1] - a * sin[0]
    else:
        halves = a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]
    join = ops.stack if in_pairs else ops.concatenate
    return join([x.astype(out.dtype) for x in halves], -1).reshape(*out.shape)


@decomposes("swiglu")
def swiglu(out: Value, x: Value) -> Value:
    gate, up = views.halves(x)
    return make("gated", [gate], *gate.type, gate="silu") * up


@decomposes("swiglu_gradient")
def swiglu_gradient(out: Value, dy: Value, x: Value) -> Value:
    gate, up = views.halves(x)
    by_gate = make("gated_gradient", [dy * up, gate], *gate.type, gate="silu")
    return ops.concatenate([by_gate, dy * make("gated", [gate], *gate.type, gate="silu")], -1)
