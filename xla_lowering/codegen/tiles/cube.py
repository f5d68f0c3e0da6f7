"""A kernel in which the cube works with the vector cores: what it needs of the chip, and its cost.

The vendor's compiler splits it in two. The cube loads its operands into L1 and sums in L0C. It has
no path to a vector core, so the two hand each other tiles through a workspace in memory.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator

from xla_lowering import target
from xla_lowering.codegen.tiles import cost, memory
from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.ir.value import Value
from xla_lowering.target.access import is_aligned
from xla_lowering.target.chip import ACCUMULATOR_BYTES, CUBE_BUFFER_BYTES, ON_CHIP_BYTES
from xla_lowering.target.descriptor import Descriptor
from xla_lowering.target.kernel import Engine, Feed, Start
from xla_lowering.target.tiles import BLOCK, LONGEST_STRIDE, round_up

_STAGES = 4  # Release 1.2.0 may run the cube so many trips ahead, with a workspace for each.
# Whether a block's two vector cores share a tile depends on the release. One may do all the work.
_VECTOR_CORES = 2
# Release 1.0.0 leaves more gaps in such a kernel. It has needed 1.5 times the bytes that are live.
_BUDGET = ON_CHIP_BYTES * 2 // 3


def _dots(kernel: Kernel) -> list[Value]:
    return [x for x, _ in kernel.walk() if x.op == "dot"]


def _factors(dot: Value) -> list[Value]:
    """The cube transposes a tile as it reads it."""
    return [x.base for x in dot.operands[:2]]


def _handed_over(dot: Value) -> list[Value]:
    """Returns the tiles that go through the workspace."""
    is_a_total = len(dot.operands) == 3
    return [x for x in _factors(dot) if x.op != "load"] + [dot] * (not is_a_total)


def _totals(kernel: Kernel) -> set[Value]:
    """Returns the sums that stay in the cube through a loop, on their way to their stores."""
    totals = set[Value]()
    for node, _ in kernel.walk():
        if node.op == "dot":
            totals.update([node, node.operands[2]] if node.operands[2:] else [])
        elif node.op == "result":
            made = node.operands[0].attrs["body"].results[node.attrs["index"]]
            totals.update([node] * (made in totals))
        elif node.op in ("convert", "store") and node.operands[-1] in totals:
            totals.add(node)
    return totals


def _handed_totals(kernel: Kernel) -> set[Value]:
    """Returns those that a vector core goes on with. They too go through the workspace."""
    totals, uses = _totals(kernel), set[Value]()
    for node, _ in kernel.walk():
        uses.update(() if node in totals else node.operands)
        uses.update(node.attrs["body"].results if "body" in node.attrs else ())
    return {x for x in totals & uses if x.op != "dot"}


def _own_nodes(kernel: Kernel) -> set[Value]:
    """Returns what only the cube holds: the tiles that it loads, and its totals."""
    dots = _dots(kernel)
    views = {x for dot in dots for x in dot.operands[:2] if x.op == "view"}
    loads = {x for dot in dots for x in _factors(dot) if x.op == "load"}
    return views | loads | _totals(kernel) - _handed_totals(kernel)


def takes_turns(kernel: Kernel) -> bool:
    """Whether the vendor's compiler must neither share tiles between cores nor overlap trips.

    It would halve a tile whose rows or elements are picked, and would lose the cube's load of
    something that a vector core loads too.
    """
    nodes = [x for x, _ in kernel.walk()]
    loads = [x.attrs["transfer"] for x in nodes if x.op == "load" and x.shape]
    of_the_cube = {x.array for x in loads if x.is_for_the_cube}
    is_shared = any(x.array in of_the_cube and not x.is_for_the_cube for x in loads)
    picks = any(x.op in ("row", "with_row", "take") for x in nodes)
    return kernel.uses_cube and (is_shared or picks)


def vector_part(kernel: Kernel) -> Kernel:
    """Returns what a vector core runs. There a `dot` stands for the tiles that it hands over."""
    own = _own_nodes(kernel)

    def without_the_cube(node: Value) -> Value:
        if not (body := node.attrs.get("body")):
            return node
        initial = dict(zip(body.parameters[1:], node.operands[2:]))
        operands = (*node.operands[:2], *(x for carry, x in initial.items() if carry not in own))
        return Value(node.op, operands, *node.type, node.attrs | {"body": part(body)})

    def part(block: Block) -> Block:
        nodes = [without_the_cube(x) for x in block.nodes if x not in own]
        parameters = tuple(x for x in block.parameters if x not in own)
        return dataclasses.replace(block, parameters=parameters, nodes=nodes)

    return dataclasses.replace(kernel, body=part(kernel.body))


def fullness(kernel: Kernel) -> float:
    """Returns the share that it needs of the fullest of the chip's memories.

    Each factor has two places in L1, so that its load overlaps a product.
    """
    dots = _dots(kernel)
    return max(
        sum(2 * x.nbytes for dot in dots for x in _factors(dot)) / CUBE_BUFFER_BYTES,
        sum(dot.nbytes for dot in dots) / ACCUMULATOR_BYTES,
        memory.on_chip_bytes(vector_part(kernel)) / _BUDGET,
    )


def fits(kernel: Kernel) -> bool:
    return fullness(kernel) <= 1


def workspace_of(kernel: Kernel) -> int:
    """Returns the most bytes that any release asks for, for each block."""
    handed = [x for dot in _dots(kernel) for x in _handed_over(dot)] + [*_handed_totals(kernel)]
    return _STAGES * sum(x.nbytes for x in handed)


def _runs_of(block: Block, mean: float, most: int) -> Iterator[tuple[Value, float, int]]:
    """Yields each node with how often it runs, and how often if all blocks were the busiest."""
    for node in block.nodes:
        if body := node.attrs.get("body"):
            yield from _runs_of(body, mean * body.trips, most * body.most_trips)
        yield node, mean, most


def _is_regular(load: Value) -> bool:
    stride = load.attrs["transfer"].stride
    return stride <= LONGEST_STRIDE and is_aligned(Descriptor.dense(load.dtype, (stride,)), stride)


def work_of(kernel: Kernel, name: str, chip: target.Chip) -> target.Kernel:
    own, totals = _own_nodes(kernel), collections.defaultdict[str, float](float)
    handed = _handed_totals(kernel)
    for node, mean, most in _runs_of(kernel.body, kernel.blocks, kernel.blocks):
        if node in handed:
            totals["handed"] += node.nbytes * mean
        elif node.op == "dot":
            sides = *node.shape, node.operands[0].shape[1]
            flops, padded = 2 * math.prod(sides), 2 * math.prod(round_up(n, BLOCK) for n in sides)
            totals["flops"] += flops * mean
            totals["padding"] += padded * max(most, mean) - flops * mean
            totals["handed"] += sum(x.nbytes for x in _handed_over(node)) * mean
        elif node in own and node.op in ("load", "store"):
            tile = node if node.op == "load" else node.operands[-1]
            totals[node.op] += math.prod(node.attrs["transfer"].means) * tile.dtype.itemsize * mean
    vector = cost.work_of(vector_part(kernel), name, chip)
    return vector._replace(
        engine=Engine.CUBE,
        start=Start.MIXED,
        read=vector.read + round(totals["load"] + totals["handed"]),
        written=vector.written + round(totals["store"] + totals["handed"]),
        instructions=vector.instructions * _VECTOR_CORES,
        runs=vector.runs * _VECTOR_CORES,
        shuffled=vector.shuffled * _VECTOR_CORES,
        bits=max(x.dtype.bits for dot in _dots(kernel) for x in _factors(dot)),
        flops=round(totals["flops"]),
        padding=round(totals["padding"]),
        takes_turns=takes_turns(kernel),
        feed=Feed.TILES if all(_is_regular(x) for x in own if x.op == "load") else Feed.ROWS,
    )
