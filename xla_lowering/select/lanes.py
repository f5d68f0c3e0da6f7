"""Puts a long batch of small arrays on the lanes.

`vmap` puts its axis first, so a simulator's vectors and quaternions lie in rows of three and four.
With the batch last, each of their elements is a long row: a slice, a concatenation or a gather then
moves whole rows, and a small product is a sum of them.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xla_lowering.codegen.fusion.group import POINTWISE, SCATTERS, indexed_axis
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, HALVES
from xla_lowering.ir.graph import Graph, attribute, remake
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Value, make
from xla_lowering.target import accuracy

_SHORTEST_BATCH = 256
_LARGEST_MEMBER = 1024  # Elements.
_MOST_TERMS = 1024  # Of one member's product.
_MOST_WRITTEN_OUT = 6
_SHORT_ROW = 16
_FEWEST_MOVES = 4  # With fewer, the transposes on the way in and out cost more.


def batch_on_lanes(graph: Graph, seconds: Callable[[Graph], float]) -> Graph:
    """Changes each region for which that is clearly faster. `seconds` gives a graph's time."""
    replaced: dict[Value, Value] = {}
    for node in graph.nodes if graph.regions else ():
        operands, changed = [replaced.get(x, x) for x in node.operands], dict[str, Any]()
        regions = node.attrs.get("regions", ())
        if (new := tuple(batch_on_lanes(each, seconds) for each in regions)) != regions:
            changed["regions"] = new
        if changed or tuple(operands) != node.operands:
            replaced[node] = remake(node, operands, **changed)
    graph = graph.with_replaced(replaced) if replaced else graph
    if not (batch := _batch_of(graph)):
        return graph
    turned = Pass()(_turned(graph, batch))
    return turned if seconds(turned) * accuracy.MEDIAN_ERROR < seconds(graph) else graph


def _batch_of(graph: Graph) -> int | None:
    """Returns the first extent of the small arrays in short rows that most moves are of, if any.

    To try a batch takes as long as to fuse the graph again.
    """
    moves = [x.operands[0] if x.op == "reduce" else x for x in graph.nodes if _is_a_move(x)]
    shapes = [views.squeeze(x).shape for x in moves]
    short = [shape for shape in shapes if len(shape) > 1 and shape[-1] <= _SHORT_ROW]
    extents = collections.Counter(
        n for n, *member in short if n >= _SHORTEST_BATCH and math.prod(member) <= _LARGEST_MEMBER
    )
    fewest = max(_FEWEST_MOVES, len(moves) // 3)
    return next((n for n, count in extents.most_common(1) if count >= fewest), None)


def _is_a_move(node: Value) -> bool:
    return node.op in ("concatenate", "take", "reduce", "matmul") or node.op in SCATTERS


def _turned(graph: Graph, batch: int) -> Graph:
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        operands = [replaced.get(x, x) for x in node.operands]
        if (new := _with_batch_last(node, operands, batch)) is not None:
            replaced[node] = views.move_axis(new, -1, 0).reshape(*node.shape)
            attribute([replaced[node]], node.source)
        elif tuple(operands) != node.operands:
            replaced[node] = remake(node, operands)
    return graph.with_replaced(replaced)


def _with_batch_last(node: Value, operands: Sequence[Value], batch: int) -> Value | None:
    """Returns the node's elements, with the batch split from the first axis and put last."""

    def is_batched(x: Value) -> bool:
        return x.rank > 0 and not x.shape[0] % batch and x.size <= batch * _LARGEST_MEMBER

    def shape_of(x: Value) -> tuple[int, ...]:
        return x.shape[0] // batch, *x.shape[1:], batch

    def turned(x: Value) -> Value:
        return views.move_axis(x.reshape(batch, *shape_of(x)[:-1]), 0, -1)

    if not (operands and is_batched(node) and is_batched(operands[0])):
        return None
    if node.op in POINTWISE or (node.op == "concatenate" and node.attrs["axis"]):
        return make(node.op, list(map(turned, operands)), node.dtype, shape_of(node), **node.attrs)
    if node.op == "reduce" and 0 not in node.attrs["axes"]:
        return _reduced(turned(operands[0]), node.attrs["kind"], node.attrs["axes"])
    if node.op == "take" and node.attrs["axis"]:
        return ops.take(turned(operands[0]), operands[1], node.attrs["axis"])
    if node.op in SCATTERS and (axis := indexed_axis(node)):
        x, updates = (views.around(turned(each), axis, axis + 1) for each in operands[::2])
        attrs = dict.fromkeys(node.attrs, 1)  # Only `put` names its axis.
        updated = make(node.op, [x, operands[1], updates], x.dtype, x.shape, **attrs)
        return updated.reshape(*shape_of(node))
    if node.op == "matmul" and node.dtype is operands[0].dtype is F32:
        a, b = map(turned, operands)
        if math.prod(node.shape) * a.shape[2] <= batch * _MOST_TERMS:
            return _product(a, b)
    return None


def _reduced(x: Value, kind: str, axes: Sequence[int]) -> Value:
    """A few terms are written out, so that they join their neighbours' kernel."""
    if len(axes) > 1 or x.shape[axes[0]] > _MOST_WRITTEN_OUT or x.dtype in HALVES:
        return ops.reduce(x, kind, axes)
    terms = (views.along(x, axes[0], i) for i in range(x.shape[axes[0]]))
    return functools.reduce(functools.partial(ops.apply, kind), terms)


def _product(a: Value, b: Value) -> Value:
    left, right, depth = a[:, :, :, None], b[:, None], a.shape[2]
    if depth > _MOST_WRITTEN_OUT:
        return ops.reduce(left * right, "add", [2])
    return functools.reduce(operator.add, (left[:, :, i] * right[:, :, i] for i in range(depth)))
