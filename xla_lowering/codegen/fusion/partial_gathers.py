"""Gathers only the elements that a slice keeps, as after `x[order][:k]`."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir import layout as layouts
from xla_lowering.ir import ops, views
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.matching import Finders, Match, Users, replacing
from xla_lowering.ir.value import ELEMENTWISE, Value, make

_FEWEST_SPARED = 1 << 14  # Elements.
_DEEPEST = 8

shortens = Finders()


@shortens("view")
def sliced(node: Value, users: Users) -> Iterator[Match]:
    is_worth_it = node.base.size - node.size >= _FEWEST_SPARED and not node.layout.is_broadcast
    if is_worth_it and (new := _part(node.base, node.layout, users, _DEEPEST)) is not None:
        yield replacing(node, new)


def _part(x: Value, layout: Layout, users: Users, depth: int) -> Value | None:
    """Returns this view of `x`, with shorter gathers, or None if it has none of its own."""
    if not depth or users.only(x) is None:
        return None
    if x.op == "take" and x.size == x.operands[1].size:
        table, index = x.operands
        return ops.take(table.reshape(-1), views.strided(index, *layout), 0)
    if x.op == "view" and x.size <= x.base.size and (inner := layouts.compose(layout, x.layout)):
        return _part(x.base, Layout.of(*inner), users, depth - 1)
    if x.op in ELEMENTWISE:
        seen = [layout] * len(x.operands)
    elif x.op == "concatenate" and _keeps_the_parts(x, layout):
        seen = [Layout.of((y.shape[0], *layout.shape[1:]), *layout[1:]) for y in x.operands]
    else:
        return None
    shorter = [_part(y, how, users, depth - 1) for y, how in zip(x.operands, seen)]
    if all(y is None for y in shorter):
        return None
    triples = zip(shorter, x.operands, seen)
    operands = [views.strided(y, *how) if new is None else new for new, y, how in triples]
    return make(x.op, operands, x.dtype, layout.shape, **x.attrs)


def _keeps_the_parts(joined: Value, layout: Layout) -> bool:
    """Whether the view takes the same elements from each row, and parts are whole rows."""
    first_axis = joined.shape[:1], joined.layout.strides[:1]
    return joined.attrs["axis"] == 0 and (layout.shape[:1], layout.strides[:1]) == first_axis
