"""A group's nests, as the body of a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import REDUCTIONS, Group, Nest, as_rows
from xla_lowering.codegen.llvm import arithmetic
from xla_lowering.codegen.llvm.builder import Builder, Reg, select
from xla_lowering.codegen.llvm.elements import Elements, Reader
from xla_lowering.codegen.llvm.index import Cut, Index, Lanes, Split
from xla_lowering.codegen.llvm.loops import Loops
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.reductions import reduction_for
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value

_BLOCK_WORK = 1 << 17  # Instructions on elements that repay handing them to another core.
_ACCESS_WORK = 4
_MOST_BLOCKS = 64
_CACHE = 1 << 20  # Bytes that one core can count on.


def write_kernel(group: Group) -> tuple[str, int]:
    """Its text, and the number of blocks to launch."""
    graph, b = group.graph, Builder()
    arrays = {}
    for i, x in enumerate([*graph.parameters, *graph.results]):
        arrays[x] = Array(b.argument(i), x.dtype, is_large=x.nbytes > _CACHE)
    readers: dict[Value, Reader] = {x: arrays[x].load for x in graph.parameters}
    for nest in group.nests:
        loops = Loops(nest)
        while True:
            blocks = _blocks_for(loops, len(arrays)) if len(group.nests) == 1 else 1
            try:
                with b.attempt():
                    _NestWriter(b, loops, arrays, dict(readers)).write(is_shared=blocks > 1)
                break
            except (Cut, Split) as request:
                loops = loops.granting(request)
        readers |= {x: arrays[x].load for stage in nest.stages for x in stage if x in arrays}
    return b.text(), blocks


def _blocks_for(loops: Loops, arrays: int) -> int:
    nest = loops.nest
    # Of the updates to one row the last should win whole, so only a window's are shared.
    scatters = any(x.op == "put" and _reads_an_array(x.operands[1]) for x in nest.stages[0])
    if scatters or not loops.shared_axis:
        return 1
    work = nest.cost + _ACCESS_WORK * min(arrays, 4) * nest.domain.size
    return max(min(work // _BLOCK_WORK, loops.trips(loops.shared_axis), _MOST_BLOCKS), 1)


def _reads_an_array(x: Value) -> bool:
    return any(node.op == "parameter" and node.size > 1 for node in ancestors([x]))


def _holding(reg: Reg) -> Reader:
    return lambda *_: reg


class _NestWriter:
    """A point's stores follow all its loads, so that a result may take an argument's place."""

    def __init__(
        self, b: Builder, loops: Loops, arrays: dict[Value, Array], readers: dict[Value, Reader]
    ) -> None:
        self.nest: Nest = loops.nest
        self.b, self.loops, self.arrays, self.readers = b, loops, arrays, readers
        self.lanes = Lanes(b, loops.width)
        self.elements = Elements(self.lanes, readers, loops.may_split)
        columns = self.nest.domain.columns
        self.stashes = {
            x: Array(b.stack(columns * x.dtype.itemsize), x.dtype, is_written=True)
            for x in self.nest.stashed
        }
        self.column = Index()

    def write(self, is_shared: bool) -> None:
        self.loops.run(self.lanes, False, self._row, is_shared=is_shared)

    def _row(self, row: Index, _: Sequence[Reg]) -> Sequence[Reg]:
        members = [x for stage in self.nest.stages for x in stage]
        if members[0].op == "put":
            for put in members:
                at = self.elements.indexed(put, put.operands[2].shape, row)
                self.arrays[put].store(self.lanes, at, self.elements.at(put.operands[2], row))
            return ()
        self._forget(members)
        rows = self.nest.domain.rows
        for i, stage in enumerate(self.nest.stages):
            of_row = [x for x in stage if x.size == rows and x.op not in REDUCTIONS]
            self._compute(of_row, row)
            if len(of_row) < len(stage):
                self._pass_along(row, i, [x for x in stage if x not in of_row])
        self._store([x for x in members if x.size == rows], row)
        return ()

    def _forget(self, statements: Sequence[Value]) -> None:
        """Each piece of a loop computes them anew."""
        for x in statements:
            self.readers.pop(x, None)

    def _compute(self, statements: Sequence[Value], position: Index) -> None:
        for x in statements:
            self.readers[x] = _holding(self.elements.at(x, position))

    def _store(self, statements: Sequence[Value], position: Index) -> None:
        for x in statements:
            if x in self.arrays:
                self.arrays[x].store(self.lanes, position, self.readers[x](self.lanes, position))
            elif x in self.stashes:
                self.stashes[x].store(
                    self.lanes, self.column, self.readers[x](self.lanes, position)
                )

    def _prefetch_rows(self, position: Index) -> None:
        """A row's second pass reads from the cache. Memory is free to fetch what comes next."""
        for x, array in self.arrays.items():
            if array.is_large and x.size == self.nest.domain.size:
                ahead = self.nest.domain.columns if x.op == "parameter" else 0
                array.prefetch(self.lanes, position + ahead)

    def _pass_along(self, row: Index, stage: int, statements: Sequence[Value]) -> None:
        lanes, along_rows = self.lanes, self.loops.along_rows
        points = [x for x in statements if x.op not in REDUCTIONS]
        reductions = [reduction_for(lanes, x) for x in statements if x.op in REDUCTIONS]
        initial = [[x.splat(lanes.width) for x in each.start()] for each in reductions]

        def states(flat: Sequence[Reg]) -> list[list[Reg]]:
            rest = iter(flat)
            return [list(itertools.islice(rest, len(state))) for state in initial]

        def point(column: Index, carried: Sequence[Reg]) -> Sequence[Reg]:
            self.column, position = column, row * self.nest.domain.columns + column
            if stage == 1 and along_rows:
                self._prefetch_rows(position)
            self._forget(points)
            self._compute(points, position)
            following = []
            for each, state in zip(reductions, states(carried)):
                at = self.elements.locate(as_rows(each.node), position)
                x = arithmetic.widen(self.elements.at(each.node.operands[0], at))
                if along_rows and lanes.used < lanes.width:
                    in_use = self.b.vector([i < lanes.used for i in range(lanes.width)], BOOL)
                    x = select(in_use, x, each.identity)
                following += each.step(state, x, column)
            self._store(points, position)
            return following

        # Across rows each column is a stream, and the processor follows only a few by itself.
        lanes.prefetches = not along_rows and self.nest.domain.columns > 4
        final = self.loops.run(lanes, True, point, [x for state in initial for x in state])
        lanes.prefetches = False
        for each, state in zip(reductions, states(final)):
            self.readers[each.node] = _holding(each.finish(state, folds_lanes=along_rows))
        for x in points:
            if x in self.arrays:
                self.readers[x] = Array(self.arrays[x].pointer, x.dtype, is_written=True).load
            elif x in self.stashes:
                self.readers[x] = lambda lanes, _, x=x: self.stashes[x].load(lanes, self.column)  # type: ignore[misc]
