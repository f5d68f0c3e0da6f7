"""A group, as the body of a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import SCATTERS, Group, Sweep, as_rows, indexed_axis
from xla_lowering.codegen.llvm import arithmetic
from xla_lowering.codegen.llvm.builder import Builder, Reg, select
from xla_lowering.codegen.llvm.elements import Elements, Reader
from xla_lowering.codegen.llvm.index import Cut, Index, Lanes, Split
from xla_lowering.codegen.llvm.loops import Loops
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.reductions import Scan, reduction_for
from xla_lowering.codegen.llvm.stashes import stashes_of
from xla_lowering.codegen.llvm.work import parts_for, work_of
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value

_CACHE = 1 << 20  # Bytes that one core can count on.
_BAND = 64  # A thread takes at least so many columns of a scatter's updates.


def write_group(group: Group) -> str:
    graph, b = group.primitives, Builder()
    arrays = [
        Array(b.argument(i), x.dtype, is_large=x.nbytes > _CACHE)
        for i, x in enumerate([*graph.parameters, *graph.results])
    ]
    reductions = sum(len(sweep.reductions) for sweep in group.sweeps)
    is_light = reductions == 1 and work_of(group) <= 4 * group.domain.size
    is_ordered = graph.results[0].op == "scan"
    loops = Loops(group.domain, is_light, is_ordered, _conflict_period(group))
    while True:
        parts = _parts(group, loops)
        try:
            with b.attempt():
                _Writer(b, group, loops, arrays).write(is_shared=parts > 1)
            return b.text(parts)
        except (Cut, Split) as request:
            loops = loops.granting(request)


def _conflict_period(group: Group) -> int:
    """Updates may meet in one element, unless they are a window's or are in different columns."""
    scatters = (x for x in group.graph.results if x.op in SCATTERS)
    meeting = (x for x in scatters if x.op != "put" or _reads_an_array(x.operands[1]))
    return math.gcd(*(math.prod(x.shape[indexed_axis(x) + 1 :]) for x in meeting))


def _parts(group: Group, loops: Loops) -> int:
    if not (axis := loops.shared_axis):
        return 1
    parts = min(parts_for(group), loops.trips(axis))
    if loops.conflict_period:
        parts = min(parts, loops.conflict_period // _BAND)
    return max(parts, 1)


def _reads_an_array(x: Value) -> bool:
    return any(node.op == "parameter" and node.size > 1 for node in ancestors([x]))


def _holding(reg: Reg) -> Reader:
    return lambda *_: reg


class _Writer:
    """A point's stores follow all its loads, so that a result may take an argument's place."""

    def __init__(self, b: Builder, group: Group, loops: Loops, arrays: Sequence[Array]) -> None:
        graph, self.domain = group.primitives, group.domain
        self.b, self.group, self.loops = b, group, loops
        self.inputs = dict(zip(graph.parameters, arrays))
        self.outputs = list(zip(graph.results, arrays[len(graph.parameters) :]))
        self.lanes = Lanes(b, loops.width)
        readers: dict[Value, Reader] = {x: array.load for x, array in self.inputs.items()}
        self.elements = Elements(self.lanes, readers, loops.may_split)
        self.stashes = {
            x: (
                when,
                Array(b.stack(self.domain.columns * x.dtype.itemsize), x.dtype, is_written=True),
            )
            for x, when in stashes_of(group).items()
        }

    def write(self, is_shared: bool) -> None:
        self.loops.run(self.lanes, False, self._row, is_shared=is_shared)

    def _row(self, row: Index, _: Sequence[Reg]) -> Sequence[Reg]:
        if self.loops.is_ordered:
            self._scan(row, *self.outputs[0])
            return ()
        for i, sweep in enumerate(self.group.sweeps):
            self._sweep(row, i, sweep)
        self._store([(x, array) for x, array in self.outputs if self.group.is_by_row(x)], row)
        return ()

    def _store(self, outputs: Sequence[tuple[Value, Array]], position: Index) -> None:
        at = self.elements.at
        regs = [at(x.operands[2] if x.op in SCATTERS else x, position) for x, _ in outputs]
        for (x, array), reg in zip(outputs, regs):
            if x.op not in SCATTERS:
                array.store(self.lanes, position, reg)
                continue
            place = self.elements.indexed(x, x.operands[2].shape, position)
            if kind := SCATTERS[x.op]:
                array.update(self.lanes, place, reg, arithmetic.OPERATIONS[kind])
            else:
                array.store(self.lanes, place, reg)

    def _prefetch_rows(self, position: Index) -> None:
        """A row's second sweep reads from the cache. Memory is free to fetch what comes next."""
        for x, array in (*self.inputs.items(), *self.outputs):
            if array.is_large and x.size == self.domain.size:
                ahead = self.domain.columns if x.op == "parameter" else 0
                array.prefetch(self.lanes, position + ahead)

    def _operand(self, node: Value, position: Index) -> tuple[Index, Reg]:
        at = self.elements.locate(as_rows(node), position)
        return at, arithmetic.widen(self.elements.at(node.operands[0], at))

    def _sweep(self, row: Index, number: int, sweep: Sweep) -> None:
        lanes, along_rows, elements = self.lanes, self.loops.along_rows, self.elements
        reductions = [reduction_for(lanes, x) for x in sweep.reductions]
        initial = [[x.splat(lanes.width) for x in each.start()] for each in reductions]

        def states(flat: Sequence[Reg]) -> list[list[Reg]]:
            rest = iter(flat)
            return [list(itertools.islice(rest, len(state))) for state in initial]

        def point(column: Index, carried: Sequence[Reg]) -> Sequence[Reg]:
            position = row * self.domain.columns + column
            if number == 1 and along_rows:
                self._prefetch_rows(position)
            for x, (when, stash) in self.stashes.items():
                if when < number:
                    elements.assume(x, position, stash.load(lanes, column))
                elif when == number:
                    stash.store(lanes, column, elements.at(x, position))
            following = []
            for each, state in zip(reductions, states(carried)):
                _, term = self._operand(each.node, position)
                if along_rows and lanes.used < lanes.width:
                    in_use = self.b.vector([i < lanes.used for i in range(lanes.width)], BOOL)
                    term = select(in_use, term, each.identity)
                following += each.step(state, term, column)
            self._store([pair for pair in self.outputs if pair[0] in sweep.stored], position)
            return following

        # Across rows each column is a stream, and the processor follows only a few by itself.
        lanes.prefetches = not along_rows and self.domain.columns > 4
        final = self.loops.run(lanes, True, point, [x for state in initial for x in state])
        lanes.prefetches = False
        for each, state in zip(reductions, states(final)):
            elements.readers[each.node] = _holding(each.finish(state, folds_lanes=along_rows))

    def _scan(self, row: Index, node: Value, array: Array) -> None:
        lanes, along_rows, columns = self.lanes, self.loops.along_rows, self.domain.columns
        scan = Scan(lanes, node)

        def point(column: Index, state: Sequence[Reg]) -> Sequence[Reg]:
            place = column * -1 + (columns - 1) if node.attrs["reverse"] else column
            at, x = self._operand(node, row * columns + place)
            (running,) = scan.step(state, scan.within(x) if along_rows else x, column)
            array.store(lanes, at, scan.finish([running], along_rows))
            return [running.shuffle([lanes.used - 1]) if along_rows else running]

        self.loops.run(lanes, True, point, [scan.identity.splat(1 if along_rows else lanes.width)])
