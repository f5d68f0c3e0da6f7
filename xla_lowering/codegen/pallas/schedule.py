"""Which axes of the grid go to different cores, and which are loops.

The answer is always that of running the steps in order. So an axis is parallel only if that is
proved from what the steps store, whatever `dimension_semantics` says.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.pallas import footprints
from xla_lowering.codegen.pallas.footprints import Footprint
from xla_lowering.codegen.pallas.places import MOST_PLACES
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir import ops
from xla_lowering.ir.graph import reachable, same
from xla_lowering.ir.spec.pallas import PallasCall


class Output(NamedTuple):
    # It is stored in parts, as they are written. If not, its block is held on the chip,
    is_streamed: bool
    depth: int  # inside so many of the loops.
    is_covered: bool  # Each of its elements is sure to be stored.


class Schedule(NamedTuple):
    sequential: tuple[int, ...]  # Any other axis is parallel.
    outputs: tuple[Output, ...]


class _Stores(NamedTuple):
    blocks: Footprint
    parts: Footprint | None
    axes: set[int]  # Those of the grid that its index map reads.
    is_read: bool  # A step may see what another has written to it.

    @property
    def footprint(self) -> Footprint:
        return self.parts or self.blocks

    def depth(self, sequential: Sequence[int]) -> int:
        return max((i + 1 for i, axis in enumerate(sequential) if axis in self.axes), default=0)

    def allow(self, parallel: Sequence[int], sequential: Sequence[int]) -> bool:
        if self.is_read:  # Its block must never come back to the chip.
            return self.blocks.are_apart([*parallel, *sequential[: self.depth(sequential)]])
        return self.footprint.are_apart(parallel)


def schedule_of(call: PallasCall, step: Step) -> Schedule:
    if math.prod(step.grid) > MOST_PLACES:
        raise Refusal(f"its grid has more than {MOST_PLACES:,} steps")
    stores = [_stores_of(call, step, output) for output in range(len(step.specs))]
    axes = [axis for axis, n in enumerate(step.grid) if n > 1]
    choices = [x for n in range(len(axes) + 1) for x in itertools.combinations(axes, n)]
    for sequential in sorted(choices, key=lambda x: math.prod(step.grid[axis] for axis in x)):
        parallel = [axis for axis in axes if axis not in sequential]
        if _keeps_scratch(step, parallel, sequential) and all(
            x.allow(parallel, sequential) for x in stores
        ):
            break
    else:
        raise Refusal(
            "a step may read a block of an output that the grid has left and come back to"
        )
    outputs = [
        Output(
            x.parts is not None,
            len(sequential) if x.parts else x.depth(sequential),
            x.footprint.covers(of.shape),
        )
        for x, of in zip(stores, call.arrays[call.inputs :])
    ]
    return Schedule(sequential, tuple(outputs))


def _stores_of(call: PallasCall, step: Step, output: int) -> _Stores:
    blocks = footprints.of_blocks(step, output, call.padded_shape(call.inputs + output))
    parts, used = footprints.of_updates(step, output, blocks), reachable(step.following)
    is_read = parts is None and step.state[output] in used
    if (alias := call.aliases.get(output)) is not None and step.arrays[alias] in used:
        _check_same_blocks(call, step, alias, call.inputs + output)
        if not blocks.are_apart(range(len(step.grid))):
            raise Refusal("it reads a block of an aliased input that another step may write")
        is_read = True
    mapped = reachable(step.corner(output))
    return _Stores(blocks, parts, {i for i, x in enumerate(step.ids) if x in mapped}, is_read)


def _check_same_blocks(call: PallasCall, step: Step, *pair: int) -> None:
    corners = call.corners(step.ids, step.arrays)
    first, second = pair
    if call.block_shape(first) != call.block_shape(second) or not all(
        map(same, corners[first], corners[second])
    ):
        raise Refusal("it reads an input in other blocks than those of the output that it aliases")


def _keeps_scratch(step: Step, parallel: Sequence[int], sequential: Sequence[int]) -> bool:
    """Whether no step reads scratch that was written at another place along the parallel axes."""
    scratch, graph = step.state[len(step.specs) :], step.graph
    if not parallel or set(graph.nodes).isdisjoint(scratch):
        return True
    if sequential and max(parallel) > min(sequential):
        return False
    starts = {step.ids[axis]: ops.constant(0, step.ids[axis].dtype) for axis in sequential}
    first = graph(*(starts.get(x, x) for x in graph.parameters))
    return reachable(first).isdisjoint(scratch)
