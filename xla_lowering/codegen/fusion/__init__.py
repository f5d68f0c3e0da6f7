"""Gathers elementwise ops, views, reductions, scans, gathers and scatters into kernels.

words, long_rows  prepare the graph
policy            which nodes may join, and what they cost
statements        which values are computed once; the rest are computed wherever they are read
merging           statements into nests,
nest, group       and each of those as a graph of its own
contest           whether that is better as a kernel, or left to the library
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from xla_lowering.codegen.fusion.contest import Lost, contest
from xla_lowering.codegen.fusion.long_rows import splits
from xla_lowering.codegen.fusion.merging import into_nests, separate_steps
from xla_lowering.codegen.fusion.nest import Nest
from xla_lowering.codegen.fusion.policy import is_fusible, worth_repeating
from xla_lowering.codegen.fusion.statements import find_statements
from xla_lowering.codegen.fusion.words import narrows
from xla_lowering.codegen.generated import Generated, Noting, Rival
from xla_lowering.codegen.tiles.cost import goes_scalar
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, attribute, remake
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Rules, Value

_powers = Rules()


@_powers("power")
def _small_power(out: Value, x: Value, exponent: Value) -> Value | None:
    """Any other would end a kernel."""
    known = ops.scalar_of(exponent)
    return x if known == 1 else x * x if known == 2 else None


def prepare(graph: Graph) -> Graph:
    """Spells some ops as a kernel can take them."""
    return Pass(narrows.then(_powers))(graph)


def fuse(graph: Graph, rival: Rival, note: Noting) -> Graph:
    fusion = _Fusion(rival, note, functools.partial(is_fusible, rival.target))
    return fusion.run(Pass(finders=splits(rival))(graph))


@dataclasses.dataclass(frozen=True)
class _Fusion:
    rival: Rival
    note: Noting
    takes: Callable[[Value], bool]

    def run(self, graph: Graph) -> Graph:
        statements = find_statements(graph, self.takes, worth_repeating(self.rival.target.chip))
        steps = into_nests(separate_steps(graph, statements))
        needed = {*graph.results, *(x for step in steps for x in step.needs)}
        replaced: dict[Value, Value] = {}
        for step in steps:
            if step.statements:
                nest = Nest(step, needed)
                operands = [replaced.get(x, x) for x in nest.operands]
                replaced.update(zip(nest.outputs, self._computed(nest, operands)))
                continue
            (node,) = step.makes
            operands, changed = [replaced.get(x, x) for x in node.operands], dict[str, Any]()
            if regions := node.attrs.get("regions"):
                changed["regions"] = tuple(map(self.run, regions))
            if changed or tuple(operands) != node.operands:
                replaced[node] = remake(node, operands, **changed)
        return graph.with_replaced(replaced)

    def _computed(self, nest: Nest, operands: Sequence[Value]) -> Sequence[Value]:
        group = nest.group()
        graph, outcome = group.graph, contest(group, self.rival)
        if isinstance(outcome, Lost):
            culprits = {graph.nodes[i] for i in outcome.culprits}
            if outcome.reason:
                what = " and ".join(sorted({x.op for x in culprits})) or "a group"
                self.note(f"not fused: {what} in {nest.source}: {outcome.reason}")
            rest = dataclasses.replace(self, takes=lambda x: x not in culprits and self.takes(x))
            return (rest.run(graph) if culprits else graph)(*operands)
        first = len(operands)
        shared = [(j, i) for j, i in nest.in_step() if (first + j, i) in outcome.followers]
        work, pairs = outcome.work._replace(name=nest.name), nest.in_place
        kernel = Generated(
            outcome.tiles,
            work,
            graph,
            pairs,
            pairs + shared,
            nest.flops,
            group.domain.columns,
            group=group,
        )
        if goes_scalar(kernel.tiles):
            self.note(f"{nest.name} in {nest.source} copies single elements, one at a time")
        attribute(outputs := kernel.launch(operands), nest.source)
        return outputs
