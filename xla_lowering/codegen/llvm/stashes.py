"""What one sweep along a row keeps on the stack, so that a later one need not redo it."""

from __future__ import annotations

from collections.abc import Container, Iterable

from xla_lowering.codegen.fusion.group import POINTWISE, Group, as_rows
from xla_lowering.codegen.llvm.work import instructions_of
from xla_lowering.ir.graph import reachable
from xla_lowering.ir.value import Value

_STACK_BYTES = 1 << 19
_CHEAP = 4  # Instructions.


def _in_step(roots: Iterable[Value], stop: Container[Value] = ()) -> set[Value]:
    """Returns the nodes that are needed at the same position as the roots, up to `stop`."""
    stack, seen = list(roots), set()
    while stack:
        if (x := stack.pop()) in seen:
            continue
        seen.add(x)
        is_reshape = x.op == "view" and x.size == x.base.size and x.layout.is_dense
        if x not in stop and (x.op in POINTWISE or is_reshape):
            stack += x.operands
    return seen


def stashes_of(group: Group) -> dict[Value, int]:
    """Returns each with the number of the sweep that computes it."""
    if len(group.sweeps) == 1 or group.domain.across:
        return {}
    first: dict[Value, int] = {}
    stashes, room = dict[Value, int](), _STACK_BYTES
    for number, sweep in enumerate(group.sweeps):
        roots = [x.operands[0] for x in sweep.reductions if as_rows(x).is_dense]
        needed = _in_step([*roots, *sweep.stored], first)
        for x in sorted(needed, key=lambda x: x.serial):
            nbytes = group.domain.columns * x.dtype.itemsize
            if x in first and x not in stashes and nbytes <= room and _is_costly(x):
                stashes[x], room = first[x], room - nbytes
            first.setdefault(x, number)
    return stashes


def _is_costly(x: Value) -> bool:
    return sum(instructions_of(y) for y in reachable([x]) if y.size == x.size) > _CHEAP
