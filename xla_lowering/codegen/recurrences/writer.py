"""A loop as a kernel. Each core keeps its part of the state on the chip from the first trip to the
last, and loads and stores the slices of many trips at a time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.recurrences import batches
from xla_lowering.codegen.recurrences.on_chip import (
    UNIT,
    OnChip,
    as_number,
    carried,
    prepared,
    tile_shape,
)
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.cost import check_length, work_of
from xla_lowering.codegen.tiles.language import Builder, Extent, Kernel, address
from xla_lowering.codegen.tiles.memory import BUDGET, on_chip_bytes
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Slice
from xla_lowering.ir.dtypes import BOOL, I32, I64, DType
from xla_lowering.ir.graph import Graph, parameter, remake
from xla_lowering.ir.value import Value, make
from xla_lowering.target import Chip

_VECTOR = 64  # Elements. A core gains nothing from fewer.
_LARGEST_TILE = 8192
_MOST_TRIPS_AT_ONCE = 256


def _tables(graphs: Sequence[Graph]) -> Iterator[Value]:
    for graph in graphs:
        yield from (x for x in graph.nodes if x.op == "constant" and x.size > 1)
        yield from _tables(graph.regions)


def _line(table: Value) -> tuple[int, int] | None:
    """Returns the first element and the step of the table that stands for a loop's counter."""
    if table.op == "iota":
        return 0, 1
    number = ops.scalar_of(table.operands[1]) if table.op in ("add", "multiply") else None
    if number is None or table.dtype not in (I32, I64) or not (line := _line(table.operands[0])):
        return None
    first, step = line
    return (
        (first + int(number), step)
        if table.op == "add"
        else (first * int(number), step * int(number))
    )


def _needs_an_array(x: Value, seen: Value, where: Slice | None, is_carried: bool) -> bool:
    """A known number does not, nor a counter, nor a carry that starts blank."""
    if not where:
        return ops.scalar_of(x) is None
    return bool(x.size) and (is_carried or seen.size > 1 or not _line(x))


def kernel_for(loop: Value, most_trips: int, chip: Chip) -> tuple[Generated, list[Value]]:
    """Returns it with its operands."""
    *tests, body = map(prepared, loop.attrs["regions"])
    given, outputs = loop.operands[: len(body.parameters)], loop.attrs["outputs"]
    slices = loop.attrs.get("slices") or [None] * len(given)
    for x, where in zip(body.results, slices):
        if where and (where.ahead or abs(where.step) < x.size):
            raise Refusal("its slices overlap")
    if not outputs or any(where and where.ahead for where in slices):
        raise Refusal("it fetches ahead")
    tables = {(x.dtype, x.attrs["data"]): x for x in _tables([*tests, body])}
    passed = [
        i
        for i, x in enumerate(given)
        if _needs_an_array(x, body.parameters[i], slices[i], i < len(outputs))
    ]
    operands = [*(given[i] for i in passed), *tables.values()]
    tiles = _Recurrence(tests, body, given, slices, passed, operands, most_trips).fitted(chip)

    parameters = tuple(parameter(x.type) for x in operands)
    arguments = dict(enumerate(loop.operands)) | dict(zip(passed, parameters))
    twin = remake(loop, list(arguments.values()))
    results = tuple(make("result", [twin], *of, index=i) for i, of in enumerate(outputs))
    in_place = [(i, at) for at, i in enumerate(passed) if i < len(outputs) and slices[i]]
    arithmetic = [x for x in body.nodes if x.dtype.is_float and x.op != "view" and x.operands]
    flops = (1 if tests else most_trips) * sum(x.size for x in arithmetic)
    work, graph = work_of(tiles, "fused_loop", chip), Graph(parameters, results)
    return Generated(tiles, work, graph, in_place, in_place, flops, most_trips), operands


@dataclasses.dataclass(frozen=True)
class _Recurrence:
    tests: Sequence[Graph]  # One, if it is a `while`.
    body: Graph
    given: Sequence[Value]  # For each of the body's parameters.
    slices: Sequence[Slice | None]
    passed: Sequence[int]  # Those that are the kernel's first operands. The tables follow.
    operands: Sequence[Value]
    trips: int

    def fitted(self, chip: Chip) -> Kernel:
        widest = max(x.size for x in (*self.body.parameters, *self.body.nodes))
        for batch in [1] if self.tests else batches.sizes_of(self.body):
            try:
                return self._for_a_batch(batch, -(-widest // batch), chip)
            except Refusal:
                continue
        raise Refusal("its state does not fit on the chip")

    def _for_a_batch(self, batch: int, width: int, chip: Chip) -> Kernel:
        members = min(
            max(-(-batch // chip.vector_cores), _VECTOR // width), _LARGEST_TILE // width, batch
        )
        block = min(self.trips, _MOST_TRIPS_AT_ONCE) if any(self.slices) else self.trips
        while members:
            members = -(-members // UNIT) * UNIT if UNIT < members < batch else members
            kernel = _Writer(self, batch, min(members, batch), block).write(chip)
            check_length(kernel)
            if (needed := on_chip_bytes(kernel)) <= BUDGET:
                return kernel
            if any(self.slices) and block > 8:
                block = max(min(block * BUDGET // needed, block // 2), 8)
            else:
                unit = UNIT if members > 2 * UNIT else 1
                members = members // 2 // unit * unit
        raise Refusal("its state does not fit on the chip")


class _Writer:
    def __init__(self, loop: _Recurrence, batch: int, members: int, block: int) -> None:
        self.loop, self.batch, self.members, self.block = loop, batch, members, block
        body = loop.body
        if loop.tests:  # The test is one more result, so that the two share their parameters.
            self.part = batches.Part(
                body, [(x, False) for x in body.parameters], [False] * len(body.results)
            )
        else:
            self.part = batches.part_of(body, batch, members)
        graph = self.part.graph
        if max(x.size for x in (*graph.parameters, *graph.nodes)) > _LARGEST_TILE:
            raise Refusal("an array is too large for the chip")
        self.positions = [body.parameters.index(x) for x, _ in self.part.origins]
        self.carries = len(body.results)

    def write(self, chip: Chip) -> Kernel:
        loop, tasks = self.loop, -(-self.batch // self.members)
        arrays = [x.dtype for x in (*loop.operands, *loop.body.results)]
        self.k = k = Builder(arrays, min(tasks, chip.vector_cores))
        tables = {
            (x.dtype, x.attrs["data"]): self._load(
                array, x, address(0), Extent.of(x.size, *tile_shape(x.size))
            )
            for array, x in enumerate(loop.operands)
            if array >= len(loop.passed)
        }
        self.chip = OnChip(k, tables)
        for task in k.tasks(tasks):
            self.first, self.in_use = Extent.of_part(task, self.members, self.batch)
            whole = {j: self._whole(j) for j, i in enumerate(self.positions) if not loop.slices[i]}
            state = {j: as_number(x) for j, x in whole.items() if j < self.carries}
            final = (self._until_done if loop.tests else self._counted)(whole, state)
            for j, x in zip(state, final):
                start, lanes = self._run(j)
                k.store(
                    len(loop.operands) + j, start, [lanes], x.astype(loop.body.results[j].dtype)
                )
        return k.kernel

    def _run(self, j: int) -> tuple[Value, Extent]:
        """Returns where this core's part of one of the parameters starts, and its extent."""
        (x, is_batched), local = self.part.origins[j], self.part.graph.parameters[j]
        (size,) = tile_shape(max(local.size, 2))
        if not is_batched:
            return address(0), Extent.of(x.size, size)
        (_, count, most, mean), each = self.in_use, x.size // self.batch
        return self.first * each, Extent(size, count * each, most * each, mean * each)

    def _load(self, array: int, like: Value, start: Value, lanes: Extent) -> Value:
        tile = self.k.load(array, start, [lanes] if like.size > 1 else []).astype(like.dtype)
        # The vendor follows a load to its first vector instruction, by every path through a nest.
        is_bare = self.loop.tests and tile.shape and tile.dtype is not BOOL
        return language.copied(tile) if is_bare else tile

    def _whole(self, j: int) -> Value:
        i, local = self.positions[j], self.part.graph.parameters[j]
        if i not in self.loop.passed:
            return self.loop.given[i].base.broadcast_to(tile_shape(local.size))
        return self._load(self.loop.passed.index(i), local, *self._run(j))

    def _trip(self, tiles: dict[int, Value]) -> list[Value]:
        parameters = self.part.graph.parameters
        arguments = [
            tiles[j].astype(x.dtype) if j in tiles else None for j, x in enumerate(parameters)
        ]
        return self.chip.run(self.part.graph, arguments)

    def _until_done(self, whole: dict[int, Value], state: dict[int, Value]) -> Sequence[Value]:
        (test,) = self.loop.tests

        def tested(carries: Sequence[Value]) -> list[Value]:
            tiles = whole | dict(zip(state, carries))
            arguments = [tiles[j].astype(x.dtype) for j, x in enumerate(test.parameters)]
            return [*self.chip.run(test, arguments), *carries]

        def trip(goes_on: Value, *carries: Value) -> list[Value]:
            return tested(carried(self._trip(whole | dict(zip(state, carries))), goes_on))

        return self.k.do_while(trip, tested(list(state.values())), self.loop.trips)[1:]

    def _count(self, j: int, trip: Value) -> Value:
        table, where = self.loop.given[self.positions[j]], self.loop.slices[self.positions[j]]
        line = _line(table)
        assert where and line
        return ((trip * where.step + where.first) * line[1] + line[0]).astype(table.dtype)

    def _counted(self, whole: dict[int, Value], state: dict[int, Value]) -> Sequence[Value]:
        k, loop, graph = self.k, self.loop, self.part.graph
        sliced = {j: where for j, i in enumerate(self.positions) if (where := loop.slices[i])}
        read = [
            j
            for j in sliced
            if graph.parameters[j] in graph.nodes and self.positions[j] in loop.passed
        ]
        written = [j for j in sliced if j < self.carries]
        shared = [j for j in written if j in read and not self.part.origins[j][1]]
        if shared and self.members < self.batch:
            raise Refusal("one core would read what another has updated")
        counters = [j for j in sliced if j not in written and self.positions[j] not in loop.passed]

        def some_trips(number: Value, *carries: Value) -> Sequence[Value]:
            first, trips = Extent.of_part(number, self.block, loop.trips)

            def rows(j: int) -> tuple[Value, list[Extent], int]:
                """A loop that runs backwards takes the rows of its tiles from the last."""
                (start, lanes), (at, step, _) = self._run(j), sliced[j]
                lowest = first + (trips.used - 1) if step < 0 else first
                return start + lowest * step + at, [trips, lanes], abs(step)

            def trip(i: Value, *carries: Value) -> list[Value]:
                places = {j: trips.used - 1 - i if x.step < 0 else i for j, x in sliced.items()}
                seen = {
                    j: _slice(tile, places[j], graph.parameters[j]) for j, tile in loaded.items()
                }
                seen |= {j: self._count(j, first + i) for j in counters}
                results = self._trip(whole | dict(zip(state, carries)) | seen)
                stacks = zip(written, carries[len(state) :])
                grown = [
                    language.with_row(x, places[j], results[j].astype(x.dtype)) for j, x in stacks
                ]
                return [*carried([results[j] for j in state], i >= 0), *grown]

            loaded = {j: k.load(loop.passed.index(self.positions[j]), *rows(j)) for j in read}
            blanks = [
                ops.full([trips.size, self._run(j)[1].size], 0, _stacked_type(graph.results[j]))
                for j in written
            ]
            final = k.loop(trips.used, trip, [*carries, *blanks], trips)
            for j, stack in zip(written, final[len(state) :]):
                start, extents, stride = rows(j)
                tile = stack.astype(graph.results[j].dtype)
                k.store(len(loop.operands) + j, start, extents, tile, stride)
            return final[: len(state)]

        return k.loop(-(-loop.trips // self.block), some_trips, list(state.values()))


def _stacked_type(x: Value) -> DType:
    """The vector unit copies no single bytes."""
    return I32 if x.dtype.bits <= 8 else x.dtype


def _slice(tile: Value, place: Value, like: Value) -> Value:
    return (language.row if like.size > 1 else language.first_of_row)(tile, place)
