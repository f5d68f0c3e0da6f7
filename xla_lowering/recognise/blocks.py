"""Attention that is no `attention`, such as one with capped scores, goes by blocks of queries.

Each block computes its scores afresh, for the gradient too, so memory is linear in the sequence.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from xla_lowering.ir import control, ops, views
from xla_lowering.ir.attributes import Contraction
from xla_lowering.ir.dtypes import F32, FLOATS, I32, DType
from xla_lowering.ir.graph import ancestors, reachable
from xla_lowering.ir.matching import Match
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.scores import Labelled, Order, Scores, expect

_MOST_SCORES = 1 << 25  # More than these go by blocks of a quarter as many,
_FEWEST_QUERIES = 128  # but of enough queries to fill the cube.


def in_blocks(scores: Scores) -> Iterator[Match]:
    expect(
        scores.softmax.size > _MOST_SCORES
        and all(x.result.value.dtype in FLOATS for x in scores.sources)
    )
    first = scores.sources[0]
    own = [label for label in first.first.order if label not in first.second.order]
    expect(own)
    query = max(own, key=lambda label: scores.extents([label]))
    expect(scores.extents([query])[0] > _FEWEST_QUERIES)
    ends = [x for x in scores.orders if x in scores.users.results] + scores.exits
    # The result is needed long before the cotangent that all else waits for.
    dots = {x: scores.taking(x) for x in scores.exits if x.op == "dot_general"}
    expect(any(scores.key in x.second.order for x in dots.values()))
    made = {x.result.value for x in scores.sources[1:]}
    inside = lambda x: reachable(x.operands, stop=_Outside(scores))
    forward = [x for x in dots if scores.key in dots[x].second.order and made.isdisjoint(inside(x))]
    for group in filter(None, (forward, [x for x in ends if x not in forward])):
        yield from _Blocks(scores, query, group).matches()


class _Outside:
    def __init__(self, scores: Scores) -> None:
        self._inside = scores.orders

    def __contains__(self, value: object) -> bool:
        return value not in self._inside


class _Blocks:
    """Inside a block, an array has an axis for each of its labels, in ascending order."""

    def __init__(self, scores: Scores, query: int, ends: Sequence[Value]) -> None:
        self.scores, self.query = scores, query
        self.ends = list(map(self._labelled, ends))
        roots = [x for end in ends for x in ([end] if end in scores.orders else end.operands)]
        self.nodes = ancestors(roots, stop=_Outside(scores))
        self.products = {x.result.value: x for x in scores.sources if x.result.value in self.nodes}
        self.products |= {
            x: scores.taking(x) for x in ends if x.op == "dot_general" and x not in scores.orders
        }
        sides = [x for product in self.products.values() for x in product[1:]]
        sides += [
            Labelled(x, scores.orders[n])
            for n in self.nodes
            if n not in self.products
            for x in n.operands
        ]
        self.inputs = list(dict.fromkeys(x for x in sides if x.value not in scores.orders))
        self.labels = tuple(sorted(scores.orders[scores.softmax]))

    def _labelled(self, end: Value) -> Labelled:
        orders = self.scores.orders
        if end in orders:
            return Labelled(end, orders[end])
        if end.op == "dot_general":
            return self.scores.taking(end).result
        expect(end.op == "reduce" and end.attrs["kind"] == "add")
        axes = self.scores.by_axis(Labelled(end.operands[0], orders[end.operands[0]]))
        return Labelled(end, sum((x for a, x in enumerate(axes) if a not in end.attrs["axes"]), ()))

    def matches(self) -> Iterator[Match]:
        run = functools.cache(self._run)
        for i, end in enumerate(self.ends):
            yield Match(end.value, [x.value for x in self.inputs], lambda *xs, i=i: run(*xs)[i])

    def _run(self, *inputs: Value) -> list[Value]:
        scores, query = self.scores, self.query
        arrays = [
            scores.arranged(x._replace(value=y), _axes(x.order))
            for x, y in zip(self.inputs, inputs)
        ]
        (length,) = scores.extents([query])
        size = min(max(_MOST_SCORES // 4 * length // scores.softmax.size, _FEWEST_QUERIES), length)

        def corner(x: Labelled, start: Value) -> list[Value]:
            return [start if label == query else ops.constant(0, I32) for label in sorted(x.order)]

        def step(start: Value, count: int, totals: Sequence[Value]) -> list[Value]:
            block = {}
            for x, whole in zip(self.inputs, arrays):
                shape = tuple(
                    count if a == query else n for a, n in zip(sorted(x.order), whole.shape)
                )
                distinct = views.unbroadcast(whole)
                window = tuple(map(min, shape, distinct.shape))
                block[x] = ops.dynamic_slice(distinct, corner(x, start), window).broadcast_to(shape)
            return [
                ops.dynamic_update_slice(total, part.astype(total.dtype), corner(end, start))
                if query in end.order
                else total + part.astype(F32)
                for end, total, part in zip(self.ends, totals, self._block(block))
            ]

        totals = [
            ops.full(
                scores.arranged(x, _axes(x.order)).shape,
                0,
                x.value.dtype if query in x.order else F32,
            )
            for x in self.ends
        ]
        totals = control.for_loop(length // size, lambda i, *xs: step(i * size, size, xs), totals)
        if rest := length % size:
            totals = step(ops.constant(length - rest, I32), rest, totals)
        return [
            scores.restored(x, _axes(end.order), end).astype(end.value.dtype)
            for x, end in zip(totals, self.ends)
        ]

    def _block(self, given: dict[Labelled, Value]) -> list[Value]:
        orders, made = self.scores.orders, dict[Value, Value]()

        def product(node: Value) -> Value:
            result, *sides = self.products[node]
            a, b = (made[x.value] if x.value in made else given[x] for x in sides)
            dtype = node.dtype if self.query in result.order else F32
            return _einsum(node, dtype, a, b, *(sorted(x.order) for x in (*sides, result)))

        for node in self.nodes:
            if node in self.products:
                made[node] = product(node)
                continue
            xs = [made[x] if x in made else given[Labelled(x, orders[node])] for x in node.operands]
            attrs = {"axes": (self.labels.index(self.scores.key),)} if "axes" in node.attrs else {}
            made[node] = (
                xs[0] if node.op == "view" else make(node.op, xs, node.dtype, xs[0].shape, **attrs)
            )

        def finished(end: Labelled) -> Value:
            if end.value in made or end.value in self.products:
                return made[end.value] if end.value in made else product(end.value)
            summed = [axis for axis, label in enumerate(self.labels) if label not in end.order]
            return ops.reduce(made[end.value.operands[0]], "add", summed)

        return list(map(finished, self.ends))


def _axes(order: Order) -> list[Order]:
    return [(label,) for label in sorted(order)]


def _einsum(
    like: Value, dtype: DType, a: Value, b: Value, left: list[int], right: list[int], out: list[int]
) -> Value:
    batch, inner = (
        [x for x in left if x in right and (x in out) == kept] for kept in (True, False)
    )
    axes = Contraction(
        *(tuple(map(side.index, xs)) for side in (left, right) for xs in (batch, inner))
    )
    shape, precision = axes.result_shape(a.shape, b.shape), like.attrs["precision"]
    result = make("dot_general", [a, b], dtype, shape, axes=axes, precision=precision)
    labels = [*batch, *(x for x in left if x not in right), *(x for x in right if x not in left)]
    return result.transpose([*map(labels.index, out)])
