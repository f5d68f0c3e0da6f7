"""A slice of an array, computed from slices of what the array is computed from.

Where an op mixes the elements along that axis, it is computed whole and then sliced.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence

from xla_lowering.codegen.tiles.instructions import POINTWISE
from xla_lowering.ir import control, ops, views
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import Graph, ancestors, remake
from xla_lowering.ir.layout import Layout, Shape, coordinates, locate, with_extent
from xla_lowering.ir.loop import Loop
from xla_lowering.ir.value import Type, Value, make

Axis = int | None  # None stands for the whole array.
Part = tuple[Value, Axis]
_ALIGNED = 16  # Elements.


def largest_part(extent: int, most: int) -> int:
    """Returns a size that divides an axis, and that is aligned if that costs no more than half."""
    small = [n for n in range(1, math.isqrt(extent) + 1) if not extent % n]
    sizes = sorted({n for i in small for n in (i, extent // i) if n <= most} | {1}, reverse=True)
    return next((n for n in sizes if not n % _ALIGNED and 2 * n >= sizes[0]), sizes[0])


def _through_a_view(node: Value, axis: int) -> Sequence[Axis] | None:
    if not node.layout.strides[axis]:
        return [None]
    alone = tuple(int(i == axis) for i in range(node.rank))
    position = coordinates(node.layout, node.base.shape) or []
    moved = [i for i, along in enumerate(position) if along.steps[axis]]
    if len(moved) != 1 or position[moved[0]].steps != alone:
        return None
    return moved if node.base.shape[moved[0]] == node.shape[axis] else None


def _operand_axes(node: Value, axis: int) -> Sequence[Axis] | None:
    """Returns how each operand is sliced, or None if the op cannot be."""
    whole: list[Axis] = [None] * len(node.operands)
    match node.op:
        case op if op in POINTWISE or op == "iota":
            return [axis] * len(whole)
        case "view":
            return _through_a_view(node, axis)
        case "reduce" | "arg_reduce":
            return [[i for i in range(node.operands[0].rank) if i not in node.attrs["axes"]][axis]]
        case "scan" | "concatenate" if axis != node.attrs["axis"]:
            return [axis] * len(whole)
        case "take":
            return [None, 0] if axis == node.attrs["axis"] else [axis, None]
        case "matmul":
            return [None if axis == 2 else axis, None if axis == 1 else axis]
        case "dynamic_slice" if node.operands[0].shape[axis] == node.shape[axis]:
            return [axis, *whole[1:]]
        case "dynamic_update_slice" if node.operands[1].shape[axis] == node.shape[axis]:
            return [axis, axis, *whole[2:]]
    return None


class Needs:
    """The parts of each node that some parts of a graph are computed from.

    If it `shares`, what is needed whole is used as it is, and not computed again.
    """

    def __init__(self, wanted: Iterable[Part], shares: bool = False) -> None:
        self.shares = shares
        self.axes = collections.defaultdict[Value, dict[Axis, None]](dict)
        self.outputs = collections.defaultdict[Value, list[tuple[int, Axis]]](list)
        self.regions: dict[Value, list[Needs]] = {}
        self._add(wanted)
        self.nodes = [x for x in ancestors(list(self.axes)) if x.op != "parameter"]
        for node in reversed(self.nodes):
            if node in self.outputs:
                self._of_regions(node)
            for axis in [x for x in self.axes[node] if x is not None]:
                self._of_an_op(node, axis)
            if None in self.axes[node] and not shares:
                self._of_an_op(node, None)

    def _add(self, parts: Iterable[Part]) -> None:
        for x, axis in parts:
            self.axes[x][axis] = None

    def _of_an_op(self, node: Value, axis: Axis) -> None:
        if node.op == "result":
            self.outputs[node.operands[0]].append((node.attrs["index"], axis))
        elif axis is None:
            self._add((x, None) for x in node.operands)
        else:
            axes = _operand_axes(node, axis)
            self._add([(node, None)] if axes is None else zip(node.operands, axes))

    def _of_regions(self, node: Value) -> None:
        regions, wanted = node.attrs["regions"], self.outputs[node]
        if node.op == "repeat":
            self.outputs[node], body = carried(regions[0], regions[0].parameters, wanted)
            self.regions[node] = [body]
            self._add([(node.operands[i], axis) for i, axis in self.outputs[node]])
        else:
            self.regions[node] = [Needs((x.results[i], a) for i, a in wanted) for x in regions]
        self._add([(node.operands[-1 if node.op == "repeat" else 0], None)])
        for region, needs in zip(regions, self.regions[node]):
            pairs = zip(region.parameters, node.operands[node.op == "case" :])
            self._add((operand, axis) for x, operand in pairs for axis in needs.axes[x])


def carried(
    body: Graph, carries: Sequence[Value], wanted: Iterable[tuple[int, Axis]]
) -> tuple[list[tuple[int, Axis]], Needs]:
    """Returns the parts of a loop's carries that these depend on, over any number of trips."""
    parts = list(dict.fromkeys(wanted))
    while True:
        needs = Needs((body.results[i], axis) for i, axis in parts)
        read = [
            (i, axis) for i, x in enumerate(carries[: len(body.results)]) for axis in needs.axes[x]
        ]
        if set(read) <= set(parts):
            return parts, needs
        parts = list(dict.fromkeys(parts + read))


@dataclasses.dataclass(frozen=True)
class Slicer:
    start: Value  # An int32.
    size: int

    def type_of(self, x: Value, axis: Axis) -> Type:
        return Type(x.dtype, x.shape if axis is None else with_extent(x.shape, axis, self.size))

    def sliced(self, x: Value, axis: Axis) -> Value:
        starts = [self.start if i == axis else ops.constant(0, I32) for i in range(x.rank)]
        return ops.dynamic_slice(x, starts, self.type_of(x, axis).shape)

    def of(self, x: Value, axis: int) -> Value:
        """Returns one slice, from the parameters and from what is needed whole."""
        needs = Needs([(x, axis)], shares=True)
        parameters = [each for each in needs.axes if each.op == "parameter"]
        given = {(each, a): self.sliced(each, a) for each in parameters for a in needs.axes[each]}
        return self.compute(needs, given)[x, axis]

    def compute(self, needs: Needs, given: dict[Part, Value]) -> dict[Part, Value]:
        """Returns all the parts that are needed, from those of the parameters."""
        parts, outputs = dict(given), dict[Value, dict[tuple[int, Axis], Value]]()
        for node in needs.nodes:
            if node in needs.regions:
                made = (self._repeat if node.op == "repeat" else self._case)(node, needs, parts)
                outputs[node] = dict(zip(needs.outputs[node], made))
            for axis in sorted(needs.axes[node], key=lambda axis: axis is not None):
                if axis is None and needs.shares:
                    parts[node, axis] = node
                elif node.op == "result":
                    parts[node, axis] = outputs[node.operands[0]][node.attrs["index"], axis]
                else:
                    parts[node, axis] = self._op(node, axis, parts)
        return parts

    def _op(self, node: Value, axis: Axis, parts: dict[Part, Value]) -> Value:
        if axis is None:
            return remake(node, [parts[x, None] for x in node.operands])
        if (axes := _operand_axes(node, axis)) is None:
            return self.sliced(parts[node, None], axis)
        operands, of = [parts[x] for x in zip(node.operands, axes)], self.type_of(node, axis)
        if node.op == "iota":
            return ops.iota(of.shape, 0) + self.start
        if node.op == "view":
            return _view_of(operands[0], node, of.shape)
        return make(node.op, operands, *of, **node.attrs)

    def _given(self, node: Value, region: Graph, needs: Needs, parts: dict) -> dict[Part, Value]:
        pairs = zip(region.parameters, node.operands[node.op == "case" :])
        return {(x, axis): parts[operand, axis] for x, operand in pairs for axis in needs.axes[x]}

    def _repeat(self, node: Value, needs: Needs, parts: dict[Part, Value]) -> list[Value]:
        (body,), (inner,), wanted = node.attrs["regions"], needs.regions[node], needs.outputs[node]
        loop = Loop(count=parts[node.operands[-1], None])
        starts = {(body.parameters[i], axis): parts[node.operands[i], axis] for i, axis in wanted}
        carries = {part: loop.add(x, x.type) for part, x in starts.items()}
        made = self.compute(inner, self._given(node, body, inner, parts) | carries)
        following = [made[body.results[i], axis] for i, axis in wanted]
        loop.following = dict(zip(carries.values(), following))
        return list(loop.close().values())

    def _case(self, node: Value, needs: Needs, parts: dict[Part, Value]) -> list[Value]:
        def branch(region: Graph, inner: Needs) -> control.Body:
            def results() -> list[Value]:
                made = self.compute(inner, self._given(node, region, inner, parts))
                return [made[region.results[i], axis] for i, axis in needs.outputs[node]]

            return results

        branches = map(branch, node.attrs["regions"], needs.regions[node])
        return control.case(parts[node.operands[0], None], list(branches))


def _view_of(base: Value, view: Value, shape: Shape) -> Value:
    """Returns the view, in this shape, of a base that may have been sliced along with it."""
    if base.shape == view.base.shape:
        return views.strided(base, shape, *view.layout[1:])
    position = coordinates(view.layout, view.base.shape)
    assert position is not None
    return views.strided(base, *locate(shape, position, Layout.dense(base.shape)))
