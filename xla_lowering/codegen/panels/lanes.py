"""Many small matrices side by side, so that one instruction takes the same step in them all.

A batch of matrices of `rows` by `columns` is a tile of `rows` by `columns * members`. Reshaped, one
of its rows has a row for each of its elements, and a lane for each member of the batch.
"""

from __future__ import annotations

from collections.abc import Callable

from xla_lowering.codegen.attention.arrays import Strided
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.panels.kernels import generated
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Builder, Extent, Kernel, padded
from xla_lowering.codegen.tiles.memory import BUDGET, on_chip_bytes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip
from xla_lowering.target.tiles import round_up

UNIT = 8  # Lanes. A row of so many is aligned.
_LARGEST_TILE = 8192


def operand(x: Value) -> tuple[Value, Strided]:
    """Returns the array that a kernel takes, and `x` in it. A member's elements lie together."""
    member = Layout(x.shape[1:], x.layout.strides[1:])
    least, greatest = member.bounds
    if least == 0 and greatest < min(member.size, x.layout.strides[0]):
        return x.base, Strided.of(x)
    return x, Strided(x.type, Layout.dense(x.shape))


class Lanes:
    """One task's members of the batch."""

    def __init__(self, k: Builder, task: Value, members: int, batch: int) -> None:
        self.k, self.members = k, members
        self._first, self._in_use = Extent.of_part(task, members, batch)

    def load(self, array: int, layout: Layout) -> Value:
        (_, rows, columns), (stride, down, across), offset = layout
        size = padded(rows * columns, F32)
        extents = [self._in_use, Extent.of(rows * columns, size)]
        tile = self.k.load(array, self._first * stride + offset, extents, stride)
        along = ops.iota([columns, 1], 0) * across + ops.iota([self.members], 0) * size
        starts = ops.iota([rows, 1], 0) * down
        return language.gather(tile, starts + along.reshape(-1))

    def store(self, array: int, tile: Value) -> None:
        rows, columns = tile.shape[0], tile.shape[1] // self.members
        count = rows * columns
        # bishengir 1.0.0 cannot transpose a reshaped tile with an unaligned side, unless padded.
        unaligned = columns > 1 and (rows % UNIT or columns % UNIT)
        size = padded(count + 1 if unaligned else count, F32)
        tile = language.copied(tile).reshape(count, self.members)
        if size > count:
            tile = ops.concatenate([tile, ops.full((size - count, self.members), 0, tile.dtype)], 0)
        extents = [self._in_use, Extent.of(count, size)]
        self.k.store(array, self._first * count, extents, tile.transpose([1, 0]), count)

    def row(self, tile: Value, i: Value) -> Value:
        return language.row(tile, i).reshape(-1, self.members)

    def with_row(self, tile: Value, i: Value, row: Value) -> Value:
        return language.with_row(tile, i, row.reshape(-1))

    def places(self, count: int) -> Value:
        """The position of each element of a row."""
        return ops.iota([count, 1], 0).astype(F32).broadcast_to((count, self.members))

    def pick(self, row: Value, positions: Value) -> Value:
        """Returns the element of a row that each member asks for."""
        if not positions.shape:
            return language.row(row, positions.astype(I64))
        flat = positions.astype(I32) * self.members + ops.iota([self.members], 0)
        return language.gather(row, flat)


def kernel(name: str, write: Callable[[Lanes], None], twin: Graph, chip: Chip) -> Generated | None:
    """Returns what `write` makes of as many members at a time as fit, or None if too few do."""
    batch = twin.results[0].shape[0]
    largest = max(x.size for x in (*twin.parameters, *twin.results)) // batch

    def written(members: int) -> Kernel:
        tasks = -(-batch // members)
        arrays = [x.dtype for x in (*twin.parameters, *twin.results)]
        k = Builder(arrays, min(tasks, chip.vector_cores))
        for task in k.tasks(tasks):
            write(Lanes(k, task, members, batch))
        return k.kernel

    most = min(round_up(-(-batch // chip.vector_cores), UNIT), _LARGEST_TILE // largest)
    while members := most // UNIT * UNIT:
        if (needed := on_chip_bytes(tiles := written(members))) <= BUDGET:
            return generated(name, tiles, twin, chip)
        most = max(members * BUDGET // needed, UNIT * (members > UNIT))
    return None


def up_to(n: int) -> Extent:
    """The trips of an inner loop that takes each number from 1 to `n` once, on every core."""
    return Extent(n, n, n // 2 + 1, (n + 1) / 2)
