"""The critical path of a program, over the main stream and the side streams."""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterable, Mapping

from xla_lowering import program
from xla_lowering.program import Lane


def lane_of(step: program.Step) -> Lane:
    return step.lane if isinstance(step, program.Collective | program.Transfer) else Lane.MAIN


class Streams:
    """A stream's work takes no longer for another's beside it."""

    def __init__(self, seconds: Mapping[int, float]) -> None:
        self._seconds = seconds  # Of each step, by its id.
        self._ends: dict[Lane, tuple[float, ...]] = collections.defaultdict(tuple)
        self.clock = 0.0  # The main stream's.

    def run(self, steps: Iterable[program.Step]) -> Streams:
        for step in steps:
            match step:
                case program.Join(_, lane, pending):
                    ends = self._ends[lane]
                    over = max(len(ends) - pending, 0)
                    self.clock, self._ends[lane] = max((self.clock, *ends[:over])), ends[over:]
                case program.While():
                    self.run((*step.test, *step.body))
                case program.Repeat():
                    self._repeat(step.body, step.count if isinstance(step.count, int) else 1)
                case program.Case():
                    slowest = max(map(self._branch, step.branches), key=lambda each: each.clock)
                    self.clock, self._ends = slowest.clock, slowest._ends
                case _ if lane := lane_of(step):
                    begin = max((self.clock, *self._ends[lane][-1:]))
                    self._ends[lane] += (begin + self._seconds[id(step)],)
                case _:
                    self.clock += self._seconds[id(step)]
        return self

    def _repeat(self, body: Iterable[program.Step], trips: int) -> None:
        """Only the first trip can find a side stream busy with what came before the loop."""
        if trips > 1 and any(self._ends.values()):
            self.run(body)
            trips -= 1
        if trips > 0:
            before = self.clock
            self.clock = before + (self.run(body).clock - before) * trips

    def _branch(self, steps: Iterable[program.Step]) -> Streams:
        other = copy.copy(self)
        other._ends = copy.copy(self._ends)
        return other.run(steps)
