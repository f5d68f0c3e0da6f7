"""A loop's body on a part of its state.

An array is *batched* if it is so many equal runs, each of which is computed from the same run of
the other batched arrays. Any other array is shared: every core computes all of it.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_lowering.codegen.fusion.group import POINTWISE, REDUCTIONS
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir import views
from xla_lowering.ir.graph import Graph, parameter
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Type, Value, make

_MEET = "the parts of its state meet"


class Part(NamedTuple):
    """The body for some of a batch's members."""

    graph: Graph
    origins: list[tuple[Value, bool]]  # For each parameter: the body's, and whether it is batched.
    are_batched: list[bool]  # For each result.


def sizes_of(body: Graph) -> Iterator[int]:
    """Yields the sizes that its batch might have, from the greatest."""
    shape = max(body.results, key=lambda x: x.size).shape
    sizes = {math.prod(shape[:rank]) for rank in range(len(shape) + 1)}
    yield from sorted(sizes, reverse=True)


def _split(layout: Layout, batch: int) -> tuple[int, Layout]:
    """Returns the stride from one member of the batch to the next, and the layout of the first."""
    shape, strides, offset = layout.collapsed()
    if not shape or shape[0] % batch:
        raise Refusal(_MEET)
    inner = shape[0] // batch
    return strides[0] * inner, Layout.of((inner, *shape[1:]), strides, offset)


def _local_shape(shape: Shape, axis: int, batch: int, members: int) -> Shape:
    """The axes before `axis` become one."""
    if (outer := math.prod(shape[:axis])) % batch:
        raise Refusal(_MEET)
    return outer // batch * members, *shape[axis:]


def _batched_operands(node: Value, batch: int) -> list[bool]:
    if node.op == "view":
        stride, first = _split(node.layout, batch)
        if stride and (stride * batch != node.base.size or first.bounds[1] >= stride):
            raise Refusal(_MEET)
        return [bool(stride)]
    if node.op in ("take", "put"):
        return [True, False, True]
    if node.op in POINTWISE or node.op in REDUCTIONS or node.op in ("concatenate", "parameter"):
        return [True] * len(node.operands)
    raise Refusal(_MEET)


def _local(node: Value, operands: Sequence[Value], batch: int, members: int) -> Value:
    size = node.size // batch * members
    if node.op == "view":
        stride, (shape, strides, offset) = _split(node.layout, batch)
        return views.strided(operands[0], (members, *shape), (stride, *strides), offset).reshape(
            size
        )
    if node.op in POINTWISE:
        return make(node.op, operands, node.dtype, (size,))
    attrs = dict(node.attrs)
    first = attrs["axes"][0] if node.op in REDUCTIONS else attrs["axis"]
    if node.op in REDUCTIONS:
        attrs["axes"] = tuple(axis - first + 1 for axis in attrs["axes"])
    else:
        attrs["axis"] = 1
    shaped = [
        x.reshape(*_local_shape(like.shape, first, batch, members)) if is_batched else x
        for x, like, is_batched in zip(operands, node.operands, _batched_operands(node, batch))
    ]
    shape = _local_shape(node.shape, first, batch, members)
    return make(node.op, shaped, node.dtype, shape, **attrs).reshape(size)


def part_of(body: Graph, batch: int, members: int) -> Part:
    are_batched = [batch > 1 and not x.size % batch for x in body.results]
    wanted: dict[Value, set[bool]] = collections.defaultdict(set)
    for x, y, is_batched in zip(body.parameters, body.results, are_batched):
        wanted[x].add(is_batched)
        wanted[y].add(is_batched)
    for node in reversed(body.nodes):
        for is_batched in wanted[node]:
            modes = _batched_operands(node, batch) if is_batched else [False] * len(node.operands)
            for x, mode in zip(node.operands, modes):
                wanted[x].add(mode)
    if any(len(wanted[x]) > 1 for x in body.parameters[: len(body.results)]):
        raise Refusal(_MEET)
    origins = [(x, is_batched) for x in body.parameters for is_batched in sorted(wanted[x])]
    local = {
        (x, is_batched): parameter(
            Type(x.dtype, (x.size // batch * members,)) if is_batched else x.type
        )
        for x, is_batched in origins
    }
    parameters = tuple(local.values())
    for node in (x for x in body.nodes if x.op != "parameter"):
        if False in wanted[node]:
            operands = tuple(local[x, False] for x in node.operands)
            local[node, False] = Value(node.op, operands, *node.type, node.attrs)
        if True in wanted[node]:
            pairs = zip(node.operands, _batched_operands(node, batch))
            local[node, True] = _local(node, [local[pair] for pair in pairs], batch, members)
    results = tuple(local[pair] for pair in zip(body.results, are_batched))
    return Part(Graph(parameters, results), origins, are_batched)
