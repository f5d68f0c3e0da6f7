"""Chooses the order in which arrays lie in memory, so that few need to be transposed.

An op whose operands lie transposed works on them as they lie, and gives a transposed view. So a
convolutional net stays channels-first from end to end, as the cube wants it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Slide
from xla_lowering.ir.graph import Graph, parameter, remake
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.matching import Finders, Match, Users
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import ELEMENTWISE, Value, make

_finders = Finders()
_CARRYING = (*ELEMENTWISE, "concatenate", "logistic", "gated", "gated_gradient")
_ON_THE_CUBE = ("matmul", "convolution", "transposed_convolution", "kernel_gradient")
_FARTHEST_LOOK = 32  # Nodes.


def arrange(graph: Graph) -> Graph:
    return Pass(finders=_finders)(graph) if _has_transposes(graph) else graph


def _has_transposes(graph: Graph) -> bool:
    return (
        any(x.op == "view" and _is_transposed(x) for x in graph.nodes)
        or any(map(_has_transposes, graph.regions))
        or "pool" in graph.ops
        or "unpool" in graph.ops
    )


def _is_transposed(x: Value, order: Sequence[int] | None = None) -> bool:
    """Whether it would take a transpose to read its axes in this order."""
    layout = x.layout if order is None else x.layout.transposed(order)
    strides = [abs(stride) for stride in layout.strides if stride]
    return strides != sorted(strides, reverse=True)


def _distinct_bytes(x: Value) -> int:
    """A reshape may have merged an axis that repeats with another."""
    behind = _distinct_bytes(x.base) if x.op == "view" else x.nbytes
    return min(views.unbroadcast(x).nbytes, behind)


def _in_order(node: Value, operands: Sequence[Value], order: Sequence[int]) -> Value:
    """`node`, computed on operands that are transposed by `order`."""
    if list(order) == sorted(order):
        return remake(node, operands)
    attrs, kept = dict(node.attrs), list(order)
    if "axis" in attrs:
        attrs["axis"] = order.index(attrs["axis"])
    if "window" in attrs:
        attrs["window"] = tuple(attrs["window"][axis] for axis in order)
    if gone := attrs.get("axes"):
        attrs["axes"] = tuple(sorted(map(order.index, gone)))
        kept = [axis - sum(each < axis for each in gone) for axis in order if axis not in gone]
    shape = tuple(node.shape[axis] for axis in kept)
    moved = make(node.op, [x.transpose(order) for x in operands], node.dtype, shape, **attrs)
    return views.untranspose(moved, kept)


def _exits(node: Value, users: Users) -> int:
    """How many arrays that `node`'s order would be carried to must be dense in the end."""
    found, seen = 0, [node]
    for x in seen:
        found += x in users.results or any("regions" in user.attrs for user in users[x])
        following = [user for user in users[x] if user.op in _CARRYING and user not in seen]
        seen += following[: _FARTHEST_LOOK - len(seen)]
    return found


def _innermost(x: Value, order: Sequence[int]) -> int | None:
    return next((axis for axis in reversed(order) if x.shape[axis] > 1), None)


def _axis_of_base(view: Value, axis: int) -> int | None:
    step, strides = abs(view.layout.strides[axis]), Layout.dense(view.base.shape).strides
    return next((a for a, stride in enumerate(strides) if 0 < stride <= step), None)


def _wanted_innermost(node: Value, users: Users) -> int | None:
    """Returns the axis that the nearest product or convolution would have innermost in `node`."""
    paths: dict[Value, list[Value]] = {node: []}  # The views on the way there, the last first.
    for x in (queue := [node]):
        for user in users[x]:
            if user.op in _ON_THE_CUBE:
                # A product takes a matrix that lies transposed as it is.
                order = views.memory_order(x) if user.op == "matmul" else range(x.rank)
                axis = _innermost(x, order)
                for view in paths[x]:
                    axis = None if axis is None else _axis_of_base(view, axis)
                return axis
            is_view = user.op == "view" and not user.layout.is_broadcast
            if (is_view or user.op in _CARRYING) and user not in paths:
                paths[user] = [user] * is_view + paths[x]
                queue += [user] * (len(queue) < 4 * _FARTHEST_LOOK)
    return None


@_finders(*_CARRYING)
def carry(node: Value, users: Users) -> Iterator[Match]:
    def build(*operands: Value) -> Value:
        full = [x for x in operands if x.op == "view" and not x.layout.is_broadcast]
        orders = [views.memory_order(x) for x in full if _is_transposed(x)]
        if not orders:
            return node if operands == node.operands else remake(node, operands)

        def copied(order: list[int]) -> int:
            own = sum(_distinct_bytes(x) for x in set(operands) if _is_transposed(x, order))
            # To transpose one result is no worse than to transpose one operand.
            return own + (order != sorted(order)) * max(_exits(node, users) - 1, 0) * node.nbytes

        whole = [x for x in operands if not x.layout.is_broadcast]
        lying = {_innermost(x, order): order for x in whole for order in [views.memory_order(x)]}
        # One operand must be transposed anyway, so the result may as well lie as it is wanted.
        if len(lying) > 1 and (order := lying.get(_wanted_innermost(node, users))):
            return _in_order(node, operands, order)
        return _in_order(node, operands, min([list(range(node.rank)), *orders], key=copied))

    if node.rank > 1:
        yield Match(node, node.operands, build)


@_finders("reduce", "arg_reduce", "scan", "pool", "unpool")
def follow(node: Value, users: Users) -> Iterator[Match]:
    def build(*operands: Value) -> Value:
        order = views.memory_order(operands[0])
        if "window" in node.attrs and node.attrs["kind"] != "add":  # The operator's order.
            order.sort(key=lambda axis: node.attrs["window"][axis] != Slide())
        sliding = [
            a for a in order if "window" in node.attrs and node.attrs["window"][a] != Slide()
        ]
        if sliding != sorted(sliding):  # Which of equal elements comes first must not change.
            return remake(node, operands)
        return _in_order(node, operands, order)

    yield Match(node, node.operands, build)


@_finders("convolution", "transposed_convolution")
def channels_first(node: Value, users: Users) -> Iterator[Match]:
    def build(*operands: Value) -> Value:
        batch, *space, channels = node.shape
        attrs = node.attrs | {"channels_last": False}
        result = make(node.op, operands, node.dtype, (batch, channels, *space), **attrs)
        return views.move_axis(result, 1, -1)

    # If it is only returned, the operator transposes it for no launch more.
    if node.attrs["channels_last"] and (users[node] or node not in users.results):
        yield Match(node, node.operands, build)


@_finders("matmul")
def swap(node: Value, users: Users) -> Iterator[Match]:
    """(AB)ᵀ is BᵀAᵀ, and the cube reads either operand transposed for nothing."""

    def swapped(x: Value) -> Value:
        return x.transpose([0, 2, 1])

    def build(a: Value, b: Value) -> Value:
        return swapped(ops.matmul(swapped(b), swapped(a), node.dtype, node.attrs["precision"]))

    # The product of 16-bit floats may be rounded first.
    last = user if (user := users.only(node)) is not None and user.op == "convert" else node
    other_way = swapped(parameter(swapped(node).type))
    if last not in users.results and all(
        x.op == "view" and _is_transposed(x) and _lies_better(x, other_way) for x in users[last]
    ):
        yield Match(node, node.operands, build)


def _lies_better(view: Value, other_way: Value) -> bool:
    seen = views.strided(other_way, *view.layout)
    return seen.base is other_way.base and not _is_transposed(seen)
