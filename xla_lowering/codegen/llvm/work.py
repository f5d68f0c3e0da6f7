"""What a kernel costs the host, in simple instructions on one element."""

from __future__ import annotations

from xla_lowering.codegen.fusion.group import Group
from xla_lowering.ir.value import TRANSCENDENTAL, Value

_INSTRUCTIONS = dict.fromkeys(TRANSCENDENTAL, 25) | dict(
    divide=5, sqrt=5, rsqrt=5, take=6, remainder=10
)
_INSTRUCTIONS |= dict.fromkeys(("parameter", "constant", "view", "bitcast"), 0)
_ACCESS = 4
_PART = 1 << 17  # So much repays handing it to another thread.
_MOST_PARTS = 64


def instructions_of(node: Value) -> int:
    return _INSTRUCTIONS.get(node.op, 1)


def work_of(group: Group) -> int:
    points = group.domain.size
    return sum(
        instructions_of(x) * min(max(y.size for y in (x, *x.operands)), points)
        for x in group.primitives.nodes
    )


def parts_for(group: Group) -> int:
    arrays = min(len(group.graph.parameters) + len(group.graph.results), 4)
    return parts_of(work_of(group) + _ACCESS * arrays * group.domain.size)


def parts_of(work: float) -> int:
    return max(min(int(work // _PART), _MOST_PARTS), 1)
