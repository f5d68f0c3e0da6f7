"""Integers that a counted loop's host knows: those that go up or down evenly with the trip."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.control import step_of
from xla_lowering.ir.loop import Loop
from xla_lowering.ir.value import Value


class Line(NamedTuple):
    """first + trip * step. A test that comes out the same on every trip is the line 0 or 1."""

    first: int
    step: int = 0

    def at(self, trip: int) -> int:
        return self.first + trip * self.step

    def plus(self, other: Line, times: int = 1) -> Line:
        return Line(self.first + times * other.first, self.step + times * other.step)


class Lines(dict[Value, Line]):
    """The line of each scalar of a loop that has one."""

    def __init__(self, loop: Loop, trips: int) -> None:
        self.trips = trips
        for carry, following in loop.following.items():
            first, step = ops.scalar_of(loop.operands[carry]), step_of(carry, following)
            if first is not None and step is not None and carry not in loop.slices:
                self._add(carry, Line(int(first), step), trips)
        self.counters = list(self)
        for node in loop.nodes() if self.counters else ():
            if node.size == 1 and node.dtype.kind in "biu" and (line := self._line_of(node)):
                self._add(node, line, trips - 1)

    def stays_within(self, line: Line, least: int, greatest: int) -> bool:
        return all(least <= line.at(trip) <= greatest for trip in (0, self.trips - 1))

    def _add(self, x: Value, line: Line, last: int) -> None:
        if all(x.dtype.lowest <= line.at(trip) <= x.dtype.highest for trip in (0, last)):
            self[x] = line

    def _is_below(self, a: Line, b: Line) -> bool | None:
        first, last = (a.at(trip) < b.at(trip) for trip in (0, self.trips - 1))
        return first if first == last else None

    def _line_of(self, node: Value) -> Line | None:
        if (number := ops.scalar_of(node)) is not None:
            return Line(int(number))
        if node.op == "dynamic_slice" and node.operands[0].rank == 1:  # Of an `arange`.
            table, start = _as_line(node.operands[0]), self.get(node.operands[1])
            if table and start and self.stays_within(start, 0, node.operands[0].size - 1):
                return Line(table.first).plus(start, table.step)
        if not node.operands or not all(x in self for x in node.operands):
            return None
        a, b, *_ = lines = [self[x] for x in node.operands] * 2
        below, above = self._is_below(a, b), self._is_below(b, a)
        match node.op:
            case "view" | "convert":
                return a
            case "add" | "subtract":
                return a.plus(b, 1 if node.op == "add" else -1)
            case "negate":
                return Line(0).plus(a, -1)
            case "multiply" if not (a.step and b.step):
                return Line(0).plus(a, b.first) if a.step else Line(0).plus(b, a.first)
            case "select" if not a.step:
                return lines[1 if a.first else 2]
            case "lt" if below is not None:
                return Line(below)
            case "le" if above is not None:
                return Line(not above)
            case "eq" | "ne" if a == b or below or above:
                return Line((a == b) == (node.op == "eq"))
            case "maximum" | "minimum" if below is False or above is False:
                return a if (below is False) == (node.op == "maximum") else b
        return None


def _as_line(table: Value) -> Line | None:
    """A vector's elements by position, if they are known to be evenly spaced."""
    if table.op == "convert" and table.operands[0].op == "iota":
        return Line(0, 1) if table.size - 1 <= table.dtype.highest else None
    if table.op == "constant" and table.dtype.is_integer:
        numbers = ops.array_of(table).astype(object)
        steps = set(np.diff(numbers))
        return Line(numbers[0], steps.pop()) if len(steps) == 1 else None
    return Line(0, 1) if table.op == "iota" else None
