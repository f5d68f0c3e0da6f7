"""A panel of an LU factorisation. `decompose/linalg/lu.py` says how one in progress is laid out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_lowering.codegen.attention.arrays import Strided
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.panels import lanes
from xla_lowering.codegen.panels.kernels import (
    fastest,
    generated,
    load_matrix,
    matrix_operand,
    twin_of,
)
from xla_lowering.codegen.panels.lanes import Lanes
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Builder, Extent, Kernel, padded
from xla_lowering.codegen.tiles.memory import BUDGET, on_chip_bytes
from xla_lowering.decompose.linalg import lu, matrices
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Type, Value
from xla_lowering.target import Chip

_NAME = "fused_elimination"
_MOST_STEPS = 4  # In one launch. Its kernel's length grows with their square.
_MOST_WAVES = 4  # Of tasks. Each repeats the search for the pivots, so more lose to the loop.
_SCALAR = Type(I32, ())
_Pick = Callable[[Value, Value], Value]  # Returns a column's element at a position.


def factors(columns: Value, start: Value, chip: Chip) -> Sequence[Value] | None:
    batch, width, _ = columns.shape
    ways = [(_one_by_one, *matrix_operand(columns))]
    if batch > chip.vector_cores:
        ways.append((_side_by_side, *lanes.operand(columns)))
    if results := fastest(((write(place, chip), [x, start]) for write, x, place in ways), chip):
        return results
    panel = lu.in_progress(columns)
    if batch * panel.shape[1] > _MOST_WAVES * chip.vector_cores:
        return None
    if not (steps := _most_steps(panel.shape, chip)):
        return None

    def advanced(panel: Value, done: Value, count: int) -> list[Value]:
        return _column_by_core(panel.shape, count, chip).launch([panel, done, start])

    (panel,) = matrices.repeat(width // steps, lambda i, x: advanced(x, i * steps, steps), [panel])
    if left := width % steps:
        (panel,) = advanced(panel, ops.constant(width - left, I32), left)
    return lu.finished(panel)


class _Step(NamedTuple):
    """One column's elimination. On the lanes a column is a row of a tile, and a number a vector."""

    pick: _Pick
    at: Value  # The row on the diagonal,
    best: Value  # and the pivot's, as a float.
    is_at: Value
    is_best: Value
    is_below: Value
    multipliers: Value

    @staticmethod
    def of(column: Value, at: Value, places: Value, height: int, pick: _Pick) -> _Step:
        """`places` is negative past the end of the column."""
        top = at.astype(F32)
        sizes = lu.pivot_sizes(column, places >= top)
        is_greatest = sizes.eq(ops.reduce(sizes, "maximum", [0]))
        best = ops.reduce(ops.select(is_greatest, places, height - 1), "minimum", [0])
        step = _Step(pick, at, best, places.eq(top), places.eq(best), places > top, column)
        column, pivot = step.swapped(column)
        return step._replace(multipliers=column / matrices.nonzero(pivot))

    def swapped(self, column: Value) -> tuple[Value, Value]:
        """Also returns its element in the pivot's row."""
        chosen = self.pick(column, self.best)
        displaced = ops.select(self.is_best, self.pick(column, self.at), column)
        return ops.select(self.is_at, chosen, displaced), chosen

    def applied(self, column: Value, lead: Value | None = None) -> Value:
        """`lead` is how far the column lies after the step's own, unless it is known to."""
        column, u = self.swapped(column)
        updated = column - self.multipliers * u
        if lead is not None:
            updated = ops.select(lead > 0, updated, ops.select(lead < 0, column, self.multipliers))
        return ops.select(self.is_below, updated, column)


def _within(start: Value, count: int, extent: int) -> Value:
    """A trial passes any number."""
    return ops.clamp(start, 0, extent - count)


def _twin(place: Strided) -> Graph:
    _, width, height = place.layout.shape
    places = [place, Strided(_SCALAR, Layout.dense(()))]
    return twin_of(places, lambda x, start: lu.by_columns(x, _within(start, width, height)))


def _places(rows: Extent) -> Value:
    places = ops.iota([rows.size], 0).astype(F32)
    return places if rows.is_full else ops.select(places < rows.most, places, -1)


def _pick(tile: Value, position: Value) -> Value:
    """From one column, or from each of a panel's."""
    if tile.rank == 1:
        return language.first_of_row(tile, position.astype(I32).astype(I64))
    starts = ops.iota(tile.shape[:1], 0) * tile.shape[1]
    return language.gather(tile, starts + position.astype(I32))[:, None]


@functools.lru_cache(256)
def _one_by_one(place: Strided, chip: Chip) -> Generated | None:
    """A core holds a whole panel, and takes each step in all its columns at once."""
    batch, width, height = place.layout.shape
    k = Builder([F32, I32, F32, I32, I32], min(batch, chip.vector_cores))
    columns, rows = (Extent.of(n, padded(n, F32)) for n in (width, height))
    start, places = _within(k.load(1, 0), width, height), _places(rows)

    def eliminate(j: Value, panel: Value, pivots: Value, order: Value) -> list[Value]:
        step = _Step.of(language.row(panel, j), start + j.astype(I32), places, height, _pick)
        lead = (ops.iota([columns.size], 0) - j.astype(I32)).astype(F32)
        panel = step.applied(panel, lead[:, None].broadcast_to(panel.shape))
        return [panel, ops.select(step.is_at, step.best, pivots), step.swapped(order)[0]]

    for member in k.tasks(batch):
        tiles = load_matrix(k, 0, place, member), ops.full(places.shape, 0, F32), places
        panel, *numbers = k.loop(width, eliminate, [language.copied(x) for x in tiles])
        k.store(2, member * width * height, [columns, rows], panel, height)
        for array, tile in enumerate(numbers, 3):
            k.store(array, member * height, [rows], tile)
    fits = on_chip_bytes(k.kernel) <= BUDGET
    return generated(_NAME, k.kernel, _twin(place), chip) if fits else None


@functools.lru_cache(256)
def _side_by_side(place: Strided, chip: Chip) -> Generated | None:
    _, width, height = place.layout.shape

    def write(on: Lanes) -> None:
        start, places = _within(on.k.load(1, 0), width, height), on.places(height)

        def eliminate(j: Value, panel: Value, pivots: Value, order: Value) -> list[Value]:
            def update(c: Value, panel: Value) -> list[Value]:
                # No row is below the pivot in a column that is finished.
                top = ops.select(c > j, step.at, height).astype(F32)
                column = step._replace(is_below=places > top).applied(on.row(panel, c))
                return [on.with_row(panel, c, column)]

            own = language.copied(on.row(panel, j))
            step = _Step.of(own, start + j.astype(I32), places, height, on.pick)
            own = ops.select(step.is_below, step.multipliers, step.swapped(own)[0])
            (panel,) = on.k.loop(width, update, [panel])
            pivots = ops.select(step.is_at, step.best, pivots)
            return [on.with_row(panel, j, own), pivots, step.swapped(order)[0]]

        initial = [
            on.load(0, place.layout),
            ops.full(places.shape, 0, F32),
            language.copied(places),
        ]
        panel, pivots, order = on.k.loop(width, eliminate, initial)
        for array, tile in enumerate([panel, pivots.astype(I32), order.astype(I32)], 2):
            on.store(array, tile)

    return lanes.kernel(_NAME, write, _twin(place), chip)


def _most_steps(shape: Shape, chip: Chip) -> int:
    counts = range(min(_MOST_STEPS, shape[1] - lu.FIRST), 0, -1)
    return next((n for n in counts if on_chip_bytes(_write(shape, n, chip)) <= BUDGET), 0)


def _corner(shape: Shape, count: int, done: Value, start: Value) -> tuple[Value, Value]:
    """Returns the column and the row of a launch's first step."""
    done = _within(done, count, shape[1] - lu.FIRST)
    return done + lu.FIRST, _within(start, shape[1] - lu.FIRST, shape[2]) + done


@functools.lru_cache(256)
def _column_by_core(shape: Shape, count: int, chip: Chip) -> Generated:
    def twin(panel: Value, done: Value, start: Value) -> list[Value]:
        return [lu.eliminate(panel, *_corner(shape, count, done, start), count)]

    graph = Graph.trace(twin, [Type(F32, shape), _SCALAR, _SCALAR])
    return generated(_NAME, _write(shape, count, chip), graph, chip)


@functools.lru_cache(256)
def _write(shape: Shape, count: int, chip: Chip) -> Kernel:
    """Cores cannot wait for each other. So each finds the next few pivots for itself, and then
    takes those steps in one column.
    """
    batch, width, height = shape
    k = Builder([F32, I32, I32, F32], min(batch * width, chip.vector_cores))
    rows = Extent.of(height, padded(height, F32))
    first, top = _corner(shape, count, k.load(1, 0), k.load(2, 0))
    places = _places(rows)
    for task in k.tasks(batch * width):
        member, own = language.coordinates(task, (batch, width))
        steps: list[_Step] = []
        for j in range(count):
            column = k.load(0, (member * width + (first + j).astype(I64)) * height, [rows])
            for step in steps:
                column = step.applied(column)
            steps.append(_Step.of(column, top + j, places, height, _pick))
        column = k.load(0, task * height, [rows])
        for j, step in enumerate(steps):
            column = step.applied(column, own.astype(I32) - (first + j))
            column = ops.select(step.is_at & own.eq(lu.PIVOTS), step.best, column)
        k.store(3, task * height, [rows], column)
    return k.kernel
