"""Chooses a box's tiles: along which axes they lie, and how large they are.

The estimates here only rank the choices. The kernel that is written has a cost of its own.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence

from xla_lowering.codegen.tiles.views import TRANSPOSED_UNIT
from xla_lowering.codegen.tiling.dimensions import Access, Dimension, Tiling, Way
from xla_lowering.codegen.tiling.positions import Axis
from xla_lowering.target import Chip
from xla_lowering.target.access import BLOCK_BYTES
from xla_lowering.target.tiles import round_up

_VECTOR = 64  # Elements. An instruction takes so many at once.
_WIDTHS = 2048, 512, 256, 128, _VECTOR  # Of tiles that do not take whole rows.
_FOR_EACH_PAGE = 9  # Instructions.
_FEWEST_TO_SHARE = 1024  # Elements. A core that gets fewer mostly waits for its instructions.


@dataclasses.dataclass(frozen=True)
class Job:
    """One piece of a box. The cores share its rows, and each runs over the columns."""

    chip: Chip
    capacity: int  # The most elements in a tile.
    kept: Sequence[Axis]
    combined: Sequence[Axis]
    accesses: Sequence[Access]
    instructions: int  # For each element.
    sweeps: int = 1
    is_scan: bool = False

    @property
    def _unit(self) -> int:
        """Rows of a multiple of this are aligned in every type."""
        return BLOCK_BYTES // min([4, *(x.dtype.itemsize for x in self.accesses)])

    def best(self) -> Tiling | None:
        return self._cheapest(list(dict.fromkeys(self._tilings())))

    def best_beside(self, other: Tiling) -> Tiling | None:
        """Returns the best of those that divide the rows as another piece's does."""
        if other.lanes and not other.lanes.axes[0].is_column:
            room = self.capacity // other.lanes.size
            axes = self.combined[-1:] if self.is_scan else self.combined
            rows = [self._rows(axis, room, other.lanes.axes) for axis in axes]
            return self._cheapest([Tiling(each, other.lanes) for each in (*rows, None)])
        room = self.capacity // (other.rows.size if other.rows else 1)
        lanes = [self._lanes(axes, room, self._unit) for axes in self._runs(self.combined)]
        return self._cheapest([Tiling(other.rows, each) for each in lanes] or [Tiling(other.rows)])

    def _cheapest(self, tilings: Sequence[Tiling]) -> Tiling | None:
        cycles = list(map(self._cycles, tilings))
        return None if min(cycles) == math.inf else tilings[cycles.index(min(cycles))]

    def _runs(self, axes: Sequence[Axis]) -> Iterator[tuple[Axis, ...]]:
        """Yields the axes that the lanes might take: the innermost, or one that has neighbours."""
        for i in reversed(range(len(axes))):
            yield tuple(axes[i:])
            if math.prod(axis.extent for axis in axes[i:]) >= 16 * _VECTOR:
                break
        if not (self.is_scan and axes is self.combined):
            yield from ((axis,) for axis in axes[:-1])

    def _tilings(self) -> Iterator[Tiling]:
        if not self.kept and not self.combined:
            yield Tiling()
        for axes in (*self._runs(self.combined), *self._runs(self.kept)):
            others = self.kept if axes[0].is_column or not self.combined else self.combined
            if self.is_scan and others is self.combined:
                others = others[-1:]
            for row_axis in (*(axis for axis in reversed(others) if axis not in axes), None):
                unit = self._unit
                if row_axis and self._transposes(row_axis, axes):
                    unit = max(unit, TRANSPOSED_UNIT)
                for width in (self.capacity, *_WIDTHS) if row_axis else [self.capacity]:
                    lanes = self._lanes(axes, min(width, self.capacity), unit)
                    rows = row_axis and self._rows(row_axis, self.capacity // lanes.size, axes)
                    yield self._shared(Tiling(rows, lanes), unit)

    def _transposes(self, row_axis: Axis, lane_axes: Sequence[Axis]) -> bool:
        factors = [dict(x.position.terms) for x in self.accesses]
        return len(lane_axes) == 1 and any(
            x.get(row_axis) == 1 and lane_axes[0] in x for x in factors
        )

    @staticmethod
    def _lanes(axes: tuple[Axis, ...], most: int, unit: int) -> Dimension:
        inner = math.prod(axis.extent for axis in axes[1:])
        aligned = unit // math.gcd(inner, unit)  # So many steps fill their rows.
        step = _even_step(axes[0].extent, max(most // inner, 1), aligned)
        return Dimension(axes, step, round_up(step * inner, unit))

    def _rows(self, axis: Axis, most: int, lane_axes: Sequence[Axis]) -> Dimension | None:
        unit = max(self._unit, TRANSPOSED_UNIT) if self._transposes(axis, lane_axes) else 1
        unit = unit if most >= unit else 1
        step = _even_step(axis.extent, max(most, 1), unit)
        return Dimension((axis,), step, round_up(step, unit)) if step > 1 else None

    def _shared(self, tiling: Tiling, unit: int) -> Tiling:
        """Returns it with smaller tiles, if that gives work to cores that would wait."""
        rows, lanes = tiling
        assert lanes
        trips, cores = tiling.trips(self.kept), self.chip.vector_cores
        tasks = math.prod(trips.values())
        size = math.prod(axis.extent for axis in (*self.kept, *self.combined))
        wanted = min(round_up(tasks, cores), size // _FEWEST_TO_SHARE)
        axis = rows.axes[0] if rows and rows.axes[0] in trips else lanes.axes[0]
        if axis not in trips or (parts := wanted * trips[axis] // tasks) <= trips[axis]:
            return tiling
        step = -(-axis.extent // parts)
        if axis in lanes.axes:
            most = round_up(max(step * lanes.inner, _VECTOR), unit)
            return Tiling(rows, self._lanes(lanes.axes, min(most, lanes.size), unit))
        if self._transposes(axis, lanes.axes):
            step = round_up(step, unit)
        return Tiling(self._rows(axis, min(step, rows.step if rows else 1), lanes.axes), lanes)

    def _cycles(self, tiling: Tiling) -> float:
        chip, lanes = self.chip, tiling.lanes
        height, width = (x.size if x else 1 for x in tiling)
        tasks, trips = (math.prod(tiling.trips(x).values()) for x in (self.kept, self.combined))
        instruction = max(chip.run_cycles, height * width / _VECTOR)
        pipes = collections.defaultdict(float, vector=self.instructions * instruction)
        if self.is_scan and lanes and lanes.axes[0].is_column:
            step = height * width * chip.shuffle_cycles + 8 * instruction
            pipes["vector"] += math.log2(width) * step
        elif self.is_scan:
            pipes["vector"] += math.log2(2 * height) * 3 * instruction
        if self.combined and lanes and lanes.axes[0].is_column and trips == 1:
            pipes["vector"] += self.sweeps * self._in_runs(height, width)
        for access in self.accesses:
            for pipe, cycles in self._copy_cycles(access, tiling).items():
                pipes[pipe] += cycles * (self.sweeps if trips > 1 and not access.is_store else 1)
        each = max(pipes.values()) + sum(pipes.values()) / 8  # Of two alike, the leaner is better.
        return -(-tasks // chip.vector_cores) * trips * each

    def _in_runs(self, count: int, length: int) -> float:
        return count * min(max(length, 8) * 2 * self.chip.shuffle_cycles, self.chip.run_cycles)

    def _copy_cycles(self, access: Access, tiling: Tiling) -> dict[str, float]:
        chip, (rows, lanes) = self.chip, access.along(tiling)
        if not lanes:
            return {}
        height, width = rows.dimension.used if rows else 1, lanes.dimension.size
        way = access.way(rows, lanes)
        match way:
            case Way.DENSE:
                along, length = rows, lanes.dimension.used
            case Way.TRANSPOSED:
                along, length = lanes, height
            case Way.GATHERED | Way.PAGED:
                along, length = rows, lanes.span
            case Way.ONE_BY_ONE:
                along, length = lanes, 1
            case None:
                return {"memory": math.inf}
        count = along.dimension.used if along else 1
        if along and (along.shifts or along.strides[1:] or along.strides[0] < length):
            runs = count * chip.run_cycles
        elif along and (along.strides[0] > length or length % self._unit):
            runs = self._in_runs(count, length)
        else:
            runs = 0
        shuffle = 0 if way is Way.DENSE else height * width * chip.shuffle_cycles
        if way is Way.PAGED:
            shuffle = lanes.pages * (shuffle + _FOR_EACH_PAGE * chip.run_cycles)
        per_byte = chip.clock * chip.vector_cores / chip.memory_rate
        return {
            "memory": count * length * access.dtype.itemsize * per_byte,
            "store" if access.is_store else "load": chip.run_cycles + runs,
            "vector": shuffle,
        }


def _even_step(extent: int, most: int, unit: int) -> int:
    """Returns a step of `most` at the most, and in units if it can be, that leaves a long tail."""
    if extent <= most:
        return extent
    unit = unit if most >= unit else 1
    parts = -(-extent // (most // unit * unit))
    return round_up(-(-extent // parts), unit)
