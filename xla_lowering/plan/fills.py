"""Each step that overwrites a filled array gets its own, which costs less than a copy."""

from __future__ import annotations

from xla_lowering.ir.graph import Graph
from xla_lowering.ir.hoist import is_a_fill
from xla_lowering.ir.value import Value
from xla_lowering.plan.schedule import in_place_pairs, owner_of

_LEAST_BYTES = 1 << 20  # A copy of fewer takes no longer than a launch.


def _copy(node: Value, operands: list[Value], source: object, **changed: object) -> Value:
    return Value(node.op, tuple(operands), node.dtype, node.shape, node.attrs | changed, source)


def _refilled(x: Value, source: object, new: dict[Value, Value]) -> list[Value]:
    """Returns copies of the nodes from a fill to `x`."""
    operands = [new.get(each, each) for each in x.operands]
    if is_a_fill(x):
        return [_copy(x, operands, source)]
    earlier = _refilled(x.operands[0], source, new)
    return [*earlier, _copy(x, [earlier[-1], *operands[1:]], source)]


def unshare_fills(graph: Graph) -> Graph:
    """No `Pass` may follow, since it would share them again."""
    new: dict[Value, Value] = {}
    order: list[Value] = []
    for node in graph.nodes:
        operands = [new.get(x, x) for x in node.operands]
        for i in dict(in_place_pairs(node)).values():
            if operands[i].nbytes >= _LEAST_BYTES and is_a_fill(owner_of(operands[i])[0]):
                order += _refilled(node.operands[i], node.source, new)
                operands[i] = order[-1]
        regions = tuple(map(unshare_fills, node.attrs.get("regions", ())))
        if tuple(operands) != node.operands or regions != node.attrs.get("regions", ()):
            changed = {"regions": regions} if regions else {}
            new[node] = _copy(node, operands, node.source, **changed)
        order.append(new.get(node, node))
    results = tuple(new.get(x, x) for x in graph.results)
    return Graph(graph.parameters, results, order) if new else graph
