"""Elementwise ops. Most are ops of the graph as they stand."""

from __future__ import annotations

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import composites, imports
from xla_lowering.ir import ops, views
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec.imported import UNARY
from xla_lowering.ir.value import ELEMENTWISE, Value, make


@imports(*ELEMENTWISE, *UNARY, "sign", "logistic")
def same_op(op: Op, *operands: Value) -> Value:
    return op.make(op.name, operands)


@imports("select")
def select(op: Op, pred: Value, on_true: Value, on_false: Value) -> Value:
    return ops.select(pred, on_true, on_false)


@imports("convert")
def convert(op: Op, x: Value) -> Value:
    return x.astype(op.type.dtype)


@imports("clamp")
def clamp(op: Op, low: Value, x: Value, high: Value) -> Value:
    return ops.clamp(x, low, high)


@imports("compare")
def compare(op: Op, a: Value, b: Value) -> Value:
    if a.dtype.is_float and op.enum("compare_type") == "TOTALORDER":
        a, b = ops.total_order_key(a), ops.total_order_key(b)
    direction = op.enum("comparison_direction").lower()
    if direction in ("gt", "ge"):
        return ops.apply(direction.replace("g", "l"), b, a)
    return ops.apply(direction, a, b)


@imports("mhlo.erf")
@composites("chlo.erf")
def erf(op: Op, x: Value) -> Value:
    return ops.apply("erf", x)


@composites("jax_npu.erfc")
def erfc(op: Op, x: Value) -> Value:
    """A node of its own until it is lowered, so that an exact gelu can be recognised."""
    name = op["decomposition"].value
    body = Graph.trace(lambda y: op.importer.call(name, [y], op.source), [x.type])
    squeezed = views.squeeze(x)
    return make("erfc", [squeezed], *squeezed.type, regions=(body,)).reshape(*x.shape)


@imports("mhlo.mulhi")
@composites("chlo.mulhi")
def mulhi(op: Op, a: Value, b: Value) -> Value:
    return op.make("mulhi", [a, b])


@imports("reduce_precision")
def reduce_precision(op: Op, x: Value) -> Value:
    widths = {name: op[name].value for name in ("exponent_bits", "mantissa_bits")}
    return op.make(op.name, [x], **widths)


@imports("bitcast_convert")
def bitcast_convert(op: Op, x: Value) -> Value:
    dtype, shape = op.type
    if x.dtype.bits == dtype.bits:
        return x.bitcast(dtype)
    if (narrow := min(x.dtype.bits, dtype.bits)) >= 8:
        return ops.reinterpret(x, dtype, shape)
    if narrow == 1 or x.dtype.is_complex or dtype.is_complex:
        raise op.unsupported(f"from {x.dtype} to {dtype}")
    return op.make(op.name, [x])


@imports("map")
def map_(op: Op, *operands: Value) -> Value:
    body, captures = op.body()
    return op.make("map", [captures, *operands], regions=(body,))
