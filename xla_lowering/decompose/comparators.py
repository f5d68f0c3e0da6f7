"""Orders rows by a comparator: through its keys if it compares keys, or else by a network."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.decompose import row_order
from xla_lowering.decompose.bodies import map_body
from xla_lowering.decompose.row_order import Key, canonical
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import Graph, ancestors, same
from xla_lowering.ir.ops import total_order_key
from xla_lowering.ir.value import Value


def _comparisons(result: Value) -> list[Value] | None:
    """The `lt` nodes of `a < b or (a == b and ...)`, from the outside in."""
    found = []
    while result.op == "or":
        less, tie = result.operands
        if less.op != "lt" or tie.op != "and":
            return None
        equal, result = tie.operands
        if equal.op != "eq" or set(equal.operands) != set(less.operands):
            return None
        found.append(less)
    return [*found, result] if result.op == "lt" else None


def _float_behind(key: Value) -> tuple[Value, bool]:
    """What `key` puts in order, and whether that is the total order."""
    for x in ancestors([key]):
        if x.dtype.is_float and same(key, total_order_key(canonical(x))):
            return x, False
        if x.dtype.is_float and same(key, total_order_key(x)):
            return x, True
    return key, False


def keys_of(comparator: Graph, operands: Sequence[Value]) -> list[Key] | None:
    """Keys that order the rows of `operands` as the comparator does, if it is lexicographic."""
    lefts, rights = comparator.parameters[::2], comparator.parameters[1::2]
    keys = []
    for less in _comparisons(comparator.results[0]) or ():
        descending = not set(rights).isdisjoint(ancestors(less.operands[:1]))
        left, right = less.operands[:: -1 if descending else 1]
        mirrored = Graph(lefts, (left,))(*rights)[0]
        if not set(rights).isdisjoint(ancestors([left])) or not same(mirrored, right):
            return None
        compared, total_order = _float_behind(left)
        (rows,) = map_body(Graph(lefts, (compared,)), *operands)
        keys.append(Key(rows, descending, total_order))
    return keys or None


def order_by_network(comparator: Graph, operands: Sequence[Value]) -> Value:
    """The stable order, from a bitonic network whose layers are the steps of one loop.

    Every exchange puts the lesser first, so one with a partner past the end can be left out.
    """
    shape = operands[0].shape
    position = ops.iota(shape[1:], 0)
    masks = [
        mask
        for stage in range((shape[1] - 1).bit_length())
        for mask in [(2 << stage) - 1, *(1 << bit for bit in reversed(range(stage)))]
    ]

    def before(a: Value, b: Value) -> Value:
        pairs = [row_order.permute(x, order) for x in operands for order in (a, b)]
        return map_body(comparator, *pairs)[0]

    def layer(step: Value, order: Value) -> list[Value]:
        partner = position ^ ops.take(ops.constant(masks, I32), step, 0)
        partner = ops.select(partner < shape[1], partner, position)
        other, is_first = ops.take(order, partner, 1), position < partner
        a, b = ops.select(is_first, order, other), ops.select(is_first, other, order)
        return [ops.select(before(b, a) | ((b < a) & ~before(a, b)), other, order)]

    return control.for_loop(len(masks), layer, [position.broadcast_to(shape)])[0]
