"""Chooses the tiles of a kernel, and gives it its twin."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from xla_lowering.codegen.attention import kernels
from xla_lowering.codegen.attention.arithmetic import in_instructions
from xla_lowering.codegen.attention.arrays import made_up
from xla_lowering.codegen.attention.kernels import Problem
from xla_lowering.codegen.attention.padding import SHORTEST
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles import cube
from xla_lowering.codegen.tiles.language import Kernel
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.flex_attention import FORWARD, OF_KEYS, OF_QUERIES, first_side
from xla_lowering.ir.value import Rules, Type, make_many
from xla_lowering.target import Chip

_NAMES = {
    FORWARD: "fused_attention",
    OF_QUERIES: "fused_attention_dq",
    OF_KEYS: "fused_attention_dkv",
}
_LONGEST = 256  # Of a tile's sides.


@functools.lru_cache(256)
def fastest(problem: Problem, chip: Chip) -> Generated:
    works = {x: cube.work_of(x, _NAMES[problem.op], chip) for x in _fitting(problem, chip)}
    if not works:
        raise Refusal("the smallest tiles of its kernel do not fit on the chip")
    best = min(works, key=lambda x: chip.seconds(works[x]))
    summed = problem.operands[0 if problem.op == OF_KEYS else 1].layout.shape[-2]
    work, workspace = works[best], cube.workspace_of(best)
    return Generated(
        best,
        work,
        _twin(problem),
        flops=work.flops,
        combined=summed,
        workspace=workspace,
        takes_specials=False,
    )


def _fitting(problem: Problem, chip: Chip) -> Iterator[Kernel]:
    q, k = problem.operands[:2]
    sides = [x.base.dtype for x in problem.operands[first_side(problem.op) :]]
    problem = problem._replace(of=in_instructions(problem.of, sides, q.base.dtype))
    heights, widths = (
        range(SHORTEST, min(x.layout.shape[-2], _LONGEST) + 1, SHORTEST) for x in (q, k)
    )
    for height in heights:
        written = (kernels.write(problem, height, width, chip.cube_cores) for width in widths)
        if not (fitting := list(itertools.takewhile(cube.fits, written))):
            break
        yield from fitting


def _twin(problem: Problem) -> Graph:
    parameters, operands = made_up(problem.operands)
    outputs = [Type(x.base.dtype, x.layout.shape) for x in problem.results]
    results = make_many(problem.op, operands, outputs, of=problem.of)
    stored = tuple(place.base_of(x) for place, x in zip(problem.results, results))
    return Pass(Rules({problem.op: decomposes[problem.op]}))(Graph(parameters, stored))
