"""A softmax over scores that are concatenated, and then sliced apart, is one over each part.

That is how a sink is often written: as one more column, which the product then leaves out.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from xla_lowering.algebra.elements import Element, on_axes
from xla_lowering.algebra.places import POINTWISE
from xla_lowering.ir import layout, ops, views
from xla_lowering.ir.graph import remake
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.attention.scores import product_behind
from xla_lowering.recognise.exponentials import is_row_maximum
from xla_lowering.recognise.finding import Found, before_attention

_MOST_NODES = 128


@before_attention("attention", "concatenate")
def concatenated(joined: Value, users: Users) -> Iterator[Found]:
    axis = joined.attrs["axis"]
    ends = itertools.accumulate((x.shape[axis] for x in joined.operands), initial=0)
    spans = list(itertools.pairwise(ends))
    if all(product_behind(x) is None for x in joined.operands):
        return
    wide, others = [joined], list[Value]()
    for node in wide:
        for user in (x for x in users[node] if x not in wide and len(wide) < _MOST_NODES):
            (wide if user.op in POINTWISE else others).append(user)
    sums = [x for x in others if x.op == "reduce" and x.attrs["axes"] == (axis,)]
    slices = [x for x in others if x.op == "view" and _is_within(x, axis, spans)]
    is_closed = len(sums) + len(slices) == len(others) and users.results.isdisjoint(wide)
    if not (is_closed and slices and any(map(is_row_maximum, sums))):
        return

    @functools.cache
    def part(x: Value, span: tuple[int, int]) -> Value:
        sliced = views.along(x, axis, slice(*span))
        if x.op in POINTWISE and (x in wide or _is_padded(x)):
            return make(x.op, [part(y, span) for y in x.operands], x.dtype, sliced.shape, **x.attrs)
        unpadded = lambda axes: Element.over(sliced, axes).unmoved().spread(axes)
        return on_axes(sliced.shape, (), unpadded).reshape(*sliced.shape)

    found = {}
    for node in sums:
        totals = [ops.reduce(part(node.operands[0], x), node.attrs["kind"], [axis]) for x in spans]
        found[node] = functools.reduce(functools.partial(ops.apply, node.attrs["kind"]), totals)
    for node in slices:
        found[node] = remake(node, [ops.concatenate([part(node.base, x) for x in spans], axis)])
    yield Found(found, wide, ())


def _is_within(view: Value, axis: int, spans: list[tuple[int, int]]) -> bool:
    at = layout.coordinates(view.layout, view.base.shape)
    return at is not None and any(a <= at[axis].least and at[axis].greatest < b for a, b in spans)


def _is_padded(x: Value, depth: int = 3) -> bool:
    operands = x.operands if depth and x.op in POINTWISE else ()
    return x.op in ("pad", "concatenate") or any(_is_padded(y, depth - 1) for y in operands)
