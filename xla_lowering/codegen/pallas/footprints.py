"""Which elements of an output each step of the grid stores."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_lowering.codegen.pallas.places import MOST_PLACES, Places
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.ir import control
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.value import Value


class Box(NamedTuple):
    starts: Sequence[np.ndarray]
    shape: Shape
    is_exact: bool = True  # If not, the store may skip any of these elements.

    @staticmethod
    def within(whole: Shape, starts: Sequence[np.ndarray | None], shape: Shape) -> Box:
        """Along an axis where it starts at data, it is taken to span the whole."""
        clamped = [
            np.zeros((), int) if at is None else np.clip(at.astype(int), 0, n - size)
            for at, size, n in zip(starts, shape, whole)
        ]
        sizes = tuple(n if at is None else size for at, size, n in zip(starts, shape, whole))
        return Box(clamped, sizes, sizes == shape)


class _Chain(NamedTuple):
    """An array that is only updated, from a parameter to a result."""

    parameter: Value
    boxes: list[Box]


def _chain(graph: Graph, result: Value, places: Places) -> _Chain | None:
    """Returns None if anything reads it on the way."""
    uses = collections.Counter(graph.results)
    uses.update(x for node in graph.nodes for x in node.operands)
    x, boxes = result, list[Box]()
    while uses[x] == 1 and x.op != "parameter":
        if x.op == "dynamic_update_slice":
            earlier, update, *starts = x.operands
            link = _Chain(earlier, [Box.within(x.shape, [*map(places.of, starts)], update.shape)])
        elif x.op == "result" and (found := _through(x.operands[0], x.attrs["index"], places)):
            link = found
        else:
            return None
        x, boxes = link.parameter, boxes + link.boxes
    return _Chain(x, boxes) if uses[x] == 1 else None


def _through(node: Value, index: int, places: Places) -> _Chain | None:
    """Follows one of the results of a loop or a `case` back to its operand."""
    operands, chains = node.operands[node.op == "case" :], []
    for region in node.attrs["regions"]:
        given = dict(zip(region.parameters, operands))
        chain = _chain(region, region.results[index], _inside(node, region, given, places))
        if not chain or (node.op == "repeat" and chain.parameter is not region.parameters[index]):
            return None
        chains.append(chain._replace(parameter=given[chain.parameter]))
    if len({chain.parameter for chain in chains}) > 1:
        return None
    always_runs = (trips_of(node) or 0) > 0
    boxes = [x._replace(is_exact=x.is_exact and always_runs) for c in chains for x in c.boxes]
    return _Chain(chains[0].parameter, boxes)


def _inside(node: Value, region: Graph, given: dict[Value, Value], places: Places) -> Places:
    known = {x: at for x, operand in given.items() if (at := places.of(operand)) is not None}
    if node.op == "repeat":
        count = trips_of(node)
        trip = places.trips(count) if count else None
        for carry, following in zip(region.parameters, region.results):
            first, stride = known.pop(carry, None), control.step_of(carry, following)
            if first is not None and stride is not None and trip is not None:
                known[carry] = (first + trip * stride).astype(carry.dtype.numpy)
    return Places(places | known)


@dataclasses.dataclass(frozen=True)
class Footprint:
    """Some boxes in an array, at each place in the grid."""

    grid: Shape
    shape: Shape
    boxes: Sequence[Box]

    def are_apart(self, axes: Sequence[int]) -> bool:
        """Whether no element is stored at two places that differ along these axes of the grid."""
        ids = np.ix_(*map(np.arange, self.grid))
        strides = Layout.dense(tuple(self.grid[axis] for axis in axes)).strides
        owner = sum((ids[axis] * n for axis, n in zip(axes, strides)), np.zeros((), int))[..., None]
        if not owner.any():
            return True
        if (cells := self._cells(self.boxes, owner.shape[:-1])) is None:
            return False
        owners = np.empty(math.prod(self._counts), np.int32)
        for each in cells:
            owners[each] = owner
        return all((owners[each] == owner).all() for each in cells)

    def covers(self, shape: Shape) -> bool:
        """Whether each element of this corner of the array is sure to be stored."""
        if (cells := self._cells([box for box in self.boxes if box.is_exact], ())) is None:
            return False
        stored = np.zeros(self._counts, bool)
        for each in cells:
            stored.reshape(-1)[each] = True
        return bool(stored[tuple(slice(-(-n // unit)) for n, unit in zip(shape, self._cell))].all())

    @property
    def _cell(self) -> Shape:
        """The largest shape that no box cuts."""
        return tuple(
            math.gcd(
                n,
                *(
                    int(np.gcd.reduce(x.starts[axis], None, initial=x.shape[axis]))
                    for x in self.boxes
                ),
            )
            for axis, n in enumerate(self.shape)
        )

    @property
    def _counts(self) -> Shape:
        return tuple(n // unit for n, unit in zip(self.shape, self._cell))

    def _cells(self, boxes: Sequence[Box], places: Shape) -> list[np.ndarray] | None:
        """Returns the numbers of each box's cells, on a last axis, unless there are too many."""
        cell, counts, found = self._cell, self._counts, []
        for starts, shape, _ in boxes:
            own = [n // unit for n, unit in zip(shape, cell)]
            where = np.broadcast_shapes(places, *(x.shape for x in starts))
            if max(math.prod(where) * math.prod(own), math.prod(counts)) > 2 * MOST_PLACES:
                return None
            within = np.indices(own).reshape(len(own), math.prod(own))
            numbers = np.zeros((*where, within.shape[1]), int)
            for start, unit, offsets, stride in zip(
                starts, cell, within, Layout.dense(counts).strides
            ):
                numbers += (start[..., None] // unit + offsets) * stride
            found.append(numbers)
        return found


def of_blocks(step: Step, output: int, shape: Shape) -> Footprint:
    places = Places.of_grid(step.ids, step.grid)
    starts = [places.of(x) for x in step.corner(output)]
    return Footprint(step.grid, shape, [Box.within(shape, starts, step.block_shape(output))])


def of_updates(step: Step, output: int, blocks: Footprint) -> Footprint | None:
    """Returns that of an output of which the kernel only writes parts, and reads nothing."""
    chain = _chain(step.graph, step.following[output], Places.of_grid(step.ids, step.grid))
    if not chain or chain.parameter is not step.state[output]:
        return None
    (block,), spec, zero = blocks.boxes, step.specs[output], np.zeros((), int)
    if not block.is_exact:
        return blocks
    boxes = [
        Box(
            [a + b for a, b in zip(block.starts, spec.unsqueezed(starts, zero))],
            spec.unsqueezed(shape, 1),
            is_exact,
        )
        for starts, shape, is_exact in chain.boxes
    ]
    return dataclasses.replace(blocks, boxes=boxes)
