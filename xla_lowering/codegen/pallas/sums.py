"""An output that the grid only adds to, as a term for each step and a sum of those.

The steps then need not run in order. A norm's gradient is so: it sums that of the gain over rows.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from xla_lowering.codegen.pallas import footprints
from xla_lowering.codegen.pallas.places import Places
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.graph import Graph, reachable
from xla_lowering.ir.spec.pallas import PallasCall
from xla_lowering.ir.value import Type, Value


def summed_axes(call: PallasCall, step: Step, output: int) -> list[int]:
    """Returns the axes of the grid along which the output is a sum. There may be none."""
    array, mapped = call.inputs + output, reachable(step.corner(output))
    axes = [i for i, x in enumerate(step.ids) if step.grid[i] > 1 and x not in mapped]
    others = [i for i in range(len(step.grid)) if i not in axes]
    if not axes or output in call.aliases or step.state[output].dtype not in (F32, I32):
        return []
    is_first = np.equal(sum(np.ix_(*map(np.arange, step.grid))[axis] for axis in axes), 0)
    blocks = footprints.of_blocks(step, output, call.padded_shape(array))
    return axes if _is_a_sum(step, output, is_first) and blocks.are_apart(others) else []


def _is_a_sum(step: Step, output: int, is_first: np.ndarray) -> bool:
    """Whether a first step sets it, every step adds to it, and nothing else reads it."""
    graph, ref, total = step.graph, step.state[output], step.following[output]
    uses = collections.Counter(
        [*graph.results, *(x for node in graph.nodes for x in node.operands)]
    )
    if total.op != "add" or uses[total] > 1 or uses[ref] > 1:
        return False
    for earlier in (x for x in total.operands if x.op == "result" and uses[x] == 1):
        case = earlier.operands[0]
        if case.op != "case" or ref not in case.operands or len(case.attrs["regions"]) != 2:
            continue
        index = Places.of_grid(step.ids, step.grid).of(case.operands[0])
        (later, first), at = case.attrs["regions"], case.operands.index(ref) - 1
        readers = [x for x in later.nodes if later.parameters[at] in x.operands]
        is_handed_on = later.results.count(later.parameters[at]) == 1 and not readers
        if index is not None and ((index != 0) == is_first).all() and is_handed_on:
            is_its_own = later.results[earlier.attrs["index"]] is later.parameters[at]
            return is_its_own and first.parameters[at] not in first.nodes
    return False


def in_terms(call: PallasCall, output: int, axes: Sequence[int]) -> PallasCall:
    """Returns the call whose output has a new first axis, with a place for each term."""
    array, rank = call.inputs + output, len(call.grid)
    (dtype, shape), spec = call.arrays[array], call.specs[array]

    def step(*parameters: Value) -> list[Value]:
        zeros = ops.full(call.refs[array].shape, 0, dtype)
        return call.step(*_replaced(parameters, rank + array, zeros))

    def index_maps(*parameters: Value) -> list[Value]:
        term, starts = ops.constant(0, I32), call.index_maps(*parameters)
        for axis in axes:
            term = term * call.grid[axis] + parameters[axis]
        starts.insert(sum(len(x.shape) for x in call.arrays[call.prefetched : array]), term)
        return starts

    terms = Type(dtype, (math.prod(call.grid[axis] for axis in axes), *shape))
    return dataclasses.replace(
        call,
        arrays=_replaced(call.arrays, array, terms),
        specs=_replaced(call.specs, array, spec._replace(squeezed=(True, *spec.squeezed))),
        step=Graph.trace(step, [x.type for x in call.step.parameters]),
        index_maps=Graph.trace(index_maps, [x.type for x in call.index_maps.parameters]),
    )


def _replaced(items: Sequence, at: int, new: object) -> tuple:
    return *items[:at], new, *items[at + 1 :]
