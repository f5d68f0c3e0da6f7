"""The sums over one run of a program."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from xla_lowering.program import ARENA_SLOT, Collective, Launch, Program
from xla_lowering.report.rows import Row
from xla_lowering.report.streams import Streams, lane_of
from xla_lowering.target import Chip, Engine, Kernel


def payload(collective: Row) -> int:
    (kernel,) = collective.kernels
    return max(kernel.read, kernel.written)


@dataclasses.dataclass(frozen=True)
class Totals:
    rows: Sequence[Row]
    chip: Chip
    program: Program

    def _on_cube(self) -> Iterator[tuple[Kernel, int]]:
        for row in self.rows:
            yield from ((each, row.trips) for each in row.kernels if each.engine is Engine.CUBE)

    @property
    def bytes_moved(self) -> int:
        return sum(row.bytes_moved * row.trips for row in self.rows)

    @property
    def flops(self) -> int:
        """Of the products and the fused kernels. The library's other kernels keep theirs secret."""
        fused = sum(x.step.work.flops * x.trips for x in self.rows if isinstance(x.step, Launch))
        return fused + sum(kernel.flops * trips for kernel, trips in self._on_cube())

    @property
    def temp_bytes(self) -> int:
        """The calls take turns in one workspace."""
        workspaces = (sum(kernel.workspace for kernel in row.kernels) for row in self.rows)
        return self.program.slot_bytes[ARENA_SLOT] + max(workspaces, default=0)

    @property
    def hccl_bytes(self) -> int:
        """Each way of grouping the devices has a communicator."""
        groupings = {row.step.groups for row in self.rows if isinstance(row.step, Collective)}
        return self.chip.communicator_bytes * sum(any(g[1:] for g in each) for each in groupings)

    @property
    def pinned_bytes(self) -> int:
        return sum(self.program.slot_bytes[slot] for slot in self.program.pinned_slots)

    @property
    def peak_bytes(self) -> int:
        slots = self.program.slot_bytes  # A donated argument and its result have one.
        others = sum(slots) - slots[ARENA_SLOT] - self.pinned_bytes
        return others + self.temp_bytes + self.hccl_bytes

    @functools.cached_property
    def busy_seconds(self) -> float:
        """Of all the streams together."""
        return float(sum(row.seconds(self.chip) for row in self.rows))

    @property
    def side_seconds(self) -> float:
        return sum(row.seconds(self.chip) for row in self.rows if lane_of(row.step))

    @functools.cached_property
    def device_seconds(self) -> float:
        if not self.side_seconds:
            return self.busy_seconds
        each = {id(row.step): row._replace(trips=1).seconds(self.chip) for row in self.rows}
        return Streams(each).run(self.program.steps).clock

    @property
    def launch_seconds(self) -> float:
        return sum(row.launch_seconds(self.chip) for row in self.rows)

    @property
    def cube_share(self) -> float:
        """Of its peak, for the types that it multiplies."""
        least = sum(k.flops * trips / self.chip.cube_peak(k.bits) for k, trips in self._on_cube())
        return least and least / self.device_seconds
