"""Plays a finished program out on the card's streams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering import program
from xla_lowering.program import Lane
from xla_lowering.report.rows import Row, children_of, trips_of
from xla_lowering.streams import Streams


class Event(NamedTuple):
    row: Row
    begin: float
    end: float
    trips: int = 0  # If it stands for the later trips of a loop: how many.


class Timeline:
    """A loop is unrolled while there is `room` for its events. Its later trips are then one."""

    def __init__(self, steps: Sequence[program.Step], rows: Sequence[Row], room: int = 0) -> None:
        self._rows = {id(row.step): row for row in rows}
        self._streams = Streams[Row]()
        self.events: list[Event] = []
        # By each row's position: how much longer the program takes for it, over all trips.
        self.exposed = [0.0] * len(rows)
        self._run(steps, 1, room)

    @property
    def clock(self) -> float:
        return self._streams.clock

    def _run(self, steps: Sequence[program.Step], weight: int, room: int) -> None:
        """`weight` is the number of trips that this one stands for."""
        loops = sum(isinstance(step, program.Repeat) for step in steps)
        for step in steps:
            row = self._rows[id(step)]
            if not row.trips:  # It is in a branch that does not count.
                continue
            if isinstance(step, program.Join):
                self._join(step, weight)
            elif isinstance(step, program.Repeat):
                self._repeat(row, step, weight, room // loops)
            elif row.kind == "control":
                self._run(children_of(step), weight, room)
            else:
                self._start(row, weight)

    def _start(self, row: Row, weight: int) -> None:
        self.events.append(Event(*self._streams.start(row, row.lane, row.seconds)))
        if row.lane is Lane.MAIN:
            self.exposed[row.position] += weight * row.seconds

    def _join(self, join: program.Join, weight: int) -> None:
        while len(self._streams.pending.get(join.lane, ())) > join.pending:
            row, waited = self._streams.wait(join.lane)
            self.exposed[row.position] += weight * waited

    def _repeat(self, row: Row, loop: program.Repeat, weight: int, room: int) -> None:
        trips = trips_of(loop)
        # Only the first trip can find a side stream busy with what came before the loop.
        fewest = 1 if self._streams.are_idle else 2
        unrolled = min(max(room // (row.size or 1), fewest), trips)
        for trip in range(1, unrolled + 1):
            begin, later = self.clock, trips - trip if trip == unrolled else 0
            self._run(loop.body, weight * (1 + later), room // unrolled)
            if later:
                end = self.clock + later * (self.clock - begin)
                self.events.append(Event(row, self.clock, end, later))
                self._streams.clock = end
