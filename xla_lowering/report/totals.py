"""The sums over one run of a program. Most compiles need few of them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence

from xla_lowering.host import HostFunction
from xla_lowering.program import Lane, Launch, Program
from xla_lowering.provenance import Provenance
from xla_lowering.report.launches import Launches
from xla_lowering.report.lines import Line, lines_of
from xla_lowering.report.memory import Memory
from xla_lowering.report.rows import Row, rows_of
from xla_lowering.report.timeline import Timeline
from xla_lowering.target import Engine, Kernel, Target
from xla_lowering.target.accuracy import is_checked


def payload(collective: Row) -> int:
    (kernel,) = collective.kernels
    return max(kernel.read, kernel.written)


class Totals:
    def __init__(
        self,
        program: Program,
        host_functions: Sequence[HostFunction],
        provenance: Provenance,
        target: Target,
    ) -> None:
        self.program, self.target, self.chip = program, target, target.chip
        self.rows = rows_of(program, target, host_functions)
        self.memory = Memory(program, provenance, self.rows, self.chip)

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

    def timeline(self, room: int = 0) -> Timeline:
        return Timeline(self.program.steps, self.rows, room)

    @functools.cached_property
    def _exposed(self) -> list[float]:
        return self.timeline().exposed

    @functools.cached_property
    def _exposed_kernels(self) -> list[tuple[Row, Kernel, float]]:
        """Each kernel has its share of the time by which its row lengthens a run."""
        return [
            (row, kernel, seconds * self.chip.seconds(kernel) / row.seconds)
            for row, seconds in zip(self.rows, self._exposed)
            if seconds
            for kernel in row.kernels
        ]

    @functools.cached_property
    def device_seconds(self) -> float:
        return float(sum(self._exposed))

    @functools.cached_property
    def seconds_by_source(self) -> dict[str, float]:
        seconds = collections.defaultdict[str, float](float)
        for row, exposed in zip(self.rows, self._exposed):
            seconds[row.source] += exposed
        return dict(seconds)

    @property
    def busy_seconds(self) -> float:
        """Of all the streams together."""
        return sum(row.trips * row.seconds for row in self.rows)

    @property
    def side_seconds(self) -> float:
        return sum(row.trips * row.seconds for row in self.rows if row.lane is not Lane.MAIN)

    @functools.cached_property
    def launches(self) -> Launches:
        return Launches(self.program, self.rows, self.target)

    @functools.cached_property
    def lines(self) -> list[Line]:
        return lines_of(self._exposed_kernels, self.chip)

    @property
    def cube_share(self) -> float:
        """Of its peak, for the types that it multiplies."""
        least = sum(k.flops * trips / self.chip.cube_peak(k.bits) for k, trips in self._on_cube())
        return least and least / self.device_seconds

    @functools.cached_property
    def unchecked_share(self) -> float:
        unchecked = sum(
            seconds
            for row, kernel, seconds in self._exposed_kernels
            if row.kind == "kernel" or not is_checked(kernel)
        )
        return unchecked and unchecked / self.device_seconds
