"""Where an element lies, in terms of the axes of a box."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.affine import Affine
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir.value import Value


class Axis(NamedTuple):
    """A counter over the rows or the columns of a domain, which it passes at this stride."""

    is_column: bool
    stride: int
    extent: int

    @property
    def least(self) -> int:
        return 0

    @property
    def greatest(self) -> int:
        return self.extent - 1


class Computed(NamedTuple):
    """An integer that the kernel computes, such as the index of a gather."""

    element: Value
    least: int
    greatest: int
    axes: frozenset[Axis]  # Along which it varies.
    origin: Value  # The node that needs it.


class Position(Affine[Axis | Computed]):
    __slots__ = ()


def axes_of(position: Position) -> frozenset[Axis]:
    each = (x.axes if isinstance(x, Computed) else [x] for x, _ in position.terms)
    return frozenset().union(*each)


class Obstacle(Refusal):
    """A node that the kernel cannot take. The rest of the group may do without it."""

    def __init__(self, node: Value, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclasses.dataclass
class Division(Exception):
    """Asks for an axis to be cut in two: as nested axes, or else as parts that lie side by side."""

    node: Value
    axis: Axis
    at: int  # The extent of the inner axis, or of the first part.
    nests: bool = False


class Range(NamedTuple):
    """Some of a domain's rows, or of its columns. The outermost axis comes first."""

    offset: int
    axes: tuple[Axis, ...]

    @staticmethod
    def of(offset: int, axes: Sequence[Axis]) -> Range:
        return Range(offset, tuple(axis for axis in axes if axis.extent > 1))

    @property
    def position(self) -> Position:
        return Position.sum([(axis, axis.stride) for axis in self.axes], self.offset)

    @property
    def size(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    def divided(self, how: Division) -> list[Range]:
        axis, at, i = how.axis, how.at, self.axes.index(how.axis)

        def replaced(skipped: int, *axes: Axis) -> Range:
            offset = self.offset + skipped * axis.stride
            return Range.of(offset, [*self.axes[:i], *axes, *self.axes[i + 1 :]])

        first = axis._replace(extent=at)
        if how.nests:
            return [replaced(0, Axis(axis.is_column, axis.stride * at, axis.extent // at), first)]
        return [replaced(0, first), replaced(at, axis._replace(extent=axis.extent - at))]


def _leading_term(position: Position) -> tuple[Axis, int]:
    axes = [(x, n) for x, n in position.terms if isinstance(x, Axis)]
    return max(axes, key=lambda term: (abs(term[1]), term[0]))


def split_at(node: Value, position: Position, boundary: int) -> Division:
    """Returns a step towards boxes in which the position stays on one side of the boundary."""
    axis, factor = _leading_term(position)
    least, greatest = (position + Position.of(axis) * -factor).bounds
    distance = boundary - greatest if factor > 0 else least - boundary + 1
    return Division(node, axis, max(-(-distance // abs(factor)), 1))


def _divmod(node: Value, position: Position, by: int) -> tuple[Position, Position]:
    quotient, rest = position.divided(by)
    least, greatest = rest.bounds
    if greatest < by:
        return quotient, rest
    if computed := [x for x, _ in rest.terms if isinstance(x, Computed)]:
        origin = min((x.origin for x in computed), key=lambda x: x.serial)
        raise Obstacle(origin, "its index runs across the axes of a view")
    axis, factor = _leading_term(rest)
    inner = by // abs(factor)
    one_turn = greatest - (axis.extent - inner) * abs(factor)
    if by % factor == 0 and 1 < inner < axis.extent and one_turn < by:
        whole_turns = axis.extent // inner * inner
        if whole_turns == axis.extent:
            raise Division(node, axis, inner, nests=True)
        raise Division(node, axis, whole_turns)
    if greatest < 2 * by or (least and len(rest.terms) == abs(factor) == 1):
        raise split_at(node, rest, by if factor > 0 else greatest // by * by)
    raise Obstacle(node, "its axes do not line up with those of its reader")


def coordinates(node: Value, position: Position, shape: Sequence[int]) -> list[Position]:
    """Returns the place along each axis of a row-major position, for the sake of `node`."""
    places = []
    for extent in reversed(shape[1:]):
        position, place = _divmod(node, position, extent)
        places.append(place)
    return [position, *reversed(places)]
