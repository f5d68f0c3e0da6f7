"""Fused kernels for the card, through Huawei's HFusion dialect.

policy, tiling   which nodes may join groups, and in what shape
instructions     a group in the vector unit's instructions
axes, source     that as MLIR
bishengir        the vendor's compiler, behind a `cache`
"""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

from xla_lowering.codegen import fusion
from xla_lowering.codegen.fusion.group import Code, Emitter, Group
from xla_lowering.codegen.hfusion.bishengir import Bishengir
from xla_lowering.codegen.hfusion.cache import compile_cached
from xla_lowering.codegen.hfusion.policy import costs_on, takes
from xla_lowering.codegen.hfusion.refusal import Refusal
from xla_lowering.codegen.hfusion.source import Source, source_of
from xla_lowering.codegen.hfusion.tiling import prepares
from xla_lowering.ir.graph import Graph
from xla_lowering.program import Program
from xla_lowering.target import Chip, Engine, Kernel

_MOST_COMPILERS = 16


class Twin(NamedTuple):
    """A group on the library's operators."""

    program: Program | None  # None if this release lacks one of them.
    kernels: float = math.inf
    seconds: float = math.inf  # The card's, and the host's to launch them.


Decision = Code | Refusal


class Judge(Protocol):
    """Has the last word on each kernel. `kernel` is a text that describes one in any process."""

    def decided(self, kernel: str) -> Decision | None:
        """Returns a decision that has been made elsewhere, which spares the compile."""

    def decide(self, kernel: str, proposal: Decision, group: Group, twin: Twin) -> Decision: ...


@dataclasses.dataclass(frozen=True)
class CardFusion:
    compiler: Bishengir
    chip: Chip
    unfused: Callable[[Graph], Twin]
    judge: Judge | None
    on_refusal: Callable[[str], None]  # Is told of each group that runs unfused: where, and why.

    def _compile(self, group: Group, source: Source, twin: Twin) -> Code:
        code, chip = compile_cached(self.compiler, source.text), self.chip
        busy = min(code.blocks, group.nests[0].domain.rows)  # Cores.
        instructions = source.instructions * 2 * chip.cube_cores // busy
        sizes = [group.graph.parameters[i].nbytes for i in source.reads]
        read = sum(sizes) + sum(sizes[i] for i in code.reloads)
        written = sum(x.nbytes for x in group.graph.results)
        kernel = Kernel(code.symbol, Engine.VECTOR, read, written, instructions)
        if chip.seconds(kernel) + chip.launch >= twin.seconds:
            raise Refusal("the library's operators are estimated to be faster")
        # A tile that is loaded again might have been overwritten by then.
        overwrites = tuple((j, i) for j, i in source.follows if i not in code.reloads)
        return code._replace(reads=source.reads, overwrites=overwrites, instructions=instructions)

    def fuse(self, graph: Graph) -> Graph:
        costs, twin_of = costs_on(self.chip), functools.cache(lambda x: self.unfused(x.graph))
        # A first pass only starts the compiles, so that they run side by side.
        jobs: dict[Group, concurrent.futures.Future[tuple[str, Decision]]] = {}

        def propose(group: Group, twin: Twin) -> tuple[str, Decision]:
            source = source_of(group, costs)
            kernel = f"{group.graph}\n{source.text}"
            try:
                decided = self.judge.decided(kernel) if self.judge else None
                return kernel, decided or self._compile(group, source, twin)
            except Refusal as refusal:
                return kernel, refusal

        def start(group: Group) -> None:
            if group not in jobs and twin_of(group).kernels > 1:
                jobs[group] = pool.submit(propose, group, twin_of(group))

        @functools.cache
        def outcome(group: Group) -> Decision:
            try:
                kernel, proposal = jobs[group].result()
            except Refusal as refusal:  # It has no source, in any process.
                return refusal
            if not self.judge:
                return proposal
            return self.judge.decide(kernel, proposal, group, twin_of(group))

        def collect(group: Group) -> Code | None:
            if isinstance(found := outcome(group) if group in jobs else None, Refusal):
                self.on_refusal(f"not fused: {group.graph.results[-1].base.source}: {found}")
                return None
            return found

        cores = min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)
        pool = concurrent.futures.ThreadPoolExecutor(cores)
        try:
            fusion.fuse(graph, Emitter(start, costs, takes, prepares))
            concurrent.futures.wait(jobs.values())  # They would disturb the judge's clock.
            return fusion.fuse(graph, Emitter(collect, costs, takes, prepares))
        finally:
            pool.shutdown(cancel_futures=True)
