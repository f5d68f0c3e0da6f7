"""A graph whose arrays all lie on the chip. Each is a tile of rank 1, or a scalar.

Whatever moves elements is a gather. Its positions depend on no trip, so they are computed once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import ACTIVATIONS, POINTWISE, ROWWISE, as_rows
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.instructions import fits_a_lane, has_instructions
from xla_lowering.codegen.tiles.language import Builder, Extent
from xla_lowering.codegen.tiling.reductions import combines, in_use, reduction_for
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, FLOATS, I32, I64, DType
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Rules, Value, make
from xla_lowering.target.tiles import round_up

UNIT = 32  # Elements. A tile of so many is aligned in any type.
_MOST_NODES = 1500
_FREE = frozenset({"parameter", "constant", "view", "result", "concatenate", "take", "case"})

_rules = Rules({op: list(decomposes[op]) for op in ACTIVATIONS | ROWWISE})


@_rules("matmul")
def _sum_of_products(out: Value, a: Value, b: Value, *, precision: str) -> Value:
    products = a.astype(F32)[:, :, None] * b.astype(F32).transpose([0, 2, 1])[:, None]
    return ops.reduce(products, "add", [3]).astype(out.dtype)


def _is_possible(node: Value) -> bool:
    if "regions" in node.attrs:
        is_counted = trips_of(node) is not None and not any(node.attrs["slices"])
        return (node.op == "case" or is_counted) and all(map(_all_possible, node.attrs["regions"]))
    if not node.size or not (fits_a_lane(node.dtype) or (node.dtype, node.size) == (I64, 1)):
        return False
    if node.op in ACTIVATIONS | ROWWISE or node.op == "matmul":
        return node.dtype in FLOATS
    if node.op in POINTWISE:
        return has_instructions(node)
    if node.op in ("reduce", "arg_reduce"):
        return combines(node)
    return (
        node.op in _FREE or node.op == "iota" or (node.op == "put" and node.operands[1].size == 1)
    )


def _all_possible(graph: Graph) -> bool:
    return len(graph.nodes) <= _MOST_NODES and all(
        map(_is_possible, (*graph.parameters, *graph.nodes))
    )


def prepared(graph: Graph) -> Graph:
    """Returns it in the ops that `OnChip` has."""
    if not _all_possible(graph):
        raise Refusal("it has an op that no kernel takes")
    return Pass(_rules)(graph)


def tile_shape(size: int) -> Shape:
    return () if size == 1 else (round_up(size, UNIT),)


def as_number(tile: Value) -> Value:
    """A mask is bits, which can neither be gathered nor carried."""
    return tile.astype(F32) if tile.dtype is BOOL and tile.shape else tile


def carried(following: Sequence[Value], is_in_a_trip: Value) -> list[Value]:
    """Returns each carry's next value as the result of an instruction of its own, in the loop.

    The vendor's compiler puts that value over the carry's initial one. So it would overwrite that
    with an invariant, and confuse two carries that get one value. Nor can it hand a carry on.
    """
    numbers = enumerate(map(as_number, following))
    return [language.unfoldable(x, is_in_a_trip, i) if x.shape else x for i, x in numbers]


def gathered(tile: Value, positions: Value) -> Value:
    """A lane that is not in use may ask for any position."""
    if not tile.shape:
        return tile.broadcast_to(positions.shape)
    movable = tile.astype(I32) if tile.dtype.bits <= 8 else tile
    positions = ops.clamp(positions, 0, tile.size - 1)
    if not positions.shape:
        return language.first_of_row(movable, positions.astype(I64)).astype(tile.dtype)
    return language.gather(movable, positions).astype(tile.dtype)


def _places(shape: Sequence[int]) -> list[Value]:
    """Returns each lane's place along each axis of an array."""
    lanes = tile_shape(math.prod(shape))
    return language.coordinates(ops.iota(lanes, 0) if lanes else ops.constant(0, I32), shape)


def _positions(places: Sequence[Value], strides: Sequence[int]) -> Value:
    return sum((x * n for x, n in zip(places, strides) if n), ops.constant(0, I32))


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


class OnChip:
    """Each method gives the tile of one op, from those of its operands."""

    def __init__(self, builder: Builder, tables: dict[tuple[DType, bytes], Value]) -> None:
        self._builder, self._tables = builder, tables  # The tiles of the constant arrays.

    def run(self, graph: Graph, arguments: Sequence[Value | None]) -> list[Value]:
        tiles: dict = dict(zip(graph.parameters, arguments))
        for node in graph.nodes:
            operands = [tiles[x] for x in node.operands]
            if node.op in POINTWISE:
                tiles[node] = make(node.op, operands, node.dtype, tile_shape(node.size))
            elif node.op == "result":
                tiles[node] = operands[0][node.attrs["index"]]
            elif node.op in ("case", "repeat"):
                tiles[node] = getattr(self, f"_{node.op}")(node, *operands)
            elif node.op != "parameter":
                tile = getattr(self, f"_{node.op}")(node, *operands)
                tiles[node] = tile.broadcast_to(tile_shape(node.size))
        return [tiles[x] for x in graph.results]

    def _constant(self, node: Value) -> Value:
        if node.size == 1:
            return make("constant", [], node.dtype, (), **node.attrs)
        return self._tables[node.dtype, node.attrs["data"]]

    def _iota(self, node: Value) -> Value:
        return _places(node.shape)[0]

    def _view(self, node: Value, x: Value) -> Value:
        shape, strides, offset = layout = node.layout.collapsed()
        if layout.is_dense and x.shape == tile_shape(node.size):
            return x
        is_aligned = x.shape and not offset and not node.size % UNIT and x.dtype.bits == 32
        if is_aligned and strides in ((1, 0), (0, 1)) and not shape[1] % 8:
            return make("view", [x], x.dtype, shape, layout=layout).reshape(node.size)
        return gathered(x, _positions(_places(shape), strides) + offset)

    def _take(self, node: Value, x: Value, index: Value) -> Value:
        axis = node.attrs["axis"]
        outer, along, within = _places(_around(node.shape, axis))
        strides = Layout.dense(_around(node.operands[0].shape, axis)).strides
        return gathered(x, _positions([outer, gathered(index, along).astype(I32), within], strides))

    def _put(self, node: Value, x: Value, index: Value, updates: Value) -> Value:
        shape = _around(node.shape, node.attrs["axis"])
        outer, along, within = _places(shape)
        new = gathered(updates, outer * shape[2] + within)
        return ops.select(along.eq(index.astype(I32)), new, x)

    def _concatenate(self, node: Value, *parts: Value) -> Value:
        axis = node.attrs["axis"]
        outer, along, within = _places(_around(node.shape, axis))
        starts = itertools.accumulate((x.shape[axis] for x in node.operands), initial=0)
        whole = None
        for x, tile, start in zip(node.operands, parts, starts):
            strides = Layout.dense(_around(x.shape, axis)).strides
            part = gathered(tile, _positions([outer, along - start, within], strides))
            whole = part if whole is None else ops.select(along < start, whole, part)
        assert whole is not None
        return whole

    def _reduce(self, node: Value, x: Value) -> Value:
        fold, (shape, strides, _) = reduction_for(node), as_rows(node)
        columns = math.prod(shape[node.rank :])
        width = x.size if node.size == 1 else round_up(columns, 8)
        lanes, height = ops.iota([width], 0), tile_shape(node.size)
        if height and as_rows(node).is_dense and x.size == height[0] * width and columns == width:
            x = x.reshape(*height, width)
        elif height:
            starts = _positions(_places(shape[: node.rank]), strides[: node.rank]).broadcast_to(
                height
            )
            steps = _positions(
                language.coordinates(lanes, shape[node.rank :]), strides[node.rank :]
            )
            x = gathered(x, (starts[:, None] + steps).broadcast_to((*height, width)))
        state = fold.state(x, lanes)
        if columns < width:
            mask = in_use(Extent.of(columns, width))
            state = [ops.select(mask, state[0], fold.identity[0]), *state[1:]]
        return fold.result(fold.reduce([each.broadcast_to(x.shape) for each in state], x.rank - 1))

    _arg_reduce = _reduce

    def _case(self, node: Value, index: Value, *captures: Value) -> list[Value]:
        """It computes all the branches. None has an effect, or can fail."""
        *others, last = node.attrs["regions"]
        chosen = self.run(last, captures)
        for number, branch in enumerate(others):
            pairs = zip(self.run(branch, captures), chosen)
            chosen = [ops.select(index.astype(I32).eq(number), *pair) for pair in pairs]
        return chosen

    def _repeat(self, node: Value, *operands: Value) -> Sequence[Value]:
        (body,), outputs = node.attrs["regions"], node.attrs["outputs"]

        def restored(carries: Sequence[Value]) -> list[Value]:
            return [x.astype(of.dtype) for x, of in zip(carries, outputs)]

        def trip(count: Value, *carries: Value) -> list[Value]:
            arguments = [*restored(carries), *operands[len(outputs) : -1]]
            return carried(self.run(body, arguments), count >= 0)

        initial, trips = list(map(as_number, operands[: len(outputs)])), trips_of(node) or 0
        return restored(self._builder.loop(trips, trip, initial) if trips > 0 else initial)
