"""Arrays of any shape on the chip.

An array's tile lacks its axes of extent 1, pads the others, and has all but the last as its rows.
The padding holds anything.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

from xla_lowering.codegen.recurrences.on_chip import gathered
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Extent
from xla_lowering.codegen.tiles.views import is_possible
from xla_lowering.codegen.tiling.reductions import Fold, in_use, reduction_for, scanned
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL, I32, I64
from xla_lowering.ir.layout import Layout, Shape, coordinates, locate
from xla_lowering.ir.value import Value
from xla_lowering.target.tiles import round_up


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


def _movable(tile: Value) -> Value:
    """The vector unit moves no single bytes between lanes, nor the bits of a mask.

    The vendor's compiler brings the cube's result to a vector core only for arithmetic.
    """
    if tile.rank == 2 and tile.dtype.is_float and tile.op in ("dot", "result"):
        return language.copied(tile)
    return tile.astype(I32) if tile.dtype.bits <= 8 and tile.shape else tile


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Each method takes the shapes of arrays, and their tiles."""

    unit: int  # An axis is padded to a multiple of this.
    is_in_a_trip: Value  # True, but the vendor's compiler takes it to vary in the innermost loop.

    def padded(self, shape: Shape) -> Shape:
        return tuple(round_up(n, self.unit) if n > 1 else 1 for n in shape)

    def tile_shape(self, shape: Shape) -> Shape:
        extents = tuple(n for n in self.padded(shape) if n > 1)
        return extents if len(extents) < 2 else (math.prod(extents[:-1]), extents[-1])

    def places(self, shape: Shape) -> list[Value]:
        """Returns the place along each axis, in arrays that broadcast to the tile."""
        places, tile = [ops.constant(0, I32)] * len(shape), self.tile_shape(shape)
        if not tile:
            return places
        *others, last = long_axes(shape)
        places[last] = ops.iota(tile[-1:], 0)
        extents = [self.padded(shape)[axis] for axis in others]
        for axis, x in zip(others, language.coordinates(ops.iota(tile[:1], 0), extents)):
            places[axis] = x[:, None]
        return places

    def in_use(self, shape: Shape, axis: int, count: Value | int) -> Value:
        """Returns a mask of the places that are below `count` along an axis."""
        extent = self.padded(shape)[axis]
        along = tuple(n if i == axis else 1 for i, n in enumerate(shape))
        mask = in_use(Extent(extent, count, extent, extent))
        return self.view(mask, along, Layout.dense(along)._replace(shape=shape))

    def _at(self, tile: Value, shape: Shape, places: Sequence[Value], result: Shape) -> Value:
        terms = (x * n for x, n in zip(places, Layout.dense(self.padded(shape)).strides) if n)
        return self._gathered(tile, sum(terms, ops.constant(0, I32)), result)

    def _gathered(self, tile: Value, positions: Value, result: Shape) -> Value:
        flat = _movable(tile).reshape(tile.size) if tile.shape else tile
        wanted = self.tile_shape(result)
        positions = positions.broadcast_to(wanted) if positions.shape else positions
        return gathered(flat, positions).astype(tile.dtype).broadcast_to(wanted)

    def view(self, tile: Value, shape: Shape, layout: Layout) -> Value:
        wanted = self.tile_shape(layout.shape)
        if not tile.shape:
            return tile.broadcast_to(wanted)
        places = self.places(layout.shape)
        if (position := coordinates(layout, shape)) is None:  # It wraps around an axis.
            flat = sum(
                (x * n for x, n in zip(places, layout.strides)), ops.constant(layout.offset, I32)
            )
            return self._at(tile, shape, language.coordinates(flat, shape), layout.shape)
        moved = Layout.of(
            *locate(self.padded(layout.shape), position, Layout.dense(self.padded(shape)))
        )
        if (direct := _without_a_gather(tile, moved, wanted)) is not None:
            return direct
        terms = (x * n for x, n in zip(places, moved.strides) if n)
        return self._gathered(tile, sum(terms, ops.constant(moved.offset, I32)), layout.shape)

    def slice(self, tile: Value, shape: Shape, starts: Sequence[Value], part: Shape) -> Value:
        if (row := self._row(shape, starts, part)) is not None:
            return language.row(_movable(tile), row).astype(tile.dtype)
        return self._at(tile, shape, [x + at for x, at in zip(self.places(part), starts)], part)

    def rows(self, tile: Value, first: int, count: int) -> Value:
        if count == tile.shape[0]:
            return tile
        is_plain = tile.op != "view" or is_possible(tile[first : first + count])
        return (_movable(tile) if is_plain else language.copied(tile))[first : first + count]

    def updated(
        self, tile: Value, shape: Shape, update: Value, starts: Sequence[Value], part: Shape
    ) -> Value:
        if (row := self._row(shape, starts, part)) is not None:
            row += ops.select(self.is_in_a_trip, language.address(0), 1)  # It must vary.
            return language.with_row(_movable(tile), row, _movable(update)).astype(tile.dtype)
        cut = [axis for axis, n in enumerate(shape) if part[axis] < n]
        within = [x - at for x, at in zip(self.places(shape), starts)]
        if all(part[axis] == 1 for axis in cut):
            spread = self.view(update, part, Layout.dense(part)._replace(shape=shape))
        else:
            spread = self._at(update, part, within, shape)
        is_inside = ops.constant(True, BOOL)
        for axis in cut:
            is_inside &= ops.clamp(within[axis], 0, part[axis] - 1).eq(within[axis])
        return ops.select(is_inside, spread, tile)

    def _row(self, shape: Shape, starts: Sequence[Value], part: Shape) -> Value | None:
        """Returns its place in the tile, if the part is one whole row."""
        if len(axes := long_axes(shape)) < 2 or long_axes(part) != axes[-1:]:
            return None
        if part[axes[-1]] != shape[axes[-1]]:
            return None
        strides = Layout.dense(self.padded(shape)[: axes[-1]]).strides
        return sum((starts[i].astype(I64) * strides[i] for i in axes[:-1]), language.address(0))

    def concatenate(self, node: Value, parts: Sequence[Value]) -> Value:
        axis, shapes = node.attrs["axis"], [x.shape for x in node.operands]
        is_of_rows = len(axes := long_axes(node.shape)) > 1 and axis == axes[0]
        if is_of_rows and not any(shape[axis] % self.unit for shape in shapes):
            return ops.concatenate(list(map(_movable, parts)), 0).astype(node.dtype)
        whole = ops.full(self.tile_shape(node.shape), 0, node.dtype)
        offsets = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
        for tile, shape, at in zip(parts, shapes, offsets):
            starts = [ops.constant(at * (i == axis), I32) for i in range(node.rank)]
            whole = self.updated(whole, node.shape, tile, starts, shape)
        return whole

    def take(self, node: Value, tile: Value, index: Value) -> Value:
        axis, places = node.attrs["axis"], self.places(node.shape)
        spread = Layout.of(node.shape, [int(i == axis) for i in range(node.rank)])
        places[axis] = self.view(index.astype(I32), node.operands[1].shape, spread)
        return self._at(tile, node.operands[0].shape, places, node.shape)

    def reduce(self, node: Value, tile: Value) -> Value:
        fold, shape = reduction_for(node), node.operands[0].shape
        axes = [axis for axis in long_axes(shape) if axis in node.attrs["axes"]]
        if not axes:
            return tile
        state = [x.broadcast_to(tile.shape) for x in fold.state(tile, self.places(shape)[axes[0]])]
        for axis in axes:
            state = [self._filled(state[0], shape, axis, fold.identity[0]), *state[1:]]
            state, shape = self._reduced(fold, state, shape, axis), ops.with_extent(shape, axis, 1)
        return fold.result(state)

    def _reduced(self, fold: Fold, state: Sequence[Value], shape: Shape, axis: int) -> list[Value]:
        axes, extent = long_axes(shape), self.padded(shape)[axis]
        if axis == axes[-1]:
            state = fold.reduce(state, state[0].rank - 1)
        elif axis == axes[0]:
            state = fold.reduce([x.reshape(extent, -1) for x in state], 0)
        else:
            order = [axis, *(i for i in range(len(shape)) if i != axis)]
            padded = self.padded(shape)
            moved = [self.view(x, padded, Layout.dense(padded).transposed(order)) for x in state]
            state = fold.reduce([x.reshape(extent, -1) for x in moved], 0)
        return [x.reshape(*self.tile_shape(ops.with_extent(shape, axis, 1))) for x in state]

    def _filled(self, tile: Value, shape: Shape, axis: int, filler: Value | int) -> Value:
        """Returns the tile with this number in its padding along an axis."""
        if shape[axis] == self.padded(shape)[axis]:
            return tile
        return ops.select(self.in_use(shape, axis, shape[axis]), tile, filler)

    def scan(self, node: Value, tile: Value) -> Value:
        fold, axis, axes = Fold(node), node.attrs["axis"], long_axes(node.shape)
        if axis not in axes:
            return tile
        if len(axes) > 2 and axis != axes[-1]:
            raise Refusal("no kernel has a scan across the rows of a block with three axes")
        x = self._filled(fold.state(tile, tile)[0], node.shape, axis, fold.identity[0])
        along = x.rank - 1 if axis == axes[-1] else 0
        length = self.padded(node.shape)[axis]
        return fold.result([scanned(x, fold.kind, along, length, node.attrs["reverse"])])

    def factors(self, product: Value, a: Value, b: Value) -> list[Value]:
        """Returns the operands of a product, as the cube can take them."""
        left, right = (x.shape for x in product.operands)
        return [language.factor(self._filled(*x, 0)) for x in ((a, left, 2), (b, right, 1))]


def _without_a_gather(tile: Value, layout: Layout, wanted: Shape) -> Value | None:
    """Returns a view that is a broadcast, a transpose or a run of whole rows."""
    layout = layout.collapsed()
    if not wanted or layout.bounds[0] < 0 or layout.bounds[1] >= tile.size:
        return None
    if layout.is_dense and layout.size == tile.size:
        return tile.reshape(*wanted) if tile.shape == wanted or tile.dtype is not BOOL else None
    moved = views.strided(_movable(tile), *layout)
    if not all(map(is_possible, (moved, moved.reshape(*wanted)))):
        return None
    return moved.reshape(*wanted).astype(tile.dtype)
