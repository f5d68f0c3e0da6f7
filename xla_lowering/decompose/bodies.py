"""The scalar functions that reduce, sort, scatter, map and the window ops take."""

from __future__ import annotations

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.loop import dependents
from xla_lowering.ir.spec.definition import Regions
from xla_lowering.ir.value import ELEMENTWISE, Value, make


def bound(region: Graph, captures: Value) -> Graph:
    """A body with the values that it captures filled in."""
    if not captures.operands:
        return region
    types = [x.type for x in region.parameters[: -len(captures.operands)]]
    return Graph.trace(lambda *xs: region(*xs, *captures.operands), types)


def map_body(body: Graph, *arrays: Value) -> list[Value]:
    """Applies `body` at each position of arrays of one shape."""
    shape = arrays[0].shape
    varying = dependents(body.nodes, body.parameters)
    if any(x.size != 1 or x.op not in (*ELEMENTWISE, "sign", "view", "parameter") for x in varying):
        return control.map_elements(body, arrays)  # It has arrays, branches or loops of its own.
    mapped = dict(zip(body.parameters, arrays))

    def spread(x: Value) -> Value:
        return mapped[x] if x in mapped else x.reshape().broadcast_to(shape)

    for node in body.nodes:
        if node in varying and node not in mapped:
            xs = list(map(spread, node.operands))
            mapped[node] = xs[0] if node.op == "view" else make(node.op, xs, node.dtype, shape)
    return list(map(spread, body.results))


@decomposes("map")
def map_(out: Value, captures: Value, *arrays: Value, regions: Regions) -> Value:
    return map_body(bound(regions[0], captures), *arrays)[0]
