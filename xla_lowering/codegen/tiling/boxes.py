"""Divides a group's domain into boxes, in each of which every array is read at fixed strides.

A transpose or a broadcast cuts an axis into nested ones. A concatenation or a padding cuts it into
parts that lie side by side, so the edges of a stencil are boxes of their own.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

from xla_lowering.codegen.fusion.group import SCATTERS, Group, as_rows
from xla_lowering.codegen.tiling.elements import Elements
from xla_lowering.codegen.tiling.positions import (
    Axis,
    Computed,
    Division,
    Obstacle,
    Position,
    Range,
    axes_of,
)
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value

# Each piece has its own copy of the arithmetic, and the vendor's compiler slows down with length.
_MOST_PIECES, _MOST_NODES = 32, 2000


class Write(NamedTuple):
    array: int
    position: Position
    element: Value  # For a scan, its operand's.
    atomic: str | None = None

    @property
    def needs(self) -> list[Value]:
        computed = [x.element for x, _ in self.position.terms if isinstance(x, Computed)]
        return [self.element, *computed]


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """Some of the columns of a box's rows."""

    columns: Range
    operands: dict[Value, Value]  # The element of each reduction's.
    writes: list[Write]

    @functools.cached_property
    def nodes(self) -> list[Value]:
        return ancestors(
            [*self.operands.values(), *(x for each in self.writes for x in each.needs)]
        )


class Box(NamedTuple):
    rows: Range
    pieces: list[Piece]
    writes: list[Write]  # Once for each row.


def _piece(group: Group, elements: Elements, rows: Range, columns: Range) -> Piece:
    graph, position = group.primitives, rows.position * group.domain.columns + columns.position

    def by_rows(node: Value) -> tuple[Position, Value]:
        located = elements.locate(node, as_rows(node), position)
        return located, elements.at(node.operands[0], located)

    def write(array: int, x: Value) -> Write:
        if x.op == "scan":
            return Write(array, *by_rows(x))
        if x.op in SCATTERS:
            place = elements.indexed(x, x.operands[2].shape, position)
            if SCATTERS[x.op] and not axes_of(position) <= axes_of(place):
                raise Obstacle(x, "a tile of its updates would go to one place")
            return Write(array, place, elements.at(x.operands[2], position), SCATTERS[x.op])
        return Write(array, position, elements.at(x, position))

    results = enumerate(graph.results, len(graph.parameters))
    operands = {x: by_rows(x)[1] for sweep in group.sweeps for x in sweep.reductions}
    return Piece(columns, operands, [write(i, x) for i, x in results if not group.is_by_row(x)])


def _box(group: Group, rows: Range) -> Box:
    graph, pieces = group.primitives, []
    elements = Elements(graph.parameters)
    pending = [Range.of(0, [Axis(True, 1, group.domain.columns)])]
    while pending:
        columns = pending.pop(0)
        try:
            pieces.append(_piece(group, elements, rows, columns))
        except Division as how:
            if not how.axis.is_column:
                raise
            interleaves = not how.nests and how.axis != columns.axes[0]
            if interleaves and graph.results[0].op == "scan":
                raise Obstacle(how.node, "a scan would take its parts out of order") from None
            pending[:0] = columns.divided(how)
            _check_size(how.node, pieces, len(pending))
    results = enumerate(graph.results, len(graph.parameters))
    at = rows.position
    return Box(
        rows, pieces, [Write(i, at, elements.at(x, at)) for i, x in results if group.is_by_row(x)]
    )


def _check_size(node: Value, pieces: list[Piece], pending: int) -> None:
    if len(pieces) + pending > _MOST_PIECES or sum(len(x.nodes) for x in pieces) > _MOST_NODES:
        raise Obstacle(node, "it would take too many pieces")


def boxes_of(group: Group) -> list[Box]:
    boxes, pending = list[Box](), [Range.of(0, [Axis(False, 1, group.domain.rows)])]
    while pending:
        rows = pending.pop(0)
        try:
            boxes.append(_box(group, rows))
        except Division as how:
            pending[:0] = rows.divided(how)
            _check_size(how.node, [x for box in boxes for x in box.pieces], len(pending))
    return boxes
