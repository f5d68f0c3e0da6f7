"""A step as several smaller ones, each of which computes a part of every output's block.

So a block that was sized for a TPU fits on the chip, and a short grid has work for all the cores.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

from xla_lowering.codegen.pallas.slicing import Axis, Needs, Part, Slicer, carried
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import Graph, parameter
from xla_lowering.ir.value import Type, Value

_MOST_TRIED = 16


def split_axes(step: Step) -> list[tuple[int, ...]]:
    """Returns each way to split it, as an axis of each output. No two share an axis."""
    blocks, found = step.state[: len(step.specs)], list[tuple[int, ...]]()
    if not blocks or not all(spec.is_aligned for spec in step.specs):
        return []
    for axis, extent in enumerate(blocks[0].shape):
        alike = [
            [i for i, n in enumerate(x.shape) if n == extent and all(i != way[o] for way in found)]
            for o, x in enumerate(blocks)
        ]
        ways = itertools.islice(itertools.product([axis], *alike[1:]), _MOST_TRIED * (extent > 1))
        if legal := [way for way in ways if _state_parts(step, way) is not None]:
            found.append(min(legal, key=lambda way: _unsliced(step, way)))
    return found


def _state_parts(step: Step, axes: tuple[int, ...]) -> list[tuple[int, Axis]] | None:
    """Returns None if a part of one output needs another part of any."""
    body = Graph(step.graph.parameters, tuple(step.following))
    parts, _ = carried(body, step.state, enumerate(axes))
    return parts if sum(i < len(axes) for i, _ in parts) == len(axes) else None


def _unsliced(step: Step, axes: tuple[int, ...]) -> int:
    """Returns how many elements each part would compute whole."""
    needs = Needs(zip(step.following, axes))
    return sum(math.prod(x.shape) for x in needs.nodes if None in needs.axes[x])


def split(step: Step, axes: tuple[int, ...], size: int) -> Step:
    """Returns the step with one more axis in its grid, which counts through the parts."""
    extent, parts = step.state[0].shape[axes[0]], _state_parts(step, axes)
    if size == extent or parts is None:
        return step
    number = parameter(Type(I32, ()))
    slicer, starts = Slicer(number * size, size), step.graph.results[len(step.state) :]
    needs = Needs([*((step.following[i], axis) for i, axis in parts), *((x, None) for x in starts)])
    state: dict[Part, Value] = {
        (step.state[i], axis): parameter(slicer.type_of(step.state[i], axis)) for i, axis in parts
    }
    inputs = {(x, a): slicer.sliced(x, a) for x in (*step.ids, *step.arrays) for a in needs.axes[x]}
    made = slicer.compute(needs, inputs | state)
    results = [made[step.following[i], axis] for i, axis in parts]
    for output, (spec, axis) in enumerate(zip(step.specs, axes)):
        is_split = spec.unsqueezed([i == axis for i in range(step.state[output].rank)], False)
        corner = [made[x, None] for x in step.corner(output)]
        results += [x + slicer.start if moves else x for x, moves in zip(corner, is_split)]
    graph = Graph((*step.ids, number, *step.arrays, *state.values()), tuple(results))
    return dataclasses.replace(step, grid=(*step.grid, extent // size), graph=graph)
