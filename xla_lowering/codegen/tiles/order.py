"""Which of a kernel's stores wait for which of its loads."""

from __future__ import annotations

import collections

from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.ir.graph import reachable
from xla_lowering.ir.value import Value


def followers(kernel: Kernel) -> frozenset[tuple[int, int]]:
    """Returns each (stored, loaded) pair of arrays where no store can overtake a load beside it.

    Loads and stores run on pipes of their own. The vendor's compiler takes any two arrays to be
    apart, so it orders a store only after the loads that its tile is computed from.
    """
    loads: dict[Block, list[Value]] = collections.defaultdict(list)
    waits: dict[int, set[int]] = {}
    for node, block in kernel.walk():
        if node.op == "load":
            loads[block].append(node)
        elif node.op == "store":
            needed = reachable([node])
            awaited = {_array(x) for x in loads[block] if x in needed}
            awaited -= {_array(x) for x in loads[block] if x not in needed}
            waits[_array(node)] = waits.get(_array(node), awaited) & awaited
    return frozenset((stored, loaded) for stored in waits for loaded in waits[stored])


def _array(node: Value) -> int:
    return node.attrs["transfer"].array
