"""What a trial must know of a kernel's indices. The program kept them in range, and so must it."""

from __future__ import annotations

import bisect
import itertools
import operator

from xla_lowering.codegen.fusion.group import SCATTERS, indexed_axis
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import Graph, ancestors
from xla_lowering.ir.value import Value

_Bounds = tuple[int, int]
# Each has its extremes at the corners.
_MONOTONE = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_MONOTONE |= {"maximum": max, "minimum": min}
_MOVES = {"view": slice(1), "convert": slice(1), "take": slice(1), "select": slice(1, 3)}
_MOVES |= {"concatenate": slice(None)}


def _bounds(x: Value, limit: int | None) -> _Bounds:
    """Returns the range of an integer, if no parameter is negative or above any `limit`."""
    known: dict[Value, _Bounds] = {}
    for node in ancestors([x]):
        if node.dtype.is_integer:
            whole = node.dtype.lowest, node.dtype.highest
            least, greatest = _of_node(node, known, limit) or whole
            known[node] = (least, greatest) if whole[0] <= least and greatest <= whole[1] else whole
    return known[x]


def _of_node(node: Value, known: dict[Value, _Bounds], limit: int | None) -> _Bounds | None:
    if node.op == "parameter":
        return None if limit is None else (0, limit)
    if node.op == "constant":
        return int(ops.array_of(node).min()), int(ops.array_of(node).max())
    if node.op in ("iota", "arg_reduce"):
        return 0, (node.operands[0].size // node.size if node.operands else node.size) - 1
    operands = node.operands[_MOVES.get(node.op, slice(None))]
    if not all(x in known for x in operands):
        return None
    ends = [known[x] for x in operands]
    if node.op in _MONOTONE:
        ends = [(_MONOTONE[node.op](*corner),) * 2 for corner in itertools.product(*ends)]
    elif node.op not in _MOVES:
        return None
    return min(least for least, _ in ends), max(greatest for _, greatest in ends)


def limits_of(twin: Graph) -> list[int | None]:
    """Returns the greatest value of each parameter that is an index, which nothing clamps."""
    limits: dict[Value, int] = {}
    for node in twin.nodes:
        if node.op != "take" and node.op not in SCATTERS:
            continue
        index, extent = node.operands[1], node.operands[0].shape[indexed_axis(node)]

        def strays(limit: int | None, index: Value = index, extent: int = extent) -> bool:
            least, greatest = _bounds(index, limit)
            return least < 0 or greatest >= extent

        if strays(None):
            limit = max(bisect.bisect(range(extent), False, key=strays) - 1, 0)
            for x in ancestors([index]):
                if x.op == "parameter" and x.dtype.is_integer:
                    limits[x] = min(limits.get(x, limit), limit)
    return list(map(limits.get, twin.parameters))


def contested(put: Value) -> Value:
    """Returns a mask of the elements that several updates reach, of which any may win."""
    index, axis = put.operands[1], indexed_axis(put)
    none, ones = ops.full((1, put.shape[axis], 1), 0, I32), ops.full((1, index.size, 1), 1, I32)
    is_repeated = ops.index_add(none, index, ones).reshape(-1) > 1
    return views.broadcast_in_dim(is_repeated, put.shape, [axis])
