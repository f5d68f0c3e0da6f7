"""A tile's two dimensions, and how an array lies along them."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.tiles.views import TRANSPOSED_UNIT
from xla_lowering.codegen.tiling.positions import Axis, Computed, Position
from xla_lowering.ir.dtypes import DType

_MOST_SPREAD = 8  # Elements that are further apart than this are not worth loading with the gaps,
LONGEST_TABLE = 8192  # but a computed index may choose among so many. That is also a page.
_LANES_FOR_A_PAGE = 40  # A page costs as much as half so many loads of single elements.


class Dimension(NamedTuple):
    """It takes `step` places of its first axis at a time, and the whole of the others."""

    axes: tuple[Axis, ...]
    step: int
    size: int  # With its padding.

    @property
    def inner(self) -> int:
        return math.prod(axis.extent for axis in self.axes[1:])

    @property
    def extents(self) -> list[int]:
        return [self.step, *(axis.extent for axis in self.axes[1:])]

    @property
    def used(self) -> int:
        return self.step * self.inner


class Tiling(NamedTuple):
    """Any other axis takes one place at a time."""

    rows: Dimension | None = None  # It has one axis.
    lanes: Dimension | None = None

    def trips(self, axes: Sequence[Axis]) -> dict[Axis, int]:
        """Returns how many tiles there are along each of these axes."""
        steps = {axis: step for x in self if x for axis, step in zip(x.axes, x.extents)}
        return {axis: -(-axis.extent // steps.get(axis, 1)) for axis in axes}


class Along(NamedTuple):
    """How a position changes along one dimension."""

    dimension: Dimension
    strides: tuple[int, ...]
    shifts: tuple[tuple[Computed, int], ...]

    @staticmethod
    def of(position: Position, dimension: Dimension | None) -> Along | None:
        """Returns None if it does not change."""
        if not dimension:
            return None
        factors = dict(position.terms)
        strides = tuple(factors.get(axis, 0) for axis in dimension.axes)
        computed = [(x, n) for x, n in position.terms if isinstance(x, Computed)]
        shifts = [(x, n) for x, n in computed if not x.axes.isdisjoint(dimension.axes)]
        shifts.sort(key=lambda shift: shift[0].element.serial)
        return Along(dimension, strides, tuple(shifts)) if shifts or any(strides) else None

    @property
    def is_dense(self) -> bool:
        extents = self.dimension.extents
        dense = tuple(math.prod(extents[i + 1 :]) for i in range(len(extents)))
        return not self.shifts and self.strides == dense

    @property
    def table(self) -> int:
        """How far the shifts can move it."""
        return sum(abs(n) * (x.greatest - x.least) for x, n in self.shifts)

    @property
    def span(self) -> int:
        """From the first element that a tile may need to the last."""
        steps = zip(self.strides, self.dimension.extents)
        return 1 + self.table + sum(abs(stride) * (n - 1) for stride, n in steps)

    @property
    def pages(self) -> int:
        return -(-self.span // LONGEST_TABLE)


class Way(enum.Enum):
    """How the elements along the lanes get between an array and a tile."""

    DENSE = enum.auto()
    TRANSPOSED = enum.auto()
    GATHERED = enum.auto()  # On the chip, from a load of all that lies around them.
    PAGED = enum.auto()  # The same, from one page of a long table after another.
    ONE_BY_ONE = enum.auto()


class Access(NamedTuple):
    position: Position
    dtype: DType
    is_store: bool = False

    def along(self, tiling: Tiling) -> tuple[Along | None, Along | None]:
        """Returns its rows and its lanes. What changes along one dimension alone is a vector."""
        rows, lanes = (Along.of(self.position, dimension) for dimension in tiling)
        return (rows, lanes) if lanes else (None, rows)

    def way(self, rows: Along | None, lanes: Along) -> Way | None:
        """Returns None if it has none."""
        if lanes.is_dense:
            return Way.DENSE
        if self.dtype.bits == 64 or (rows and set(rows.shifts) & set(lanes.shifts)):
            return None
        if rows and rows.is_dense and len(lanes.strides) == 1:
            unit = max(TRANSPOSED_UNIT, 32 // self.dtype.itemsize)
            if not rows.dimension.size % unit and not lanes.dimension.size % TRANSPOSED_UNIT:
                return Way.TRANSPOSED
        is_near = lanes.span - lanes.table <= _MOST_SPREAD * lanes.dimension.size
        if is_near and lanes.table <= LONGEST_TABLE and not self.is_store:
            return Way.GATHERED
        if rows:
            return None
        is_table = is_near and not lanes.strides[0] and not self.is_store
        pays = lanes.pages * _LANES_FOR_A_PAGE <= lanes.dimension.used
        return Way.PAGED if is_table and pays else Way.ONE_BY_ONE
