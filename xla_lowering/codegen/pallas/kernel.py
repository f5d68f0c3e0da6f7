"""The kernel of a Pallas call, at one size of its parts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_lowering.codegen.pallas.blocks import Blocks
from xla_lowering.codegen.pallas.places import Places
from xla_lowering.codegen.pallas.schedule import Schedule
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.codegen.pallas.task import task_of
from xla_lowering.codegen.pallas.windows import Window
from xla_lowering.codegen.pallas.writer import Writer
from xla_lowering.codegen.tiles import cost, cube, memory
from xla_lowering.codegen.tiles.language import Builder, Kernel, coordinates
from xla_lowering.ir.dtypes import BOOL, I32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec.pallas import PallasCall
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip
from xla_lowering.target import Kernel as Work
from xla_lowering.target.access import BLOCK_BYTES
from xla_lowering.target.tiles import BLOCK


class Written(NamedTuple):
    tiles: Kernel
    work: Work
    fullness: float  # The share of the chip's memory that it needs.
    task: Graph
    counts: Sequence[Value]  # Of the loops whose length is data.


def nodes_of(graph: Graph) -> Iterator[Value]:
    yield from graph.nodes
    for region in graph.regions:
        yield from nodes_of(region)


def _unit(call: PallasCall, task: Graph) -> int:
    """Returns the least extent at which a row is aligned in each type, and the cube is filled."""
    sizes = [x.dtype.itemsize for x in call.arrays]
    sizes += [x.dtype.itemsize for x in nodes_of(task) if x.dtype is not BOOL and x.dtype.bits]
    return max(BLOCK_BYTES // min([4, *sizes]), BLOCK * ("matmul" in task.ops))


def write(
    call: PallasCall, schedule: Schedule, starts: int, chip: Chip, step: Step, slab: int
) -> Written:
    """Its arrays are the inputs, so many that only outputs start as, and the outputs."""
    task = task_of(call, step, schedule, slab)
    grid = [n for axis, n in enumerate(step.grid) if axis not in schedule.sequential]
    count, uses_cube = math.prod(grid), "matmul" in task.ops
    dtypes = [x.dtype for x in call.arrays]
    dtypes[call.inputs : call.inputs] = [dtypes[0]] * starts
    k = Builder(dtypes, min(count, chip.cube_cores if uses_cube else chip.vector_cores))

    def window(array: int, like: int, is_output: bool = False) -> Window:
        return Window.whole(array, call.arrays[like], call.padded_shape(like), is_output)

    inputs = [window(i, i) for i in range(call.inputs)]
    outputs = [window(i + starts, i, True) for i in range(call.inputs, len(call.arrays))]
    aliased = [window(operand, call.inputs + output) for output, operand in call.aliases.items()]
    for number in k.tasks(count):
        ids = [x.astype(I32) for x in coordinates(number, grid)]
        writer = Writer(k, Blocks(_unit(call, task), number >= 0), Places.of_grid(ids, grid))
        for pair in zip(outputs, writer.run(task, [*ids, *inputs, *outputs, *aliased])):
            writer.store(*pair)
    tiles, name = k.kernel, f"pallas_{call.name}"
    cost.check_length(tiles)
    if tiles.uses_cube:
        work, fullness = cube.work_of(tiles, name, chip), cube.fullness(tiles)
    else:
        work, fullness = (
            cost.work_of(tiles, name, chip),
            memory.on_chip_bytes(tiles) / memory.BUDGET,
        )
    return Written(tiles, work, fullness, task, writer.counts)
