"""The clock of a card's streams. Work on one stream does not slow another."""

from __future__ import annotations

import collections
from typing import Generic, NamedTuple, TypeVar

from xla_lowering.program import Lane

_Work = TypeVar("_Work")


class Interval(NamedTuple, Generic[_Work]):
    work: _Work
    begin: float
    end: float


class Streams(Generic[_Work]):
    """The main stream queues work on the side streams, and waits for that work when it must."""

    def __init__(self) -> None:
        self.clock = 0.0  # The main stream's.
        # For each side stream, the work that the main stream has not waited for, oldest first.
        self.pending: dict[Lane, collections.deque[Interval[_Work]]] = {}

    @property
    def are_idle(self) -> bool:
        return not any(self.pending.values())

    def start(self, work: _Work, lane: Lane, seconds: float) -> Interval[_Work]:
        if lane is Lane.MAIN:
            interval = Interval(work, self.clock, self.clock + seconds)
            self.clock = interval.end
            return interval
        queue = self.pending.setdefault(lane, collections.deque())
        begin = max(self.clock, queue[-1].end) if queue else self.clock
        queue.append(Interval(work, begin, begin + seconds))
        return queue[-1]

    def wait(self, lane: Lane) -> tuple[_Work, float]:
        """Waits for a side stream's oldest work. Returns that work, and how long the wait was."""
        work, _, end = self.pending[lane].popleft()
        waited = max(end - self.clock, 0)
        self.clock = max(self.clock, end)
        return work, waited
