"""Attention that no composite computes, such as one with capped scores, goes by blocks of queries.

Each block computes its scores afresh, for the gradient too, so memory is linear in the sequence.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from xla_lowering.algebra.elements import Axes, Axis, Element, Role, size_of
from xla_lowering.algebra.variables import uses
from xla_lowering.ir import control, ops, views
from xla_lowering.ir.attributes import Contraction
from xla_lowering.ir.dtypes import F32, FLOATS, I32, DType
from xla_lowering.ir.graph import attribute, is_static
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.attention.scores import product_at
from xla_lowering.recognise.attention.weights import Weights
from xla_lowering.recognise.finding import Found, Miss, expect

_MOST_SCORES = 1 << 25  # More than these go by blocks of a quarter as many,
_FEWEST_QUERIES = 128  # but of enough queries to fill the cube.


def in_blocks(algebra: Weights) -> list[Found]:
    region, scores = algebra.region, size_of(algebra.rows + algebra.columns)
    sources = [place for node, place in region.items() if node.op == "dot_general"]
    keys = [x.k for each in sources if (x := product_at(each, algebra.columns, algebra.places))]
    own = [x for x in algebra.rows if any(x not in k.axes for k in keys)]
    if scores <= _MOST_SCORES or len(algebra.softmaxes) > 1 or not own:
        return []
    query = max(own, key=lambda axis: axis.extent)
    if query.extent <= _FEWEST_QUERIES or any(x.value.dtype not in FLOATS for x in sources):
        return []
    size = min(max(_MOST_SCORES // 4 * query.extent // scores, _FEWEST_QUERIES), query.extent)
    try:
        loops = [_Loop(algebra, query, ends).run(size) for ends in _in_turn(algebra)]
    except Miss:
        return []
    return [Found({old: new for each in loops for old, new in each.items()}, algebra.nodes, ())]


def _ends(algebra: Weights) -> Iterator[Element | None]:
    """Yields what the blocks must give, and None for what they cannot."""
    region = algebra.region
    first_product = min(x.node.value.serial for x in algebra.exits if x.other)
    for node, place in region.items():
        outside = [x for x in uses(node, algebra.users) if x not in region]
        if not region.has_scores(node):
            yield from [place] * bool(outside or region.is_a_result(node))
            continue
        if region.is_a_result(node):  # A bias's gradient may be. To keep the weights saves nothing.
            yield place if node.serial > first_product else None
        for user in outside:
            is_a_sum = user.op == "dot_general" or user.attrs.get("kind") == "add"
            yield algebra.places.guess(user) if is_a_sum else None


def _in_turn(algebra: Weights) -> list[list[Element]]:
    """Returns what each loop gives. The result is needed long before its cotangent is known."""
    region, users, needed = algebra.region, algebra.users, dict.fromkeys(_ends(algebra))
    ends = [x for x in needed if x is not None and x.is_whole]
    expect(len(ends) == len(needed), "its scores are needed whole")

    @functools.cache
    def ready(node: Value) -> int:
        """Returns the position of the last input that it needs."""
        bases = [views.narrowest(x).base for x in node.operands if not is_static(x)]
        return max((ready(x) if x in region else users.position[x] for x in bases), default=0)

    loops: list[list[Element]] = []
    for end in sorted(ends, key=lambda x: users.position[x.value]):
        if not loops or ready(end.value) >= users.position[loops[-1][0].value]:
            loops.append([])
        loops[-1].append(end)
    return loops


class _Loop:
    """Inside a block, an array has one axis for each of its own, with the rows first."""

    def __init__(self, algebra: Weights, query: Axis, ends: Sequence[Element]) -> None:
        self.algebra, self.query, self.ends = algebra, query, ends

    @staticmethod
    def _order(x: Element) -> list[Axis]:
        return [*x.having(Role.ROW), *x.having(Role.COLUMN), *x.having(Role.WIDTH)]

    def _dtype(self, x: Element) -> DType:
        return x.value.dtype if self.query in x.axes else F32

    def run(self, size: int) -> dict[Value, Value]:
        length = self.query.extent
        orders = {x: self._order(x) for x in self.ends}
        totals = [ops.full([a.extent for a in orders[x]], 0, self._dtype(x)) for x in self.ends]
        step = lambda i, *totals: self._step(i * size, size, totals)
        totals = control.for_loop(length // size, step, totals)
        if rest := length % size:
            totals = self._step(ops.constant(length - rest, I32), rest, totals)
        return {x.value: x.filled(Element.over(y, orders[x])) for x, y in zip(self.ends, totals)}

    def _step(self, start: Value, count: int, totals: Sequence[Value]) -> list[Value]:
        shape = lambda axes: tuple(count if x == self.query else x.extent for x in axes)
        corner = lambda axes: [start if x == self.query else ops.constant(0, I32) for x in axes]

        def along(x: Element, axes: Axes) -> Value:
            x = x.unmoved()
            own = self._order(x)
            if x.value in self.algebra.region:
                part = computed(x)
            else:
                part = ops.dynamic_slice(x.spread(own), corner(own), shape(own))
            return views.broadcast_in_dim(part, shape(axes), list(map(axes.index, own)))

        @functools.cache
        def computed(x: Element) -> Value:
            node, axes = x.value, self._order(x)
            if node.op not in ("reduce", "dot_general"):
                part = make(node.op, [along(y, axes) for y in x.operands], node.dtype, shape(axes))
            else:
                operands, summed = self.algebra.places.summands(x)
                is_in_the_block = x in self.ends or self.query not in summed
                expect(operands and is_in_the_block, "a sum is transposed")
                orders = [
                    [*(y for y in axes if y in each.axes or len(operands) == 1), *summed]
                    for each in operands
                ]
                arrays = list(map(along, operands, orders))
                if node.op == "reduce":
                    inner = range(len(axes), len(orders[0]))
                    part = ops.reduce(arrays[0], node.attrs["kind"], inner)
                else:
                    part = _einsum(node, self._dtype(x), arrays, orders, axes)
            attribute([part], node.source)
            return part

        return [
            ops.dynamic_update_slice(total, computed(end), corner(self._order(end)))
            if self.query in end.axes
            else total + computed(end).astype(F32)
            for end, total in zip(self.ends, totals)
        ]


def _einsum(
    like: Value, dtype: DType, operands: list[Value], orders: list[list[Axis]], out: Axes
) -> Value:
    (a, b), (left, right) = operands, orders
    batch = [x for x in left if x in right and x in out]
    inner = [x for x in left if x in right and x not in out]
    axes = Contraction(*(tuple(map(side.index, xs)) for side in orders for xs in (batch, inner)))
    shape, precision = axes.result_shape(a.shape, b.shape), like.attrs["precision"]
    result = make("dot_general", [a, b], dtype, shape, axes=axes, precision=precision)
    own = [*batch, *(x for x in left if x not in right), *(x for x in right if x not in left)]
    expect(len(own) == len(out), "a product repeats itself")
    return result.transpose([*map(own.index, out)])
