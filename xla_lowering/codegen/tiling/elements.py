"""The element of a node at a position, as a graph of scalars.

Views, gathers and concatenations have all become positions, so its leaves are these:

    read     an element of one of the kernel's arrays
    count    a position itself
    total    a reduction of the same row
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import POINTWISE, REDUCTIONS, indexed_axis
from xla_lowering.codegen.tiling.positions import (
    Axis,
    Computed,
    Position,
    axes_of,
    coordinates,
    split_at,
)
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import I32, DType
from xla_lowering.ir.graph import reachable
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

# The parts of a shorter concatenation lie in one tile, and a mask chooses among them.
_SHORTEST_BOX = 32  # Elements.


def _leaf(op: str, dtype: DType, position: Position, **attrs: object) -> Value:
    """Its operands are what its position is computed from."""
    computed = [x.element for x, _ in position.terms if isinstance(x, Computed)]
    computed.sort(key=lambda x: x.serial)
    return Value(op, tuple(computed), dtype, (), {"position": position, **attrs})


def counts(x: Value, depth: int = 12) -> bool:
    """Whether it is a sum of which a term is a multiple of a position."""
    is_scaled = x.op == "multiply" and ops.scalar_of(x.operands[1]) is not None
    if not depth or not (x.op in ("view", "add") or is_scaled):
        return x.op == "iota"
    return any(counts(term, depth - 1) for term in x.operands)


class Elements:
    def __init__(self, parameters: Sequence[Value]) -> None:
        self._arrays = {x: i for i, x in enumerate(parameters)}
        self._known: dict[tuple[Value, Position], Value] = {}

    def at(self, value: Value, position: Position) -> Value:
        known = self._known
        stack = [value]  # A chain of elementwise ops may be longer than Python's stack is.
        while stack:
            if (node := stack[-1], position) in known:
                stack.pop()
            elif node.op not in POINTWISE:
                op = "total" if node.op in REDUCTIONS else node.op
                known[node, position] = getattr(self, f"_{op}")(node, position)
            elif missing := [x for x in reversed(node.operands) if (x, position) not in known]:
                stack += missing
            else:
                operands = tuple([known[x, position] for x in node.operands])
                known[node, position] = Value(node.op, operands, node.dtype, (), {})
        return known[value, position]

    @staticmethod
    def locate(node: Value, layout: Layout, position: Position) -> Position:
        """Returns where the element of a view is in its base."""
        shape, strides, offset = layout.collapsed()
        located = Position(constant=offset)
        for place, stride in zip(coordinates(node, position, shape), strides):
            located += place * stride
        return located

    def indexed(self, node: Value, shape: Sequence[int], position: Position) -> Position:
        """Returns where an element of a gather's result, or a scatter's update, is in the array."""
        (x, index, *_), axis = node.operands, indexed_axis(node)
        outer, along, within = _around(node, shape, axis, position)
        place = self._place(node, index, along, x.shape[axis])
        return (outer * x.shape[axis] + place) * math.prod(shape[axis + 1 :]) + within

    def _place(self, node: Value, index: Value, along: Position, extent: int) -> Position:
        """A window's start is kept apart from the counting, so that its elements are neighbours."""
        counted, others = self._terms(index, along)
        if len(others) > 1 or any(n < 0 for _, n in others):
            counted, others = Position(), [(self.at(index, along), 1)]
        least, greatest = counted.bounds
        for element, n in others:
            bounds = -(least // n), (extent - 1 - greatest) // n
            counted += self._computed(node, element, *bounds) * n
        return counted

    def _terms(self, x: Value, position: Position) -> tuple[Position, list[tuple[Value, int]]]:
        if (number := ops.scalar_of(x)) is not None:
            return Position(constant=int(number)), []
        if not counts(x):
            return Position(), [(self.at(x, position), 1)]
        if x.op == "iota":
            return position, []
        if x.op == "view":
            return self._terms(x.base, self.locate(x, x.layout, position))
        (a, of_a), (b, of_b) = (self._terms(each, position) for each in x.operands)
        if x.op == "add":
            return a + b, of_a + of_b
        return a * b.constant, [(element, n * b.constant) for element, n in of_a]

    @staticmethod
    def _computed(origin: Value, element: Value, least: int, greatest: int) -> Position:
        leaves = [x.attrs["position"] for x in reachable([element]) if "position" in x.attrs]
        axes = frozenset[Axis]().union(*map(axes_of, leaves))
        return Position.of(Computed(element, least, greatest, axes, origin))

    def _parameter(self, node: Value, position: Position) -> Value:
        return _leaf("read", node.dtype, position, array=self._arrays[node])

    def _constant(self, node: Value, _: Position) -> Value:
        return node

    def _iota(self, node: Value, position: Position) -> Value:
        return _leaf("count", node.dtype, position)

    def _total(self, node: Value, position: Position) -> Value:
        return _leaf("total", node.dtype, position, of=node)

    def _view(self, node: Value, position: Position) -> Value:
        return self.at(node.base, self.locate(node, node.layout, position))

    def _take(self, node: Value, position: Position) -> Value:
        return self.at(node.operands[0], self.indexed(node, node.shape, position))

    def _concatenate(self, node: Value, position: Position) -> Value:
        axis = node.attrs["axis"]
        outer, along, within = _around(node, node.shape, axis, position)
        (least, greatest), inner = along.bounds, math.prod(node.shape[axis + 1 :])
        ends = itertools.accumulate(x.shape[axis] for x in node.operands)
        pairs = zip(node.operands, ends)
        parts = [(x, end) for x, end in pairs if least < end <= greatest + x.shape[axis]]
        is_counted = all(isinstance(x, Axis) for x, _ in along.terms)
        if len(parts) > 1 and is_counted and node.shape[axis] * inner >= _SHORTEST_BOX:
            raise split_at(node, along, parts[0][1])
        count = _leaf("count", I32, along)

        def element(x: Value, end: int) -> Value:
            extent = x.shape[axis]
            place = along + (extent - end)
            if len(parts) > 1:  # Clamped, it is safe to read whichever part is chosen.
                clamped = ops.clamp(count + (extent - end), 0, extent - 1)
                place = self._computed(node, clamped, 0, extent - 1)
            return self.at(x, (outer * extent + place) * inner + within)

        chosen = element(*parts[-1])
        for x, end in reversed(parts[:-1]):
            chosen = ops.select(count < end, element(x, end), chosen)
        return chosen


def _around(node: Value, shape: Sequence[int], axis: int, position: Position) -> list[Position]:
    parts = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
    return coordinates(node, position, list(map(math.prod, parts)))
