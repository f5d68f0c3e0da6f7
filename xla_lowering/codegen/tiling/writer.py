"""Writes a box in the tile language: find the tile, sweep along its rows, and store."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from xla_lowering.codegen.fusion.group import Group, Sweep
from xla_lowering.codegen.tiles.language import Builder, address
from xla_lowering.codegen.tiling.boxes import Box, Piece
from xla_lowering.codegen.tiling.dimensions import Dimension, Tiling
from xla_lowering.codegen.tiling.frame import Frame
from xla_lowering.codegen.tiling.reductions import (
    Fold,
    State,
    in_each_row,
    in_use,
    reduction_for,
    scanned,
)
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.value import Value


def tasks_of(box: Box, tilings: Sequence[Tiling]) -> int:
    return math.prod(tilings[0].trips(box.rows.axes).values())


def write_box(k: Builder, group: Group, box: Box, tilings: Sequence[Tiling]) -> None:
    """Each piece has a tiling, and they all divide the rows alike."""
    graph, totals = group.primitives, dict[Value, Value]()
    sizes = [x.size for x in (*graph.parameters, *graph.results)]
    for task in k.tasks(tasks_of(box, tilings)):
        rows = Frame(k, sizes, tilings[0], totals).entered(tilings[0], box.rows.axes, task)
        pieces = [_Columns(rows, *each) for each in zip(box.pieces, tilings)]
        if graph.results[0].op == "scan":
            _scan(graph.results[0], pieces)
            continue
        for sweep in group.sweeps:
            states = [piece.sweep(sweep) for piece in pieces]
            for node, of_pieces in zip(sweep.reductions, zip(*states)):
                fold = reduction_for(node)
                totals[node] = fold.result(functools.reduce(fold.combine, of_pieces))
        for write in box.writes:
            rows.store(write, rows.tile(write.element))


def _scan(node: Value, pieces: Sequence[_Columns]) -> None:
    fold, reverse = Fold(node), node.attrs["reverse"]
    (carry,) = fold.identity
    for piece in pieces[::-1] if reverse else pieces:
        carry = piece.scan(fold, carry, reverse)


class _Columns:
    """The tiles along one piece of some rows."""

    def __init__(self, rows: Frame, piece: Piece, tiling: Tiling) -> None:
        self._piece, self._builder = piece, rows.builder
        self._trips = math.prod(tiling.trips(piece.columns.axes).values())
        # If there is only one, all sweeps share its values, which so stay on the chip.
        self._frame: Callable[[Value], Frame] = functools.partial(
            rows.entered, tiling, piece.columns.axes
        )
        if self._trips == 1:
            only = self._frame(address(0))
            self._frame = lambda _: only
        self._shape = Frame(rows.builder, (), tiling, {}).shape
        self._columns: Dimension | None = next(
            (x for x in tiling if x and x.axes[0].is_column), None
        )
        self._axis = len(self._shape) - 1 if self._columns is tiling.lanes else 0
        self._is_along = self._columns is tiling.lanes

    def _masked(self, frame: Frame, state: State, identity: State) -> list[Value]:
        if self._columns and not (extent := frame.extent(self._columns)).is_full:
            mask = frame.spread(in_use(extent), self._columns)
            state = [ops.select(mask, state[0], identity[0]), *state[1:]]
        return [x.broadcast_to(self._shape) for x in state]

    def _by_row(self, x: Value) -> Value:
        """Returns a tile without its columns as a tile's value."""
        return x[:, None] if self._is_along and x.rank else x

    def sweep(self, sweep: Sweep) -> list[State]:
        """Returns each reduction's state for these columns."""
        piece, folds = self._piece, list(map(reduction_for, sweep.reductions))

        def visit(trip: Value) -> list[State]:
            frame = self._frame(trip)
            column = frame.count(piece.columns.position)
            states = [fold.state(frame.tile(piece.operands[fold.node]), column) for fold in folds]
            for write in piece.writes if sweep.stored else ():
                frame.store(write, frame.tile(write.element))
            return [self._masked(frame, state, fold.identity) for fold, state in zip(folds, states)]

        def by_fold(carries: Sequence[Value]) -> list[State]:
            rest = iter(carries)
            return [list(itertools.islice(rest, len(fold.identity))) for fold in folds]

        def step(trip: Value, *carries: Value) -> list[Value]:
            pairs = zip(folds, by_fold(carries), visit(trip))
            return [x for fold, earlier, later in pairs for x in fold.step(earlier, later)]

        if self._trips == 1:
            states = visit(address(0))
        else:
            initial = [x.broadcast_to(self._shape) for fold in folds for x in fold.identity]
            states = by_fold(self._builder.loop(self._trips, step, initial))
        if not self._columns:
            return states
        reduced = (fold.reduce(state, self._axis) for fold, state in zip(folds, states))
        return [list(map(self._by_row, state)) for state in reduced]

    def scan(self, fold: Fold, carry: Value, reverse: bool) -> Value:
        """Returns the result at the last of these columns, given that before the first."""
        (write,), shape, columns = self._piece.writes, self._shape, self._columns
        of_rows = ops.with_extent(shape, self._axis) if columns or self._is_along else shape

        def step(trip: Value, carry: Value) -> list[Value]:
            frame = self._frame(self._trips - 1 - trip if reverse else trip)
            (x,) = self._masked(frame, fold.state(frame.tile(write.element), trip), fold.identity)
            if columns:
                x = scanned(x, fold.kind, self._axis, columns.used, reverse)
            x = ops.apply(fold.kind, self._by_row(carry), x)
            frame.store(write, fold.result([x]))
            last = 0 if reverse or not columns else columns.used - 1
            if columns and self._is_along and x.rank == 2:
                return [in_each_row(x, ops.constant(last, I32)).reshape(*of_rows)]
            return [x[last] if columns else x.reshape(*of_rows)]

        return self._builder.loop(self._trips, step, [carry.broadcast_to(of_rows)])[0]
