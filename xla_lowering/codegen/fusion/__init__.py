"""Gathers elementwise ops, views, reductions, scans, gathers and scatters into kernels.

words             spells 64-bit integers as pairs of words
spellings         and some other ops as a kernel can take them
known_indices     computes small tables of indices now
partial_gathers   gathers only what a slice keeps
short_repeats     writes out the broadcasts that would cut rows short
partial_sums      sums along several axes in stages,
long_rows         and along a few long rows in chunks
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

from xla_lowering.codegen.fusion.contest import Lost, Won, contest, cramping_gathers, transposes
from xla_lowering.codegen.fusion.group import Group
from xla_lowering.codegen.fusion.known_indices import folds
from xla_lowering.codegen.fusion.long_rows import splits
from xla_lowering.codegen.fusion.merging import into_nests, separate_steps
from xla_lowering.codegen.fusion.nest import Nest
from xla_lowering.codegen.fusion.partial_gathers import shortens
from xla_lowering.codegen.fusion.partial_sums import stages
from xla_lowering.codegen.fusion.policy import is_fusible, worth_repeating
from xla_lowering.codegen.fusion.short_repeats import repeats
from xla_lowering.codegen.fusion.spellings import respells
from xla_lowering.codegen.fusion.statements import find_statements
from xla_lowering.codegen.fusion.words import narrows
from xla_lowering.codegen.generated import Generated, Noting, Rival
from xla_lowering.codegen.tiles.cost import goes_scalar
from xla_lowering.ir.graph import Graph, attribute, remake
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Value
from xla_lowering.target.accuracy import MEDIAN_ERROR


def prepare(graph: Graph) -> Graph:
    """Spells some ops as a kernel can take them."""
    return Pass(narrows.then(folds, respells))(graph)


def fuse(graph: Graph, rival: Rival, note: Noting) -> Graph:
    fusion = _Fusion(rival, note, functools.partial(is_fusible, rival.target))
    for finders in (shortens, repeats, stages(fusion.takes), splits(rival)):
        graph = Pass(finders=finders)(graph)
    return fusion.run(graph)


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

    def without(self, culprits: Sequence[int], graph: Graph) -> Graph:
        """Returns a group's graph fused anew, but for the nodes at these places."""
        left = {graph.nodes[i] for i in culprits}
        rest = dataclasses.replace(self, takes=lambda x: x not in left and self.takes(x))
        return rest.run(graph) if left else graph

    def _computed(self, nest: Nest, operands: Sequence[Value]) -> Sequence[Value]:
        group = nest.group()
        graph, outcome = group.graph, _outcome(group, self.rival)
        if isinstance(outcome, Lost):
            if outcome.reason:
                names = {graph.nodes[i].op for i in outcome.culprits}
                what = " and ".join(sorted(names)) or "a group"
                self.note(f"not fused: {what} in {nest.source}: {outcome.reason}")
            return self.without(outcome.culprits, graph)(*operands)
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


@functools.lru_cache(1024)
def _outcome(group: Group, rival: Rival) -> Won | Lost:
    """A kernel that transposes has smaller tiles, which may cost more than the library's copy.

    So may one that gathers, since its tiles then follow the table's rows.
    """
    outcome, target = contest(group, rival), rival.target
    if not (places := cramping_gathers(group, outcome, target.chip) or transposes(group)):
        return outcome
    fusion = _Fusion(rival, lambda _: None, functools.partial(is_fusible, target))

    def seconds_without(culprits: Sequence[int]) -> float:
        return rival.seconds(target, fusion.without(culprits, group.graph))

    if isinstance(outcome, Lost):
        seconds = seconds_without(outcome.culprits)
    else:
        seconds = (target.chip.seconds(outcome.work) + target.chip.launch) / MEDIAN_ERROR
    return Lost(places) if seconds_without(places) < seconds else outcome
