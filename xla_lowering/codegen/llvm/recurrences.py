"""A counted loop over a few numbers is one kernel: a launch costs far more than such a trip.

Each carry lies in memory. A trip computes every element that it changes, and then stores them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from xla_lowering.codegen.llvm.builder import Reg
from xla_lowering.codegen.llvm.elements import Elements, Reader
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.whole import WholeKernel, counter
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.matching import Finders, Match, Users
from xla_lowering.ir.value import ELEMENTWISE, Value

finders = Finders()

_FEW = 8  # Elements, in any value that a trip computes. Each has its own instructions.
_MOST_TEXT = 400  # Elements, in all of those values.
_MOST_WORK = 1 << 30  # Elements, over all trips. Nothing can interrupt a kernel.
_MOST_STACK = 1 << 15  # Bytes, in each result of an inner loop.
_FREE = frozenset({"parameter", "constant", "view", "iota", "result"})


def _is_in_memory(x: Value) -> bool:
    return x.base.op in ("parameter", "constant", "result")


def _puts(carry: Value, following: Value) -> list[Value]:
    """The updates, in order, if they are all that happens to the carry."""
    puts: list[Value] = []
    while following.base.op == "put" and following.layout.is_dense and following.size == carry.size:
        puts.insert(0, following.base)
        following = following.base.operands[0]
    is_whole = following.layout.is_dense and following.size == carry.size
    return puts if is_whole and following.base is carry else []


def _load(loop: Value, is_inner: bool = False) -> tuple[int, int] | None:
    """The elements in its text and over all its trips, if a kernel can hold it."""
    (body,), trips = loop.attrs["regions"], trips_of(loop)
    if not trips or trips < 0 or any(where and where.ahead for where in loop.attrs["slices"]):
        return None
    if is_inner and any(of.nbytes > _MOST_STACK or not of.nbytes for of in loop.attrs["outputs"]):
        return None
    chains = [_puts(*pair) for pair in zip(body.parameters, body.results)]
    puts = {put for chain in chains for put in chain}
    stored = [y for y, chain in zip(body.results, chains) if not chain]
    read = [x for node in body.nodes if node.op != "view" for x in node.operands[node in puts :]]
    if any(x.size > _FEW for x in stored) or any(x.base in puts for x in (*stored, *read)):
        return None
    if puts and is_inner:
        return None
    text, work = sum(x.size for x in stored), 0
    for node in dict.fromkeys([*body.parameters, *body.nodes]):
        if node.op == "repeat" and (inner := _load(node, is_inner=True)):
            text, work = text + inner[0], work + inner[1]
        elif node.dtype.acl is None or not (node.size or node.op == "view"):
            return None
        elif node.op not in _FREE:
            size = node.operands[2].size if node in puts else node.size
            is_lookup = node.op == "take" and _is_in_memory(node.operands[0])
            is_known = node in puts or is_lookup or node.op in (*ELEMENTWISE, "concatenate")
            if size > _FEW or not is_known:
                return None
            text, work = text + size, work + size
    fits = text <= _MOST_TEXT and (work + 1) * trips <= _MOST_WORK
    return (text, (work or 1) * trips) if fits else None


def _tables(body: Graph) -> Iterator[Value]:
    yield from (node for node in body.nodes if node.op == "constant" and node.shape)
    for region in body.regions:
        yield from _tables(region)


def _moved(read: Reader, by: Index) -> Reader:
    return lambda lanes, index: read(lanes, index + by)


class _Writer:
    def __init__(self, lanes: Lanes, tables: dict[Value, Reader]) -> None:
        self.lanes, self.b, self.tables = lanes, lanes.builder, tables

    def loop(self, loop: Value, carries: Sequence[Array], captures: Sequence[Reader]) -> None:
        (body,), trips = loop.attrs["regions"], trips_of(loop) or 0

        def once(i: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
            trip = counter(i, trips)
            starts = [trip * s.step + s.first if s else Index() for s in loop.attrs["slices"]]
            reads = map(_moved, [*(carry.load for carry in carries), *captures], starts)
            elements = Elements(self.lanes, self.tables | dict(zip(body.parameters, reads)), False)
            for node in body.nodes:
                if node.op == "repeat":
                    self._inner(node, body, elements)
            stores = [
                (carry, start + at, reg)
                for carry, start, x, y in zip(carries, starts, body.parameters, body.results)
                for at, reg in self._changes(x, y, elements)
            ]
            for carry, at, reg in stores:
                carry.store(self.lanes, at, reg)
            return ()

        self.b.loop(0, trips, 1, once)

    def _changes(self, x: Value, y: Value, elements: Elements) -> Iterator[tuple[Index, Reg]]:
        for put in _puts(x, y) or [None]:  # type: ignore[list-item]
            new = y if put is None else put.operands[2]
            for at in (Index(constant=k) for k in range(new.size)):
                place = at if put is None else elements.indexed(put, new.shape, at)
                yield place, elements.at(new, at)

    def _inner(self, loop: Value, body: Graph, elements: Elements) -> None:
        outputs = loop.attrs["outputs"]
        carries = [Array(self.b.stack(of.nbytes), of.dtype, is_written=True) for of in outputs]
        reads = [lambda _, at, x=x: elements.at(x, at) for x in loop.operands[:-1]]
        for carry, read, x in zip(carries, reads, loop.operands):
            if x.size:
                self._fill(carry, read, x.size)
        self.loop(loop, carries, reads[len(outputs) :])
        for node in body.nodes:
            if node.op == "result" and node.operands[0] is loop:
                elements.readers[node] = carries[node.attrs["index"]].load

    def _fill(self, array: Array, read: Reader, size: int) -> None:
        def once(i: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
            at = counter(i, size)
            array.store(self.lanes, at, read(self.lanes, at))
            return ()

        self.b.loop(0, size, 1, once)


def _kernel(loop: Value, work: int, *operands: Value) -> Value:
    outputs, tables = loop.attrs["outputs"], list(dict.fromkeys(_tables(*loop.attrs["regions"])))
    filled = [i for i in range(len(outputs)) if operands[i].size]
    starts = [operands[i].reshape(*outputs[i].shape) for i in filled]
    captures = operands[len(outputs) :]
    kernel = WholeKernel([*starts, *captures, *tables], outputs)
    reads = [array.load for array in kernel.inputs[len(starts) :]]
    writer = _Writer(Lanes(kernel.builder), dict(zip(tables, reads[len(captures) :])))
    writer.loop(loop, kernel.outputs, reads[: len(captures)])
    return kernel.node("loop", work, [(output, i) for i, output in enumerate(filled)])


@finders("repeat")
def in_one_kernel(loop: Value, _: Users) -> Iterator[Match]:
    if load := _load(loop):
        yield Match(loop, loop.operands[:-1], functools.partial(_kernel, loop, load[1]))
