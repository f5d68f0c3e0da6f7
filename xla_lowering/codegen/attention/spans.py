"""The tiles along the queries or the keys, and those of them that a band leaves visible.

The cube sums whatever lies beyond a short tile. So the last tile is whole, and overlaps the one
before it.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from xla_lowering.codegen.attention.arrays import Span
from xla_lowering.codegen.tiles.language import Address, Extent, address
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.value import Value


@dataclasses.dataclass(frozen=True)
class Tiles:
    length: int
    size: int

    @property
    def count(self) -> int:
        return -(-self.length // self.size)

    @property
    def last_start(self) -> int:
        return self.length - self.size

    @property
    def overlaps(self) -> bool:
        return bool(self.length % self.size)

    def __getitem__(self, number: Value) -> Span:
        start = number * self.size
        return Span(ops.minimum(start, self.last_start) if self.overlaps else start, self.size)

    def shares(self, span: Span) -> Value:
        """Returns each position's weight in a sum over the tiles: a half, if two of them hold it.

        A weight of zero in one of the two would make a NaN of an infinity.
        """
        if not self.overlaps:
            return ops.full([self.size], 1, F32)
        at = span.positions()
        is_in_two = (at >= self.last_start) & (at < (self.count - 1) * self.size)
        return ops.select(is_in_two, ops.constant(0.5, F32), 1)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """For each tile of `own`, a loop over the tiles of `other` that are `band` positions ahead."""

    own: Tiles
    other: Tiles
    band: Band

    @property
    def _reach(self) -> tuple[int, int]:
        """From the start of a tile, to the first position that it sees and to the last."""
        least, most = (int(np.clip(x, -self.own.length, self.other.length)) for x in self.band)
        return least, most + self.own.size - 1

    def visible(self, span: Span) -> tuple[Value, Address]:
        """Returns the first of those tiles and their number, which is at least one."""
        other = self.other
        if self.band == Band() or other.count == 1:
            return address(0), other.count
        low, high = (ops.clamp(span.start + x, 0, other.length - 1) for x in self._reach)
        is_in_the_last = ops.clamp(high - (other.last_start - 1), 0, 1)
        last = ops.maximum(high / other.size, is_in_the_last * (other.count - 1))
        first = low / other.size if self.band.least > -math.inf else address(0)
        return first, ops.maximum(last - first, 0) + 1

    def trips(self, tasks: int, blocks: int, repeats: int = 1) -> Extent:
        """Returns the length of a task's loop, on average and on the busiest block."""
        own, other = self.own, self.other
        starts = np.minimum(np.arange(own.count) * own.size, own.last_start)
        low, high = (np.clip(starts + x, 0, other.length - 1) for x in self._reach)
        last = np.where(high >= other.last_start, other.count - 1, high // other.size)
        counts = np.resize(np.maximum(last - low // other.size, 0) + 1, tasks) * repeats
        busiest = np.bincount(np.arange(tasks) % blocks, counts).max()
        most = math.ceil(busiest / -(-tasks // blocks))
        return Extent(most, most, most, float(counts.mean()))
