"""One tile of a box: where it lies, and how arrays are loaded into it and stored from it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Builder, Extent, address, padded
from xla_lowering.codegen.tiling.boxes import Write
from xla_lowering.codegen.tiling.dimensions import (
    LONGEST_TABLE,
    Access,
    Along,
    Dimension,
    Tiling,
    Way,
)
from xla_lowering.codegen.tiling.positions import Axis, Computed, Position
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import I32, I64
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value, aligned, make

_LONGEST_PERIOD = 8


@dataclasses.dataclass
class Frame:
    """A tile's values broadcast to [rows, lanes], or to [lanes] if the tiling has no rows."""

    builder: Builder
    sizes: Sequence[int]  # Of the kernel's arrays.
    tiling: Tiling
    totals: Mapping[Value, Value]  # Of the reductions so far.
    starts: dict[Axis, Value] = dataclasses.field(default_factory=dict)
    _steps: dict[Axis, Extent] = dataclasses.field(default_factory=dict)  # The places in use.
    _tiles: dict[Value, Value] = dataclasses.field(default_factory=dict)

    def entered(self, tiling: Tiling, axes: Sequence[Axis], trip: Value) -> Frame:
        """Returns the frame of one of the tiles along more axes."""
        trips, starts, steps = tiling.trips(axes), dict(self.starts), dict(self._steps)
        dimensions = {x.axes[0]: x for x in tiling if x}
        for axis, place in zip(trips, language.coordinates(trip, list(trips.values()))):
            if dimension := dimensions.get(axis):
                place, steps[axis] = Extent.of_part(place, dimension.step, axis.extent)
            starts[axis] = place
        return Frame(
            self.builder, self.sizes, tiling, self.totals, starts, steps, dict(self._tiles)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        rows, lanes = self.tiling
        width = lanes.size if lanes else 1
        return (rows.size, width) if rows else (width,) if lanes else ()

    def extent(self, dimension: Dimension) -> Extent:
        (_, count, most, mean), inner = self._steps[dimension.axes[0]], dimension.inner
        return Extent(dimension.size, count * inner, most * inner, mean * inner)

    def spread(self, vector: Value, dimension: Dimension) -> Value:
        """Returns a vector along one of the dimensions as a tile's value."""
        return vector[:, None] if dimension is self.tiling.rows else vector

    def tile(self, element: Value) -> Value:
        tiles = self._tiles
        for x in ancestors([element], stop=tiles):
            if x.op == "read":
                tiles[x] = self._load(x.attrs["array"], Access(x.attrs["position"], x.dtype))
            elif x.op == "count":
                tiles[x] = self.count(x.attrs["position"])
            elif x.op == "total":
                tiles[x] = self.totals[x.attrs["of"]]
            elif x.op == "constant":
                tiles[x] = x
            else:
                operands = aligned([tiles[y] for y in x.operands], x.dtype)
                tiles[x] = make(x.op, operands, x.dtype, operands[0].shape)
        return tiles[element]

    def count(self, position: Position) -> Value:
        """Returns the position of each element."""
        total = ops.constant(0, I32)
        for dimension in self.tiling:
            if along := Along.of(position, dimension):
                total = total + self.spread(_counted(along), along.dimension)
        for x, factor in _computed(position):
            total = total + self.tile(x.element).astype(I32) * factor
        return total + self._corner(position).astype(I32)

    def _corner(self, position: Position) -> Value:
        """Returns the part of a position that the axes give to the tile's first element."""
        axes = sorted((x, n) for x, n in position.terms if isinstance(x, Axis))
        return sum((self.starts[x] * n for x, n in axes), address(position.constant))

    def _offset(self, position: Position) -> Value:
        """Returns the part of a position that the whole tile shares."""
        tiled = {axis for x in self.tiling if x for axis in x.axes}
        shared = [(x, n) for x, n in _computed(position) if tiled.isdisjoint(x.axes)]
        return sum((self._scalar(x).astype(I64) * n for x, n in shared), self._corner(position))

    def _scalar(self, x: Computed) -> Value:
        tile = self.tile(x.element)
        return tile[(0,) * tile.rank]

    def _vector(self, tile: Value, dimension: Dimension) -> Value:
        """Undoes `spread`."""
        if dimension is self.tiling.rows:
            return tile.broadcast_to((dimension.size, 1))[:, 0]
        return tile.broadcast_to((dimension.size,))

    def _shifts(self, along: Along) -> list[tuple[Value, int]]:
        tiles = [(self.tile(x.element).astype(I32), n) for x, n in along.shifts]
        return [(self._vector(tile, along.dimension), n) for tile, n in tiles]

    def _as_rows(self, along: Along | None) -> tuple[list[Extent], dict]:
        """Returns a copy's first extent, and where its rows lie, if each place is a row."""
        if not along:
            return [], {}
        stride, shifts = along.strides[0], self._shifts(along)
        if along.strides[1:]:
            stride, shifts = 0, [*zip(_coordinates(along.dimension), along.strides), *shifts]
        return [self.extent(along.dimension)], {"stride": stride, "shifts": shifts}

    def _load(self, array: int, access: Access) -> Value:
        k, (rows, lanes) = self.builder, access.along(self.tiling)
        offset = self._offset(access.position)
        if not lanes:
            return k.load(array, offset).astype(access.dtype)

        def by_rows(along: Along | None, start: Value, row: Extent) -> Value:
            extents, where = self._as_rows(along)
            return k.load(array, start, [*extents, row], **where)

        match access.way(rows, lanes):
            case Way.DENSE:
                tile = by_rows(rows, offset, self.extent(lanes.dimension))
            case Way.TRANSPOSED:
                assert rows
                tile = _movable(by_rows(lanes, offset, self.extent(rows.dimension))).transpose(
                    [1, 0]
                )
            case Way.GATHERED:
                first, run, places = self._around(lanes, access, self.sizes[array])
                near = _movable(by_rows(rows, offset + first, run))
                if rows:
                    places = ops.iota((rows.dimension.size, 1), 0) * run.size + places
                tile = language.gather(near, places)
            case Way.PAGED:
                first, run, places = self._around(lanes, access, self.sizes[array])
                tile = _paged(k, array, offset + first, run.most, places)
            case _:
                slot = Extent.of(1, padded(1, access.dtype))
                slots = _movable(by_rows(lanes, offset, slot))
                tile = language.gather(slots, ops.iota(slots.shape[:1], 0) * slot.size)
        tile = tile.astype(access.dtype)
        return tile if rows else self.spread(tile, lanes.dimension)

    def _around(self, lanes: Along, access: Access, size: int) -> tuple[Value, Extent, Value]:
        """Returns the start and extent of the run that holds a row's elements, and their places.

        The run takes whole periods of a short stride, so that `x[::2]` and `x[1::2]` share a load.
        """
        position, dimension = access.position, lanes.dimension
        period = math.gcd(size, *(n for _, n in position.terms))
        period = period if period <= _LONGEST_PERIOD else 1
        _, count, most, mean = self._steps[dimension.axes[0]]
        outer, *strides = lanes.strides
        inner = [min(stride * (n - 1), 0) for stride, n in zip(strides, dimension.extents[1:])]
        table = [min(x.least * n, x.greatest * n) for x, n in lanes.shifts]
        first = address(
            (count - 1) * min(outer, 0) + sum(inner + table) - position.constant % period
        )
        longest = lanes.span + period - 1
        length = longest - (most - count) * abs(outer) if outer else longest
        run = Extent(
            padded(longest, access.dtype), length, longest, longest - (most - mean) * abs(outer)
        )
        places = sum((x * n for x, n in self._shifts(lanes)), _counted(lanes)) - first.astype(I32)
        # A lane that is not in use must still stay on the chip.
        return first, run, ops.clamp(places, 0, run.size - 1)

    def store(self, write: Write, tile: Value) -> None:
        k, access = self.builder, Access(write.position, tile.dtype, is_store=True)
        (rows, lanes), offset = access.along(self.tiling), self._offset(write.position)

        def by_rows(along: Along | None, row: Extent, tile: Value) -> None:
            extents, where = self._as_rows(along)
            k.store(write.array, offset, [*extents, row], tile, atomic=write.atomic, **where)

        slot = Extent.of(1, padded(1, tile.dtype))
        if not lanes:
            return by_rows(None, slot, tile[(0,) * tile.rank])
        tile = tile.broadcast_to(self.shape) if rows else self._vector(tile, lanes.dimension)
        match access.way(rows, lanes):
            case Way.DENSE:
                by_rows(rows, self.extent(lanes.dimension), tile)
            case Way.TRANSPOSED:
                assert rows
                by_rows(lanes, self.extent(rows.dimension), _movable(tile).transpose([1, 0]))
            case _:
                by_rows(lanes, slot, tile[:, None])


def _paged(k: Builder, array: int, first: Value, length: int, places: Value) -> Value:
    """Returns the elements at these places of a table that is too long to be on the chip."""
    dtype, pages = k.kernel.arrays[array], -(-length // LONGEST_TABLE)
    size = padded(-(-length // pages), dtype)

    def turn(page: Value, found: Value) -> list[Value]:
        start, extent = Extent.of_part(page, size, length)
        table = _movable(k.load(array, first + start, [extent]))
        within = places - start.astype(I32)
        taken = language.gather(table, ops.clamp(within, 0, size - 1))
        return [ops.select(within < 0, found, taken)]  # A later page corrects a place beyond this.

    return k.loop(pages, turn, [_movable(ops.full(places.shape, 0, dtype))])[0]


def _computed(position: Position) -> list[tuple[Computed, int]]:
    terms = [(x, n) for x, n in position.terms if isinstance(x, Computed)]
    return sorted(terms, key=lambda term: term[0].element.serial)


def _coordinates(dimension: Dimension) -> list[Value]:
    return language.coordinates(ops.iota([dimension.size], 0), dimension.extents)


def _counted(along: Along) -> Value:
    """Returns what the axes add to the position, from the first lane to each."""
    lanes = ops.iota([along.dimension.size], 0)
    if along._replace(shifts=()).is_dense:
        return lanes
    steps = [x * n for x, n in zip(_coordinates(along.dimension), along.strides) if n]
    return sum(steps, ops.full(lanes.shape, 0, I32))


def _movable(tile: Value) -> Value:
    """The vector unit moves no single bytes between lanes."""
    return tile.astype(I32) if tile.dtype.bits <= 8 else tile
