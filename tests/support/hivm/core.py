"""The state of one core, and the count of what it does."""

import collections
import dataclasses

from support.hivm.errors import require
from support.hivm.memory import CAPACITY, poisoned

EVENTS = 8  # Between each two pipes.


@dataclasses.dataclass
class Tally:
    calls: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    loaded: int = 0  # Bytes, from global memory.
    stored: int = 0
    bursts: int = 0  # The contiguous runs in which the vector cores' DMA moved them.
    vector: int = 0  # Elements, through the vector unit.
    multiply_adds: int = 0  # On the cube.
    # Elements that went through the scalar unit, by the routine or op that sent them there.
    scalar: collections.Counter = dataclasses.field(default_factory=collections.Counter)


class Core:
    def __init__(self, block, sub_block, signals, tally):
        self.block = block
        self.sub_block = sub_block  # Which of a block's vector cores it is.
        self.signals = signals  # Between the cube and the vector cores, who share the counter.
        self.tally = tally
        self.routine = None  # The name of the one that is running.
        self._flags = collections.Counter()
        self._memories = {}

    def memory(self, space):
        if space not in self._memories:
            self._memories[space] = poisoned(CAPACITY[space])
        return self._memories[space]

    def count(self, view, scalar_columns=0):
        """Counts a view's elements, of which each row's first few go through the scalar unit."""
        scalar = view.rows * min(scalar_columns, view.width)
        self.count_scalar(scalar)
        self.tally.vector += view.size - scalar

    def count_scalar(self, elements):
        if elements:
            self.tally.scalar[self.routine] += elements

    def set_flag(self, source, target, event):
        require(0 <= event < EVENTS, f"there is no event {event}")
        self._flags[source, target, event] += 1

    def wait_flag(self, source, target, event):
        flag = source, target, event
        require(self._flags[flag], f"{target} waits for event {event}, which {source} never sets")
        self._flags[flag] -= 1

    def finish(self):
        left = list(+self._flags)
        require(not left, f"the next kernel would find these flags set: {left}")
