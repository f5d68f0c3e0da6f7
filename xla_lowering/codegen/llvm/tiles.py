"""A kernel that is no fusion group, from its program over tiles.

A scalar is a register. A tile that is needed once, where it is made, is computed as it is read. Any
other lies on the stack.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterator, Sequence

from xla_lowering.codegen.llvm import arithmetic, products
from xla_lowering.codegen.llvm.builder import Builder, Reg
from xla_lowering.codegen.llvm.elements import Elements, Reader
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.reductions import Fold
from xla_lowering.codegen.llvm.tile_loops import counter, for_each_vector, over
from xla_lowering.codegen.llvm.work import parts_of
from xla_lowering.codegen.tiles.instructions import POINTWISE
from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.ir.dtypes import F32, I64, DType
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

_INLINED = POINTWISE | {"take", "concatenate"}
_FREE = frozenset({"constant", "view", "iota"})


def write_tiles(kernel: Kernel, work: int) -> str:
    b = Builder()
    writer = _Writer(b, kernel)

    def run(block: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
        writer.block = block
        return writer.run(kernel.body)

    parts = min(parts_of(work), kernel.blocks)
    b.loop(b.block, kernel.blocks, parts, run)
    return b.text(parts, kernel.uses_cube)


def _holding(reg: Reg) -> Reader:
    return lambda *_: reg


def _uses(kernel: Kernel) -> Iterator[tuple[Value, Value, Block]]:
    """Yields each operand, with its user and the block where that reads it."""
    for node, block in kernel.walk():
        yield from ((x, node, block) for x in node.operands)
        if body := node.attrs.get("body"):
            yield from ((x, node, body) for x in body.results)


def _reread(kernel: Kernel) -> set[Value]:
    """Returns the tiles of which one user may read an element many times."""
    homes = dict(kernel.walk())
    return {
        x
        for x, user, block in _uses(kernel)
        if user.op in ("view", "row")
        or (user.op, user.operands[0]) == ("take", x)
        or homes.get(x) is not block
    }


class _Writer:
    def __init__(self, b: Builder, kernel: Kernel) -> None:
        self.b, self.block = b, b.block
        self._uses = collections.Counter(x for x, _, _ in _uses(kernel))
        self._kept = _reread(kernel) | {x for x, count in self._uses.items() if count > 1}
        self._arrays = [
            Array(b.argument(i), x, is_written=True) for i, x in enumerate(kernel.arrays)
        ]
        self._readers: dict[Value, Reader] = {}
        self._buffers: dict[Value, Array] = {}
        self._results: dict[Value, Sequence[Reg | Array]] = {}

    def run(self, block: Block) -> list[Reg]:
        for node in block.nodes:
            if node.op in _INLINED or node.op in _FREE:
                if not node.shape:
                    self._define(node, self._scalar(node))
                elif node in self._kept and node.op in _INLINED:
                    self._define(node, self._filled(node))
            elif (made := getattr(self, f"_{node.op}")(node, *node.operands)) is not None:
                self._define(node, made)
        return []

    def _define(self, node: Value, made: Reg | Array) -> None:
        if isinstance(made, Array):
            self._buffers[node] = made
        self._readers[node] = made.load if isinstance(made, Array) else _holding(made)

    def _at(self, x: Value, lanes: Lanes, index: Index) -> Reg:
        return Elements(lanes, self._readers, may_split=False).at(x, index)

    def _scalar(self, x: Value, index: Index | None = None) -> Reg:
        return self._at(x, Lanes(self.b), index or Index())

    def _buffer(self, size: int, dtype: DType) -> Array:
        return Array(self.b.stack(size * dtype.itemsize), dtype, is_written=True)

    def _fill(
        self, buffer: Array, shape: Sequence[int], read: Reader, start: Index | None = None
    ) -> Array:
        def copy(lanes: Lanes, at: Index) -> None:
            buffer.store(lanes, at + (start or 0), read(lanes, at))

        for_each_vector(self.b, shape, copy)
        return buffer

    def _filled(self, x: Value, dtype: DType | None = None) -> Array:
        """Returns a new buffer that holds the tile."""

        def read(lanes: Lanes, at: Index) -> Reg:
            reg = self._at(x, lanes, at)
            return arithmetic.convert(reg, dtype) if dtype else reg

        return self._fill(self._buffer(x.size, dtype or x.dtype), x.shape, read)

    def _block(self, _: Value) -> Reg:
        return self.block

    def _for_each_row(self, node: Value, copy: Callable[[Index, Index, Reg], None]) -> None:
        """Calls `copy` with where a row starts in the array and in the tile, and its length."""
        transfer = node.attrs["transfer"]
        offset, counts, shifts = transfer.parts_of(node.operands)
        start, length = self._scalar(offset), self._scalar(counts[-1])

        def one_row(row: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
            index, at = counter(row, transfer.shape[0]), start + row * transfer.stride
            for shift, factor in zip(shifts, transfer.factors):
                at += self._scalar(shift, index).resize(I64) * factor
            copy(counter(at), index * transfer.shape[1], length)
            return ()

        if len(counts) == 1:
            return copy(counter(start), Index(), length)
        rows = self._scalar(counts[0])
        self.b.branch(rows > 0, lambda: self.b.loop(0, rows, 1, one_row), list)

    def _load(self, node: Value, offset: Value, *_: Value) -> Reg | Array:
        array = self._arrays[node.attrs["transfer"].array]
        if not node.shape:
            return array.load(Lanes(self.b), counter(self._scalar(offset)))
        tile, lanes = self._buffer(node.size, node.dtype), Lanes(self.b)
        self._for_each_row(node, lambda at, row, length: tile.copy(lanes, row, array, at, length))
        return tile

    def _store(self, node: Value, *operands: Value) -> None:
        transfer, x, lanes = node.attrs["transfer"], operands[-1], Lanes(self.b)
        assert not transfer.atomic
        array, tile = self._arrays[transfer.array], self._buffers.get(x) or self._filled(x)
        self._for_each_row(node, lambda at, row, length: array.copy(lanes, at, tile, row, length))

    def _row(self, node: Value, tile: Value, position: Value) -> Reg | None:
        start = counter(self._scalar(position), tile.shape[0]) * math.prod(tile.shape[1:])
        if not node.shape:
            return self._scalar(tile, start)
        self._readers[node] = lambda lanes, at: self._at(tile, lanes, start + at)
        return None

    def _with_row(self, node: Value, tile: Value, position: Value, row: Value) -> Array:
        is_spent = tile.op == "parameter" and self._uses[tile] == 1
        buffer = self._buffers[tile] if is_spent else self._filled(tile)
        start = counter(self._scalar(position)) * row.size
        return self._fill(buffer, row.shape, lambda lanes, at: self._at(row, lanes, at), start)

    def _reduce(self, node: Value, x: Value) -> Reg | Array:
        b, (rows, columns) = self.b, (1, *x.shape)[-2:]
        result, is_along = self._buffer(node.size, node.dtype), node.attrs["axes"] == (x.rank - 1,)
        width = math.gcd(columns, 16)
        lanes = Lanes(b, width, width)
        fold = Fold(lanes, node)

        def line(outer: Index, _: Sequence[Reg]) -> Sequence[Reg]:
            def step(inner: Index, state: Sequence[Reg]) -> Sequence[Reg]:
                at = outer * columns + inner if is_along else inner * columns + outer
                return fold.step(state, self._at(x, lanes, at), inner)

            start = [each.splat(lanes.width) for each in fold.start()]
            state = over(b, *((columns, lanes.width) if is_along else (rows, 1)), step, start)
            result.store(Lanes(b) if is_along else lanes, outer, fold.finish(state, is_along))
            return ()

        over(b, *((rows, 1) if is_along else (columns, lanes.width)), line)
        return result if node.shape else result.load(Lanes(b), Index())

    def _dot(self, node: Value, x: Value, y: Value, total: Value | None = None) -> Array:
        """The left factor is read one element at a time, so it need not be transposed first."""
        left = products.Matrix(self._in_float32(x.base), x.layout)
        right = products.Matrix(self._in_float32(y), Layout.dense(y.shape))
        if total is None:
            result = self._buffer(node.size, F32)
        else:
            result = self._buffers[total] if total.op == "parameter" else self._filled(total)
        products.multiply(
            self.b, left, right, products.Matrix(result, node.layout), total is not None
        )
        return result

    def _in_float32(self, x: Value) -> Array:
        if x.op == "view" and x.base.rank == 2 and x.layout == x.base.layout.transposed([1, 0]):
            result = self._buffer(x.size, F32)
            products.transpose(self.b, self._in_float32(x.base), result, *x.base.shape)
            return result
        return self._buffers[x] if x.dtype is F32 and x in self._buffers else self._filled(x, F32)

    def _result(self, node: Value, loop: Value) -> Reg | Array:
        return self._results[loop][node.attrs["index"]]

    def _for(self, node: Value, start: Value, stop: Value, *initial: Value) -> None:
        b, body = self.b, node.attrs["body"]
        first, end = self._scalar(start), self._scalar(stop)

        def loop(trip: Callable[..., Sequence[Reg]], scalars: Sequence[Reg]) -> Sequence[Reg]:
            def counted(i: Reg, carries: Sequence[Reg]) -> Sequence[Reg]:
                self._define(body.parameters[0], i)
                return trip(carries)

            return b.loop(first, end, node.attrs["step"], counted, scalars)

        def unless_empty(trip: Callable[..., Sequence[Reg]], scalars: Sequence[Reg]) -> list[Reg]:
            slots = [self._buffer(1, x.dtype) for x in scalars]

            def keep(regs: Sequence[Reg]) -> None:
                for slot, reg in zip(slots, regs):
                    slot.store(Lanes(b), Index(), reg)

            keep(scalars)
            b.branch(first < end, lambda: keep(loop(trip, scalars)), list)
            return [slot.load(Lanes(b), Index()) for slot in slots]

        is_known = start.op == stop.op == "constant"
        self._carry(node, body.parameters[1:], initial, loop if is_known else unless_empty)

    def _do_while(self, node: Value, *initial: Value) -> None:
        self._carry(node, node.attrs["body"].parameters, initial, self.b.while_loop)

    def _carry(
        self, node: Value, parameters: Sequence[Value], initial: Sequence[Value], loop: Callable
    ) -> None:
        body = node.attrs["body"]
        buffers = {x: self._filled(start) for x, start in zip(parameters, initial) if x.shape}
        scalars = [x for x in parameters if not x.shape]
        following = dict(zip(parameters, body.results))

        def trip(carries: Sequence[Reg]) -> list[Reg]:
            for x, buffer in buffers.items():
                self._define(x, buffer)
            for x, carry in zip(scalars, carries):
                self._define(x, carry)
            self.run(body)
            regs = [self._scalar(following[x]) for x in scalars]
            # A carry may be made from another, so all are computed before any is replaced.
            changed = [x for x in buffers if self._buffers.get(following[x]) is not buffers[x]]
            for x, new in [(x, self._filled(following[x])) for x in changed]:
                self._fill(buffers[x], x.shape, new.load)
            return regs

        starts = [self._scalar(start) for start in initial if not start.shape]
        final = buffers | dict(zip(scalars, loop(trip, starts)))
        self._results[node] = [final[x] for x in parameters]
