"""A task as a program over tiles."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_lowering.codegen.pallas.blocks import Blocks
from xla_lowering.codegen.pallas.places import Places
from xla_lowering.codegen.pallas.windows import Window
from xla_lowering.codegen.recurrences.on_chip import as_number, carried
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.instructions import POINTWISE, expansion_of
from xla_lowering.codegen.tiles.language import Builder, Extent, address
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.graph import Graph, remake
from xla_lowering.ir.layout import Layout, coordinates, locate
from xla_lowering.ir.starts import clamp_start
from xla_lowering.ir.value import Value, make

Operand = Value | Window  # On the chip, or still in memory.


class Writer:
    """Each method gives the tile or the window of one op, from those of its operands."""

    def __init__(self, builder: Builder, blocks: Blocks, places: Places) -> None:
        self._k, self._blocks, self._places = builder, blocks, places
        self.counts: list[Value] = []  # Of the loops whose length is data.

    def run(
        self, graph: Graph, arguments: Sequence[Operand], sums: dict[Value, Value] | None = None
    ) -> list[Operand]:
        """`sums` has the additions that the cube does itself, with the product that each adds."""
        made: dict[Value, Any] = dict(zip(graph.parameters, arguments))
        for node in graph.nodes:
            operands = [made[x] for x in node.operands]
            if sums and node in sums:
                total = next(made[x] for x in node.operands if x.op == "parameter")
                a, b = made[sums[node]].operands
                made[node] = language.dot(a, b, total)
            elif node.op in POINTWISE:
                made[node] = self._pointwise(node, list(map(self.tile, operands)))
            elif node.op == "result":
                made[node] = operands[0][node.attrs["index"]]
            elif node.op == "concatenate":
                made[node] = self._blocks.concatenate(node, list(map(self.tile, operands)))
            elif node.op in ("take", "reduce", "scan"):
                made[node] = getattr(self._blocks, node.op)(node, *map(self.tile, operands))
            elif node.op != "parameter":
                made[node] = getattr(self, f"_{node.op}")(node, *operands)
        return [made[x] for x in graph.results]

    def tile(self, x: Operand) -> Value:
        return x.load(self._k, self._blocks) if isinstance(x, Window) else x

    def store(self, window: Window, x: Operand) -> None:
        if not _is_stored(x):
            window.store(self._k, self._blocks, self.tile(x))

    def _pointwise(self, node: Value, tiles: Sequence[Value]) -> Value:
        """The vendor's compiler forgets the strides of a carried matrix if it takes its bits."""
        made = make(node.op, tiles, node.dtype, self._blocks.tile_shape(node.shape))
        if made.op not in POINTWISE or made.rank < 2:
            return self._places.simplest(made)
        expansion = expansion_of(made).graph
        as_bits = {x.operands[0] for x in expansion.nodes if x.op == "bitcast"}
        operands = [
            language.copied(x) if given in as_bits and _is_carried(x) else x
            for x, given in zip(made.operands, expansion.parameters)
        ]
        return remake(made, operands)

    def _constant(self, node: Value) -> Value:
        return make("constant", [], node.dtype, (), **node.attrs)

    def _iota(self, node: Value) -> Value:
        return self._blocks.places(node.shape)[0]

    def _arg_reduce(self, node: Value, x: Operand) -> Value:
        return self._blocks.reduce(node, self.tile(x))

    def _view(self, node: Value, x: Operand) -> Operand:
        shape, layout = node.base.shape, node.layout
        if isinstance(x, Window) and (position := coordinates(layout, shape)):
            shape = tuple(along.greatest - along.least + 1 for along in position)
            x = x.part([address(along.least) for along in position], shape)
            within = [along._replace(first=along.first - along.least) for along in position]
            layout = Layout.of(*locate(node.shape, within, Layout.dense(shape)))
        is_the_same = layout.is_dense and _extents(shape) == _extents(node.shape)
        if isinstance(x, Window) and is_the_same:
            return dataclasses.replace(x, shape=node.shape)
        return self._blocks.view(self.tile(x), shape, layout)

    def _corner(self, whole: Value, part: Value, starts: Sequence[Operand]) -> list[Value]:
        limits = (n - size for n, size in zip(whole.shape, part.shape))
        return [self._clamped(self.tile(x), limit) for x, limit in zip(starts, limits)]

    def _clamped(self, start: Value, limit: int) -> Value:
        known = self._places.of(start)
        if limit and known is not None and known.min() >= 0 and known.max() <= limit:
            return start.astype(I32)
        return clamp_start(start, limit, I32)

    def _dynamic_slice(self, node: Value, x: Operand, *starts: Operand) -> Operand:
        corner = self._corner(node.operands[0], node, starts)
        if isinstance(x, Window):
            return x.part(corner, node.shape)
        return self._blocks.slice(x, node.operands[0].shape, corner, node.shape)

    def _dynamic_update_slice(
        self, node: Value, x: Operand, update: Operand, *starts: Operand
    ) -> Operand:
        part, corner = node.operands[1].shape, self._corner(node, node.operands[1], starts)
        if isinstance(x, Window) and x.is_output:
            self.store(x.part(corner, part), update)
            return x
        return self._blocks.updated(self.tile(x), node.shape, self.tile(update), corner, part)

    def _matmul(self, node: Value, a: Operand, b: Operand) -> Value:
        factors = self._blocks.factors(node, self.tile(a), self.tile(b))
        return language.dot(*factors).astype(node.dtype)

    def _repeat(self, node: Value, *operands: Operand) -> list[Operand]:
        (body,), carries = node.attrs["regions"], len(node.attrs["outputs"])
        *arguments, count = operands
        count = self.tile(count)
        known = self._places.of(count)
        if known is None:
            self.counts.append(count)
        sums = _sums_of(body, node.operands) if known is not None and known.min() > 0 else {}
        counters = {
            i: (self.tile(arguments[i]), stride)
            for i, pair in enumerate(zip(body.parameters, body.results))
            if (stride := control.step_of(*pair)) is not None
        }

        def counted(trip: Value) -> dict[int, Operand]:
            return {i: x + trip.astype(x.dtype) * stride for i, (x, stride) in counters.items()}

        def step(trip: Value, state: dict[int, Operand]) -> list[Operand]:
            if (
                known is not None
                and (trips := self._places.trips(max(int(known.max()), 1))) is not None
            ):
                self._places.setdefault(trip, trips)
            state = dict(enumerate(arguments)) | state | counted(trip)
            return self.run(body, list(state.values()), sums)

        initial = {i: x for i, x in enumerate(arguments[:carries]) if i not in counters}
        final = self._loop(count, known, step, initial) | counted(count)
        return [final[i] for i in range(carries)]

    def _loop(
        self,
        count: Value,
        known: np.ndarray | None,
        step: Callable[[Value, dict[int, Operand]], Sequence[Operand]],
        initial: dict[int, Operand],
    ) -> dict[int, Operand]:
        """Returns the last state. An output in memory is updated where it lies, and is no carry."""
        tiles = {i: self.tile(x) for i, x in initial.items() if not _is_stored(x)}
        outside = self._blocks

        def state_of(carries: Sequence[Value]) -> dict[int, Operand]:
            return initial | {i: x.astype(tiles[i].dtype) for i, x in zip(tiles, carries)}

        def trip(number: Value, *carries: Value) -> list[Value]:
            self._blocks = dataclasses.replace(outside, is_in_a_trip=number >= 0)
            results = step(number, state_of(carries))
            self._blocks = outside
            following = [self.tile(results[i]) for i in tiles]
            copies = zip(carries, following, carried(following, number >= 0))
            return [x if _is_in_place(x, carry) else copy for carry, x, copy in copies]

        most, mean = (1, 1.0) if known is None else (max(int(known.max()), 1), known.mean())
        number = ops.scalar_of(count)
        trips = count if number is None else int(number)
        start = list(map(as_number, tiles.values()))
        if number == 0:
            return initial
        return state_of(self._k.loop(trips, trip, start, Extent(most, most, most, float(mean))))

    def _case(self, node: Value, index: Operand, *captures: Operand) -> list[Operand]:
        """A branch that is costly or that stores is a loop of one trip or none.

        The vendor's compiler fails on many an `scf.if`. Any other branch is always computed.
        """
        branches, index = node.attrs["regions"], self.tile(index).astype(I32)
        tests = [index.eq(i) for i in range(len(branches) - 1)]
        tests.append(ops.clamp(index, 0, len(branches) - 2).ne(index))
        stores = any(map(_is_stored, captures))

        def is_light(branch: Graph) -> bool:
            return branch.ops.isdisjoint(["matmul", "repeat", *["dynamic_update_slice"] * stores])

        chosen: list[Operand] = []
        for branch, test in sorted(zip(branches, tests), key=lambda x: not is_light(x[0])):
            if is_light(branch):
                results = self.run(branch, captures)
                chosen = [self._either(test, *pair) for pair in zip(results, chosen or results)]
            else:
                chosen = self._guarded(
                    test, branch, captures, chosen or self._blanks(branch, captures)
                )
        return chosen

    def _either(self, test: Value, x: Operand, other: Operand) -> Operand:
        return (
            x if x is other or _is_stored(x) else ops.select(test, self.tile(x), self.tile(other))
        )

    def _blanks(self, branch: Graph, captures: Sequence[Operand]) -> list[Operand]:
        """Returns something for each result to start as. An output in memory stays where it is."""
        stored = {x: at for x, at in zip(branch.parameters, captures) if _is_stored(at)}
        return [
            stored.get(_updated(x)) or ops.full(self._blocks.tile_shape(x.shape), 0, x.dtype)
            for x in branch.results
        ]

    def _guarded(
        self, test: Value, branch: Graph, captures: Sequence[Operand], others: Sequence[Operand]
    ) -> list[Operand]:
        def step(_: Value, state: dict[int, Operand]) -> list[Operand]:
            carries = {id(x): state[i] for i, x in enumerate(others)}
            return self.run(branch, [carries.get(id(x), x) for x in captures])

        count = ops.select(test, ops.constant(1, I32), 0).astype(I64)
        final = self._loop(count, self._places.of(count), step, dict(enumerate(others)))
        return list(final.values())


def _extents(shape: Sequence[int]) -> list[int]:
    return [n for n in shape if n > 1]


def _is_stored(x: Operand) -> bool:
    return isinstance(x, Window) and x.is_output


def _is_carried(tile: Value) -> bool:
    return tile.dtype.is_float and tile.base.op in ("parameter", "result", "with_row")


def _updated(x: Value) -> Value:
    """Returns the array that `x` is an update of."""
    while x.op in ("dynamic_update_slice", "result"):
        if x.op == "dynamic_update_slice":
            x = x.operands[0]
            continue
        node, region = x.operands[0], x.operands[0].attrs["regions"][0]
        origin = _updated(region.results[x.attrs["index"]])
        if origin.op != "parameter":
            break
        x = node.operands[region.parameters.index(origin) + (node.op == "case")]
    return x


def _is_in_place(following: Value, carry: Value) -> bool:
    """Whether it is the carry with a new row, or with a product that the cube has added."""
    position = {"with_row": 0, "dot": 2}.get(following.op)
    return position is not None and following.operands[position:][:1] == (carry,)


def _sums_of(body: Graph, initial: Sequence[Value]) -> dict[Value, Value]:
    """Finds each carry that starts at zero and only has a product added to it, and that product."""
    uses = collections.Counter([*body.results, *(x for node in body.nodes for x in node.operands)])
    sums = {}
    for carry, total, start in zip(body.parameters, body.results, initial):
        if total.op != "add" or total.dtype is not F32 or not ops.is_zero(start):
            continue
        term = total.operands[total.operands[0] is carry]
        product = term.base
        is_whole = term.layout.is_dense and _extents(term.shape) == _extents(product.shape)
        is_alone = all(uses[x] == 1 for x in (carry, total, term, product))
        if carry in total.operands and product.op == "matmul" and is_whole and is_alone:
            sums[total] = product
    return sums
