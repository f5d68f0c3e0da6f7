"""The tile language.

A kernel runs once on each of its blocks. It loads tiles from flat arrays, computes on them, and
stores them. A tile is a `Value` of rank 0, 1 or 2, so `ir.ops` does the arithmetic:

    k = Builder([F32, F32], blocks=48)
    for task in k.tasks(count):
        start, lanes = Extent.of_part(task, 4096, length)
        x = k.load(0, start, [lanes])
        k.store(1, start, [lanes], x * 2 + ops.apply("exponential", x))

Addresses are int64 scalars. A tile's last extent is a multiple of 32 bytes, and the elements past
its `Extent`'s `used` hold anything. Besides elementwise ops, a tile takes these:

    view          a broadcast, a transpose, a reshape, or a range of whole rows
    iota, take    on tiles of rank 1
    reduce        along one axis
    concatenate   of rows
    row, with_row, dot
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, I8, I32, I64, TOKEN, DType, signed
from xla_lowering.ir.graph import ancestors, parameter, remake
from xla_lowering.ir.value import Type, Value, make, strided
from xla_lowering.target.access import BLOCK_BYTES

Address = Value | int
Body = Callable[..., Sequence[Value]]
_X = TypeVar("_X")


def address(x: Address) -> Value:
    return x if isinstance(x, Value) else ops.constant(x, I64)


def padded(count: int, dtype: DType) -> int:
    """Returns the extent of the shortest row that holds `count` elements."""
    unit = BLOCK_BYTES // dtype.itemsize
    return -(-count // unit) * unit


def stored_type(dtype: DType) -> DType:
    """In memory a boolean is a byte, and on the chip a bit."""
    return I8 if dtype is BOOL else dtype


class Extent(NamedTuple):
    """A tile's extent along one axis, and how much of that is in use."""

    size: int
    used: Address
    most: int  # Of that,
    mean: float  # and its average.

    @staticmethod
    def of(count: int, size: int | None = None) -> Extent:
        return Extent(size or count, count, count, count)

    @staticmethod
    def of_part(part: Value, step: int, length: int, size: int = 0) -> tuple[Value, Extent]:
        """Returns the start and the extent of a part of an axis. The last may be short."""
        if length <= step:
            return address(0), Extent.of(length, size or step)
        start = part * step
        count = ops.minimum(length - start, step) if length % step else step
        return start, Extent(size or step, count, step, length / -(-length // step))

    @property
    def is_full(self) -> bool:
        return isinstance(self.used, int) and self.used == self.size


class Transfer(NamedTuple):
    """What a load or a store copies. The elements of a row are neighbours in the array.

    Row r starts at `offset + r * stride + sum(shift[r] * factor)`. The node's operands are that
    offset, the count along each axis, and the shifts.
    """

    array: int
    shape: tuple[int, ...]
    longest_row: int
    means: tuple[float, ...]
    stride: int
    factors: tuple[int, ...]
    atomic: str | None = None  # A store may add to what is there, or keep the maximum.
    is_for_the_cube: bool = False  # So that no vector core shares this load.

    def parts_of(self, operands: Sequence[_X]) -> tuple[_X, Sequence[_X], Sequence[_X]]:
        offset, *rest = operands
        rank = len(self.shape)
        return offset, rest[:rank], rest[rank : rank + len(self.factors)]

    @property
    def goes_by_rows(self) -> bool:
        """Whether each row is a copy of its own. One copy's rows must ascend, and not overlap."""
        return len(self.shape) == 2 and (bool(self.factors) or self.stride < self.longest_row)


@dataclasses.dataclass(eq=False)
class Block:
    """Nodes in the order in which they run. They may use those of the blocks around them."""

    parameters: tuple[Value, ...] = ()
    trips: float = 1  # On average, each time that its loop starts,
    most_trips: int = 1  # and on the busiest core.
    nodes: list[Value] = dataclasses.field(default_factory=list)
    results: tuple[Value, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    arrays: tuple[DType, ...]
    blocks: int
    body: Block

    @property
    def uses_cube(self) -> bool:
        return any(node.op == "dot" for node, _ in self.walk())

    def walk(self, block: Block | None = None) -> Iterator[tuple[Value, Block]]:
        """Yields each node with its block. A loop follows its body."""
        block = block or self.body
        for node in block.nodes:
            if "body" in node.attrs:
                yield from self.walk(node.attrs["body"])
            yield node, block


class Builder:
    """Only stores and loops keep their order. Any other node runs once, in the outermost loop that
    its operands allow. So a kernel must not load what it has stored.
    """

    def __init__(self, arrays: Sequence[DType], blocks: int) -> None:
        self._open = [Block()]
        self.kernel = Kernel(tuple(map(stored_type, arrays)), blocks, self._open[0])
        self._floor = 0  # No node leaves the block at this depth.
        self._placed: dict[Value, Value] = {}  # The node of an open block that stands for each.
        self._depth: dict[Value, int] = {}
        self._known: dict[tuple, Value] = {}  # The same, by structure.

    def load(
        self,
        array: int,
        offset: Address,
        extents: Sequence[Extent] = (),
        stride: int = 0,
        shifts: Sequence[tuple[Value, int]] = (),
    ) -> Value:
        """See `Transfer`. Each shift is an int32 for each row, and its factor."""
        transfer, operands = _transfer(array, offset, extents, stride, shifts)
        return make("load", operands, self.kernel.arrays[array], transfer.shape, transfer=transfer)

    def store(
        self,
        array: int,
        offset: Address,
        extents: Sequence[Extent],
        tile: Value,
        stride: int = 0,
        shifts: Sequence[tuple[Value, int]] = (),
        atomic: str | None = None,
    ) -> None:
        transfer, operands = _transfer(array, offset, extents, stride, shifts)
        operands.append(tile.astype(self.kernel.arrays[array]).broadcast_to(transfer.shape))
        self._append("store", self._place(operands), transfer=transfer._replace(atomic=atomic))

    @property
    def block(self) -> Value:
        """The number of the one that runs this."""
        return make("block", [], I64, ())

    def tasks(self, count: int) -> Iterator[Value]:
        """Shares the numbers below `count` among the blocks. Its loop's body is traced once."""
        blocks, block = self.kernel.blocks, self.block
        if count == blocks:
            yield block if count > 1 else address(0)
            return
        bounds = self._place([block, address(count)])
        body = Block((parameter(block.type),), count / blocks, -(-count // blocks))
        with self._inside(body, is_once=body.most_trips == 1):
            yield body.parameters[0]
        self._append("for", bounds, body=body, step=blocks, outputs=())

    def loop(
        self, count: Address, step: Body, initial: Sequence[Value] = (), trips: Extent | None = None
    ) -> Sequence[Value]:
        """Returns the last of `carries = step(i, *carries)`. A count that varies needs `trips`."""
        if isinstance(count, int) and count == 1:
            return step(address(0), *initial)
        trips = Extent.of(count) if isinstance(count, int) else trips
        assert trips, "the cost needs to know how many trips it takes"
        types = [Type(I64, ()), *(x.type for x in initial)]
        body = Block(tuple(map(parameter, types)), trips.mean, trips.most)
        return self._loop("for", [address(0), address(count), *initial], body, step, step=1)

    def do_while(self, step: Body, initial: Sequence[Value], bound: int) -> Sequence[Value]:
        """Repeats `carries = step(*carries)` while the first is true. The cost has one trip.

        It must be false after `bound` trips.
        """
        body = Block(tuple(parameter(x.type) for x in initial))
        return self._loop("do_while", initial, body, step, bound=bound)

    def _loop(
        self, op: str, operands: Sequence[Value], body: Block, traced: Body, **attrs: Any
    ) -> list[Value]:
        operands = self._place(operands)
        with self._inside(body, is_once=op == "for" and body.most_trips == 1):
            body.results = self._place(traced(*body.parameters))
        outputs = tuple(x.type for x in body.results)
        loop = self._append(op, operands, body=body, outputs=outputs, **attrs)
        return [make("result", [loop], *of, index=i) for i, of in enumerate(outputs)]

    @contextlib.contextmanager
    def _inside(self, block: Block, is_once: bool) -> Iterator[None]:
        floor, depth = self._floor, len(self._open)
        if is_once:  # To leave it saves nothing, and some cores never enter it.
            self._floor = depth
        self._open.append(block)
        for x in block.parameters:
            self._placed[x], self._depth[x] = x, depth
        yield
        self._open.pop()
        self._floor = floor
        self._placed = {x: y for x, y in self._placed.items() if self._depth[y] < depth}
        self._known = {key: x for key, x in self._known.items() if self._depth[x] < depth}

    def _append(self, op: str, operands: Sequence[Value], **attrs: Any) -> Value:
        node = Value(op, tuple(operands), TOKEN, (), attrs)
        self._add(node, len(self._open) - 1)
        return node

    def _add(self, node: Value, depth: int) -> None:
        self._open[depth].nodes.append(node)
        self._placed[node], self._depth[node] = node, depth

    def _place(self, values: Sequence[Value]) -> tuple[Value, ...]:
        placed = self._placed
        for node in ancestors(values, stop=placed):
            operands = tuple([placed[x] for x in node.operands])
            key = node.op, operands, node.dtype, node.shape, *node.attrs.values()
            if key not in self._known:
                self._known[key] = new = Value(node.op, operands, *node.type, node.attrs)
                self._add(new, max([self._floor, *map(self._depth.__getitem__, operands)]))
            placed[node] = self._known[key]
        return tuple(placed[x] for x in values)


def _transfer(
    array: int,
    offset: Address,
    extents: Sequence[Extent],
    stride: int,
    shifts: Sequence[tuple[Value, int]],
) -> tuple[Transfer, list[Value]]:
    shape, means = tuple(x.size for x in extents), tuple(x.mean for x in extents)
    longest, factors = extents[-1].most if extents else 1, tuple(factor for _, factor in shifts)
    transfer = Transfer(array, shape, longest, means, stride, factors)
    counts = [address(x.used) for x in extents]
    return transfer, [address(offset), *counts, *(shift for shift, _ in shifts)]


def unfoldable(tile: Value, truth: Value, salt: int = 0) -> Value:
    """Returns the tile plus a zero, which the vendor's compiler cannot tell from `salt + 1`.

    It forgets the strides of a matrix that a loop carries as a bitcast, so that is times a one.
    """
    if tile.rank == 2 and tile.dtype.is_float:
        return (tile.astype(F32) * ops.select(truth, ops.constant(1, F32), salt + 2)).astype(
            tile.dtype
        )
    bits = tile.bitcast(signed(tile.dtype.bits))
    zero = ops.select(truth, ops.constant(0, I32), salt + 1)
    return (bits + zero.astype(bits.dtype)).bitcast(tile.dtype)


def copied(tile: Value) -> Value:
    """Returns the tile as the result of an instruction of the vector unit.

    The vendor's compiler cannot carry a transposed tile, nor reshape a carried one.
    """
    return unfoldable(tile, make("block", [], I64, ()) >= 0)


def gather(tile: Value, positions: Value) -> Value:
    """Returns the elements at these row-major positions, which must all lie in the tile."""
    flat, index = tile.reshape(tile.size), positions.reshape(positions.size)
    return make("take", [flat, index], tile.dtype, index.shape, axis=0).reshape(*positions.shape)


def row(tile: Value, position: Value) -> Value:
    return make("row", [tile, position], tile.dtype, tile.shape[1:])


def first_of_row(tile: Value, position: Value) -> Value:
    return make("row", [tile, position], tile.dtype, ())


def with_row(tile: Value, position: Value, new: Value) -> Value:
    new = unfoldable(new, position >= 0)  # The vendor's compiler fails on an invariant row.
    return make("with_row", [tile, position, new.broadcast_to(tile.shape[1:])], *tile.type)


def dot(a: Value, b: Value, total: Value | None = None) -> Value:
    """A `total` stays in the cube. It is a loop's carry that starts at zero, with no other use."""
    operands = [a, b] if total is None else [a, b, total]
    return make("dot", operands, F32, (a.shape[0], b.shape[1]))


def factor(tile: Value) -> Value:
    """Returns any tile as an operand of `dot`: a load, an instruction or its transpose."""
    base = tile.base
    is_whole = tile is base or (base.rank == 2 and tile.layout == base.layout.transposed([1, 0]))
    if not is_whole or base.op in ("parameter", "result", "dot"):
        return copied(tile)
    if base.op != "load":
        return tile
    own = remake(
        base, base.operands, transfer=base.attrs["transfer"]._replace(is_for_the_cube=True)
    )
    return strided(own, *tile.layout)


def coordinates(position: Value, extents: Sequence[int]) -> list[Value]:
    """Returns the place along each axis of a row-major position, which is not negative."""
    places = []
    for axis, extent in enumerate(extents):
        stride = math.prod(extents[axis + 1 :])
        if extent == 1:
            places.append(ops.full(position.shape, 0, position.dtype))
        elif stride == 1:
            places.append(position)
        else:
            places.append(quotient := _quotient(position, stride))
            position = position - quotient * stride
    return places


def _quotient(position: Value, divisor: int) -> Value:
    if position.dtype is I64:
        return position / divisor
    # A position in a tile is so small that the middle of its step survives the rounding.
    ratio = (position.astype(F32) + 0.5) * (1 / divisor)
    return make("cast", [ratio], position.dtype, ratio.shape, rounding="trunc")
