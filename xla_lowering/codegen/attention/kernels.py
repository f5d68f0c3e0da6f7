"""FlashAttention over tiles: an online softmax, and two gradients that compute the scores again.

Every sum of products stays in the cube until its loop ends. So the vector cores hold only tiles of
scores, however wide a head is. Each tile of a result has one task, so no sum is atomic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.attention.arrays import Array, Head, Span, Strided
from xla_lowering.codegen.attention.spans import Sweep, Tiles
from xla_lowering.codegen.tiles.language import Body, Builder, Extent, Kernel, coordinates, dot
from xla_lowering.decompose.flex_attention import LOWEST, divisor, powers
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.spec.flex_attention import FORWARD, OF_KEYS, OF_QUERIES, Scoring, first_side
from xla_lowering.ir.value import Value


class Problem(NamedTuple):
    """One of the three ops, with where its arrays lie."""

    op: str
    operands: tuple[Strided, ...]
    results: tuple[Strided, ...]
    of: Scoring


def write(problem: Problem, queries: int, keys: int, cores: int) -> Kernel:
    """Returns the kernel whose tiles have so many queries and keys."""
    writer = _Writer(problem, queries, keys, cores)
    compute = {FORWARD: writer.forward, OF_QUERIES: writer.dq, OF_KEYS: writer.dk_and_dv}
    for task in writer.builder.tasks(math.prod(writer.grid)):
        *head, number = coordinates(task, writer.grid)
        compute[problem.op](head, writer.sweep.own[number])
    return writer.builder.kernel


class _Writer:
    def __init__(self, problem: Problem, queries: int, keys: int, cores: int) -> None:
        q, k, v = (x.layout.shape for x in problem.operands[:3])
        self.of, self.dtype = problem.of, problem.operands[0].base.dtype
        self.group, self.key_width, self.value_width = q[len(k) - 2 : -2], k[-1], v[-1]
        self.queries, self.keys = Tiles(q[-2], queries), Tiles(k[-2], keys)
        if problem.op == OF_KEYS:
            least, most = self.of.band
            self.sweep = Sweep(self.keys, self.queries, Band(-most, -least))
            self.grid = *k[:-2], self.keys.count
        else:
            self.sweep = Sweep(self.queries, self.keys, self.of.band)
            self.grid = *q[:-2], self.queries.count
        places = *problem.operands, *problem.results
        blocks = min(math.prod(self.grid), cores)
        self.builder = Builder([x.base.dtype for x in places if not x.counts], blocks)
        numbers = iter(range(len(places)))
        arrays = [Array(self.builder, -1 if x.counts else next(numbers), x) for x in places]
        self.operands = arrays[: len(problem.operands)]
        self.results = arrays[len(problem.operands) :]
        self.q, self.k, self.v = arrays[:3]
        self.sides = self.operands[first_side(problem.op) :]

    def forward(self, head: Head, queries: Span) -> None:
        """One sweep finds each row's statistics, and a second weighs the values."""
        greatest, total = self._statistics(head, queries)

        def step(keys: Span, mean: Value) -> list[Value]:
            scores = self.of.score(*self._arguments(head, queries, keys))
            weights = self._weights(scores, greatest, total) * self.keys.shares(keys)
            return [dot(weights.astype(self.dtype), self.v.rows(head, keys), mean)]

        (mean,) = self._over_keys(queries, step, [_zeros(queries, self.value_width)])
        for array, tile in zip(self.results, (mean, greatest, total)):
            array.store(head, queries, tile)

    def _statistics(self, head: Head, queries: Span) -> tuple[Value, Value]:
        """Each lane has an online softmax of its own, since it is slow to reduce along a row."""
        of = self.of

        def step(keys: Span, maxima: Value, totals: Value) -> list[Value]:
            scores = of.score(*self._arguments(head, queries, keys))
            raised = ops.maximum(maxima, scores)
            more = powers(of, scores, raised) * self.keys.shares(keys)
            return [raised, totals * powers(of, maxima, raised) + more]

        initial = [ops.full([queries.size, self.keys.size], x, F32) for x in (LOWEST, 0)]
        maxima, totals = self._over_keys(queries, step, initial)
        greatest = ops.reduce(maxima, "maximum", [1])
        return greatest, ops.reduce(totals * powers(of, maxima, greatest[:, None]), "add", [1])

    def dq(self, head: Head, queries: Span) -> None:
        def step(keys: Span, dq: Value) -> list[Value]:
            _, dproducts = self._backward(head, queries, keys, self.keys.shares(keys))
            return [dot(dproducts, self.k.rows(head, keys), dq)]

        (dq,) = self._over_keys(queries, step, [_zeros(queries, self.key_width)])
        self.results[0].store(head, queries, dq)

    def dk_and_dv(self, key_head: Head, keys: Span) -> None:
        """One loop goes through the tiles of queries, and through the heads that share the keys."""
        group, dy = math.prod(self.group), self.operands[3]
        first, count = self.sweep.visible(keys)

        def step(i: Value, dk: Value, dv: Value) -> list[Value]:
            number, *member = coordinates(i, (self.queries.count, *self.group))
            head, queries = [*key_head, *member], self.queries[first + number]
            shares = self.queries.shares(queries)[:, None]
            weights, dproducts = self._backward(head, queries, keys, shares)
            return [
                dot(_transposed(dproducts), self.q.rows(head, queries), dk),
                dot(_transposed(weights), dy.rows(head, queries), dv),
            ]

        zeros = [_zeros(keys, self.key_width), _zeros(keys, self.value_width)]
        totals = self.builder.loop(count * group, step, zeros, self._trips(group))
        for array, tile in zip(self.results, totals):
            array.store(key_head, keys, tile)

    def _backward(
        self, head: Head, queries: Span, keys: Span, shares: Value
    ) -> tuple[Value, Value]:
        """Returns a tile's weights, and the cotangent of its products."""
        assert self.of.gradient
        dy, *statistics = self.operands[3:7]
        greatest, total, delta = (x.run(head, queries) for x in statistics)
        arguments = self._arguments(head, queries, keys)
        weights = self._weights(self.of.score(*arguments), greatest, total) * shares
        dweights = self._products(dy.rows(head, queries), self.v.rows(head, keys))
        dproducts = self.of.gradient(weights * (dweights - delta[:, None]), *arguments)
        return weights.astype(self.dtype), dproducts.astype(self.dtype)

    def _arguments(self, head: Head, queries: Span, keys: Span) -> list[Value]:
        """Returns the tiles that the scores are a function of."""
        products = self._products(self.q.rows(head, queries), self.k.rows(head, keys))
        return [products, *(x.tile(head, queries, keys) for x in self.sides)]

    def _products(self, by_query: Value, by_key: Value) -> Value:
        return dot(by_query, _transposed(by_key)).astype(self.of.products).astype(F32)

    def _weights(self, scores: Value, greatest: Value, total: Value) -> Value:
        return powers(self.of, scores, greatest[:, None]) / divisor(self.of, total)[:, None]

    def _trips(self, repeats: int = 1) -> Extent:
        return self.sweep.trips(math.prod(self.grid), self.builder.kernel.blocks, repeats)

    def _over_keys(self, queries: Span, step: Body, initial: Sequence[Value]) -> Sequence[Value]:
        first, count = self.sweep.visible(queries)
        return self.builder.loop(
            count, lambda i, *carries: step(self.keys[first + i], *carries), initial, self._trips()
        )


def _transposed(tile: Value) -> Value:
    return tile.transpose([1, 0])


def _zeros(span: Span, width: int) -> Value:
    return ops.full([span.size, width], 0, F32)
