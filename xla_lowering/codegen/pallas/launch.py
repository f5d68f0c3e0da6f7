"""A Pallas call as one kernel, with the arrays that it takes and its twin."""

from __future__ import annotations

import functools
from collections.abc import Callable

from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.pallas import advice, choice, kernel
from xla_lowering.codegen.pallas.interpreter import interpret
from xla_lowering.codegen.pallas.kernel import Written, nodes_of
from xla_lowering.codegen.pallas.schedule import Output, schedule_of
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles import cube
from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.codegen.tiles.order import followers
from xla_lowering.ir.graph import Graph, reachable
from xla_lowering.ir.spec.pallas import PallasCall, uninitialised
from xla_lowering.target import Chip

Lowering = Callable[[Graph], Graph]


def compiled(call: PallasCall, step: Step, chip: Chip, lowered: Lowering) -> Graph:
    """Returns the function that launches it.

    An output that may not be stored whole is updated in place. It starts as the input that it
    aliases, or else as a further operand, so that it never shows what the memory held before.
    """
    schedule = schedule_of(call, step)
    partial = [i for i, x in enumerate(schedule.outputs) if not x.is_covered]
    filled = [i for i in partial if i not in call.aliases]
    written = choice.best(
        step, functools.partial(kernel.write, call, schedule, len(filled), chip), chip
    )
    if written.fullness > 1:
        raise Refusal(advice.smaller_block(call, written))

    inputs, outputs = call.arrays[: call.inputs], call.arrays[call.inputs :]
    starts = dict(call.aliases) | {output: call.inputs + i for i, output in enumerate(filled)}
    first = call.inputs + len(filled)
    shared = [
        (i, operand)
        for i, operand in starts.items()
        if _may_share(written.tiles, schedule.outputs[i], first + i, operand)
    ]
    if any((i, starts[i]) not in shared for i in partial):
        raise Refusal("it writes a part of an aliased array while it still reads that array")

    types = [*inputs, *(outputs[i] for i in filled)]
    generated = Generated(
        written.tiles,
        written.work,
        lowered(Graph.trace(lambda *operands: interpret(call, operands, starts), types)),
        in_place=[(i, starts[i]) for i in partial],
        overwritable=shared,
        flops=written.work.flops,
        combined=_longest_sum(written),
        workspace=cube.workspace_of(written.tiles),
        takes_specials=False,
        counts=frozenset(
            x.attrs["transfer"].array for x in reachable(written.counts) if x.op == "load"
        ),
        pallas=call.name,
    )
    blanks = [uninitialised(outputs[i]) for i in filled]
    return Graph.trace(lambda *operands: generated.launch([*operands, *blanks]), inputs)


def _longest_sum(written: Written) -> int:
    reductions = (x for x in nodes_of(written.task) if "axes" in x.attrs)
    return max((x.operands[0].size // x.size for x in reductions), default=1)


def _blocks_that_copy(tiles: Kernel, array: int) -> set[Block]:
    transfers = ((x.attrs.get("transfer"), block) for x, block in tiles.walk())
    return {block for transfer, block in transfers if transfer and transfer.array == array}


def _may_share(tiles: Kernel, output: Output, stored: int, loaded: int) -> bool:
    """Whether no store to one array can overtake a load of the other, if they are one memory."""
    if not (loads := _blocks_that_copy(tiles, loaded)):
        return True
    is_in_step = not output.is_streamed and loads == _blocks_that_copy(tiles, stored)
    return is_in_step and (stored, loaded) in followers(tiles)
