"""Reductions along axes and over windows, and sorts."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import composites, custom_calls, imports
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Slide, Window
from xla_lowering.ir.graph import monoid_of
from xla_lowering.ir.value import Type, Value


def window_of(
    op: Op,
    sizes: Sequence[int],
    base_dilations: str = "base_dilations",
    dilations: str = "window_dilations",
) -> Window:
    ones = [1] * len(sizes)
    edges = op.array("padding").tolist() if sizes and "padding" in op else [(0, 0)] * len(sizes)
    steps = [op.ints(name, ones) for name in ("window_strides", base_dilations, dilations)]
    return tuple(
        Slide(size, stride, low, high, base_dilation, dilation if size > 1 else 1)
        for size, (low, high), stride, base_dilation, dilation in zip(sizes, edges, *steps)
    )


def _promoted(op: Op, operands: Sequence[Value]) -> list[Value]:
    """The inputs and then their initial values, in the body's types."""
    return [x.astype(of.dtype) for x, of in zip(operands, op.types * 2)]


@imports("reduce")
def reduce(op: Op, *given: Value) -> list[Value]:
    (body, captures), axes, operands = op.body(), op.ints("dimensions"), _promoted(op, given)
    if not (kind := monoid_of(body)):
        return op.make_many("fold", [captures, *operands], regions=(body,), axes=axes)
    result, init = ops.reduce(operands[0], kind, axes), operands[1]
    return [result if ops.is_identity(init, kind) else ops.apply(kind, result, init)]


@imports("reduce_window")
def reduce_window(op: Op, *operands: Value) -> list[Value]:
    (body, captures), window = op.body(), window_of(op, op.ints("window_dimensions"))
    return op.make_many(
        op.name, [captures, *_promoted(op, operands)], regions=(body,), window=window
    )


@imports("select_and_scatter")
def select_and_scatter(op: Op, x: Value, *scattered: Value) -> Value:
    bodies = op.body(0), op.body(1)
    regions, captures = tuple(x.graph for x in bodies), [x.captures for x in bodies]
    window = window_of(op, op.ints("window_dimensions", [1] * x.rank))
    return op.make(
        op.name, [*captures, x, *_promoted(op, scattered)], regions=regions, window=window
    )


@imports("sort")
def sort(op: Op, *operands: Value) -> list[Value]:
    (body, captures), axis = op.body(), op["dimension"].value if "dimension" in op else -1
    return op.make_many("sort_by", [captures, *operands], regions=(body,), axis=axis)


@custom_calls("ApproxTopK")
def approx_top_k(op: Op, *operands: Value) -> list[Value]:
    """The exact answer meets any recall target, so the initial values are not needed."""
    inputs, name = operands[: len(op.types)], op["called_computations"][0].value
    scalars = [Type(x.dtype, ()) for x in inputs for _ in range(2)]
    body, captures = op.closed(lambda *xs: op.importer.call(name, xs, op.source), scalars)
    axis = op["mhlo.backend_config"]["reduction_dim"].value
    return op.make_many("sort_by", [captures, *inputs], regions=(body,), axis=axis)


@imports("chlo.top_k", "mhlo.topk")
@composites("chlo.top_k", "mhlo.topk")
@custom_calls("mhlo.topk", "TopK")
def top_k(op: Op, x: Value) -> list[Value]:
    holders = [name for name in ("composite_attributes", "mhlo.attributes") if name in op]
    attributes = op[holders[0]] if holders else op
    largest = "largest" not in attributes or attributes["largest"].value
    return op.make_many("top_k", [x], largest=largest)
