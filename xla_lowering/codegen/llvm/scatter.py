"""A scatter that takes its updates as they come. A card would have to sort them first."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.llvm.builder import Reg
from xla_lowering.codegen.llvm.elements import Elements, Reader
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.codegen.llvm.whole import WholeKernel, counter
from xla_lowering.decompose.row_updates import Rows
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import ELEMENTWISE, Value, make

_WIDTH, _LONGEST_BODY = 16, 400


def takes(body: Graph) -> bool:
    return len(body.nodes) <= _LONGEST_BODY and all(
        x.op in (*ELEMENTWISE, "parameter", "constant") and x.dtype.acl is not None and not x.shape
        for x in body.nodes
    )


def in_turn(
    body: Graph, xs: Sequence[Value], rows: Rows, updates: Sequence[Value], _unique: bool
) -> list[Value]:
    (outer, length, inner), count = xs[0].shape, rows.index.size
    places = ops.select(rows.kept, rows.index, -1)
    kernel = WholeKernel([*xs, *updates, places], [x.type for x in xs])
    b, (*news, index) = kernel.builder, kernel.inputs[len(xs) :]

    def combine(old: Index, new: Index, k: Reg, used: int) -> Sequence[Reg]:
        lanes = Lanes(b, 1 << (used - 1).bit_length(), used)
        column = counter(k, inner, int(used > 1))
        given = [array.load(lanes, old + column) for array in kernel.outputs]
        given += [array.load(lanes, new + column) for array in news]
        readers: dict[Value, Reader] = {
            x: lambda *_, reg=reg: reg for x, reg in zip(body.parameters, given)
        }
        elements = Elements(lanes, readers, may_split=False)
        for array, reg in zip(kernel.outputs, [elements.at(y, Index()) for y in body.results]):
            array.store(lanes, old + column, reg)
        return ()

    def update(o: Index, j: Index) -> Sequence[Reg]:
        row = index.load(Lanes(b), j)

        def across() -> None:
            old, new = (o * length + counter(row, length)) * inner, (o * count + j) * inner
            if whole := inner - inner % _WIDTH:
                b.loop(0, whole, _WIDTH, lambda k, _: combine(old, new, k, _WIDTH))
            if whole < inner:
                combine(old, new, b.constant(whole, b.block.dtype), inner - whole)

        b.branch(row >= 0, across, list)
        return ()

    def slab(o: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
        return b.loop(0, count, 1, lambda j, _: update(counter(o, outer), counter(j, count)))

    b.loop(0, outer, 1, slab)
    in_place, traffic = [(i, i) for i in range(len(xs))], 3 * sum(x.nbytes for x in updates)
    node = kernel.node("scatter", updates[0].size, in_place, traffic=traffic + places.nbytes)
    return [make("result", [node], *x.type, index=i) for i, x in enumerate(xs)]
