"""Attention in kernels, beside what would run otherwise: its blocks, or the program as written."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from xla_lowering.ir.graph import Graph, extract, is_static
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.attention.chunked import in_blocks
from xla_lowering.recognise.attention.weights import Weights
from xla_lowering.recognise.finding import Found


def rivals(found: Found, algebra: Weights) -> tuple[Graph, Graph]:
    ours = _cut_out(found.replacements.values(), (), algebra.users)
    if blocks := in_blocks(algebra):
        return ours, _cut_out(blocks[0].replacements.values(), (), algebra.users)
    own = {*algebra.region, *algebra.inside, *found.replacements}
    return ours, _cut_out(found.replacements, own, algebra.users)


def _cut_out(results: Iterable[Value], own: Collection[Value], users: Users) -> Graph:
    """Returns a copy of the nodes that are new or in `own`, with their views, casts and masks."""
    results, inputs = list(results), []
    seen = dict.fromkeys(results)
    for node in (queue := list(seen)):
        is_new = node not in users.position
        if is_new or node in own or node.op in ("view", "convert") or is_static(node):
            queue += [x for x in dict.fromkeys(node.operands) if x not in seen]
            seen |= dict.fromkeys(node.operands)
        else:
            inputs.append(node)
    return extract(inputs, results)
