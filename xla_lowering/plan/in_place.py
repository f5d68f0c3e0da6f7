"""A region that updates a captured array, or hands it on, does so in that array's own memory."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Rules, Value, make
from xla_lowering.plan.schedule import bytes_of, in_place_pairs, owner_of

_rules = Rules()


def _origin(result: Value) -> Value:
    """What `result` was before it was changed in place, if it was."""
    node, index = owner_of(result)
    while (operand := dict(in_place_pairs(node)).get(index)) is not None:
        node, index = owner_of(node.operands[operand])
    return node


@_rules("case")
def _pair_up(out: Value, *operands: Value, regions: tuple[Graph], **attrs: Any) -> Value | None:
    if "in_place" in attrs:
        return None
    pairs: dict[int, int] = {}
    for branch in regions:
        positions = {parameter: i for i, parameter in enumerate(branch.parameters, 1)}
        for output, result in enumerate(branch.results):
            i = positions.get(_origin(result))
            if i and i not in pairs.values() and bytes_of(owner_of(operands[i])) == result.nbytes:
                pairs.setdefault(output, i)
    return make("case", operands, *out.type, **attrs, regions=regions, in_place=(*pairs.items(),))


@_rules("repeat")
def _stack_in_place(
    out: Value, *operands: Value, regions: tuple[Graph], slices: tuple, outputs: tuple
) -> Value | None:
    """A scan whose `ys` are its `xs` with a few changes, such as a stack of caches."""
    (body,), sources = regions, list(range(len(slices)))
    positions = {x: i for i, x in enumerate(body.parameters) if i >= len(outputs)}
    for carry, result in enumerate(body.results):
        if operands[carry].size or (i := positions.get(_origin(result))) is None:
            continue
        whole, seen = operands[i], body.parameters[i]
        if (slices[i], whole.nbytes, seen.type) == (
            slices[carry],
            outputs[carry].nbytes,
            result.type,
        ):
            sources[carry] = positions.pop(seen)
    if sources == sorted(set(sources)):
        return None
    kept = list(dict.fromkeys(sources))
    return make(
        "repeat",
        [*(operands[i] for i in kept), operands[-1]],
        *out.type,
        outputs=outputs,
        regions=(Graph(tuple(body.parameters[i] for i in kept), body.results, body.nodes),),
        slices=tuple(slices[i] for i in kept),
    )


update_in_place = Pass(_rules)
