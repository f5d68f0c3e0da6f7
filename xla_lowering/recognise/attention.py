"""softmax(q kᵀ * scale + bias, masked) v, and its gradient."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, FLOATS, HALVES, DType
from xla_lowering.ir.graph import parameter, same
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value, make, make_many
from xla_lowering.recognise.blocks import in_blocks
from xla_lowering.recognise.empty_rows import EmptyRows
from xla_lowering.recognise.masking import Masking, Step, masking
from xla_lowering.recognise.scores import WIDTH, Labelled, Order, Product, Scores, Unfit, expect
from xla_lowering.recognise.tables import layers

_WIDEST_HEAD = 1024  # What is wider is a classifier or a router, whose scores are its small part.


@layers("softmax", makes="attention")
def attention(softmax: Value, users: Users) -> Iterator[Match]:
    with contextlib.suppress(Unfit):
        scores = Scores(softmax, users)
        try:
            matches = list(_Reader(scores).matches())
        except Unfit:
            matches = list(in_blocks(scores))
        yield from matches


@dataclasses.dataclass
class _Chain:
    """How scores come from a product, a softmax or its gradient."""

    origin: Value
    scale: float = 1
    factors: list[Step] = dataclasses.field(default_factory=list)  # Scalars that are not known.
    steps: list[Step] = dataclasses.field(default_factory=list)  # Biases and masks, in order.
    is_rounded: bool = False  # To 16 bits, on the way.

    @property
    def is_plain(self) -> bool:
        return self.scale == 1 and not self.factors and not self.steps

    def zeroes(self, logits: _Chain) -> bool:
        """Whether it only clears what the one mask of the logits has hidden."""
        is_one_mask = [x.op for x in logits.steps] == ["select"]
        return is_one_mask and self.undoes(_Chain(self.origin, steps=logits.steps))

    def undoes(self, forward: _Chain) -> bool:
        """Whether this is the transpose of `forward`."""
        expected = [x._replace(fill=0) for x in forward.steps if x.op == "select"] + forward.factors
        own = self.steps[::-1] + self.factors[::-1]
        alike = len(own) == len(expected) and all(
            x._replace(side=y.side) == y and same(x.side, y.side) for x, y in zip(own, expected)
        )
        return alike and math.isclose(self.scale, forward.scale, rel_tol=1e-9)


class _Reader:
    def __init__(self, scores: Scores) -> None:
        self.scores, self.users = scores, scores.users
        expect(self.users.results.isdisjoint(scores.orders))
        self.exits = list(map(scores.taking, scores.exits))
        first = scores.sources[0]
        self._choose_groups(first.first, first.second)
        self.logits = self._chain(scores.softmax.operands[0])
        expect(self.logits.origin is first.result.value)
        self.q, self.k = self._queries(first.first), self._keys(first.second)
        expect(self.q.shape[-1] <= _WIDEST_HEAD)

    def _choose_groups(self, q: Labelled, k: Labelled) -> None:
        """Any choice is right. This one needs no copy of an array that lies as attention's do."""
        scores = self.scores
        sides = [
            scores.in_memory(Labelled(x, scores.orders[node]))
            for node in scores.orders
            for x in node.operands
            if node.op in ("select", "add") and x not in scores.orders
        ]
        varies = lambda label: any(strides[label] for strides in sides)
        shared = [label for label in scores.in_memory(k) if label != WIDTH]
        at = shared.index(scores.key)
        batch, heads = shared[:at], shared[at + 1 :]
        if not heads and batch and not (len(batch) == 1 and varies(batch[0])):
            heads = [batch.pop()]
        own = [label for label in scores.in_memory(q) if label not in k.order]
        query = sorted(own, key=lambda label: (varies(label), scores.extents([label])))[-1:]
        group = [label for label in own if label not in query]
        self.of_queries: list[Order] = [*map(tuple, (batch, heads, group, query)), (WIDTH,)]
        self.of_keys: list[Order] = [tuple(batch), tuple(heads), (scores.key,), (WIDTH,)]

    def _queries(self, x: Labelled) -> Value:
        return self.scores.arranged(x._replace(value=views.narrowest(x.value)), self.of_queries)

    def _keys(self, x: Labelled) -> Value:
        return self.scores.arranged(x._replace(value=views.narrowest(x.value)), self.of_keys)

    def _chain(self, node: Value) -> _Chain:
        chain, orders = _Chain(node), self.scores.orders
        groups = [*self.of_queries[:-1], (self.scores.key,)]
        while node.op not in ("dot_general", "softmax", "softmax_gradient"):
            own = [i for i, x in enumerate(node.operands) if x in orders]
            expect(node in orders and len(own) == 1 and node.dtype in FLOATS)
            others = [x for x in node.operands if x not in orders]
            sides = [self.scores.arranged(Labelled(x, orders[node]), groups) for x in others]
            number = ops.scalar_of(sides[-1]) if sides else None
            if node.op == "multiply" or (node.op, own) == ("divide", [0]):
                if number is None:
                    expect(not any(sides[0].layout.strides))
                    chain.factors.insert(0, Step(node.op, sides[0][(0,) * 5]))
                else:
                    expect(number and math.isfinite(number))
                    chain.scale *= float(number) ** (1 if node.op == "multiply" else -1)
            elif node.op == "add" or (node.op, own) == ("subtract", [0]):
                expect(not chain.factors)
                chain.steps.insert(
                    0, Step("add", sides[0], chain.scale * (1 if node.op == "add" else -1))
                )
            elif node.op == "select":
                expect(number is not None and (not chain.factors or number == 0))
                assert number is not None
                chain.steps.insert(
                    0, Step("select", sides[0], 1, own == [1], float(number) * chain.scale)
                )
            else:
                expect(node.op in ("view", "convert"))
            chain.is_rounded |= node.dtype in HALVES
            node = node.operands[own[0]]
        chain.origin = node
        chain.is_rounded |= node.dtype in HALVES
        return chain

    def matches(self) -> Iterator[Match]:
        softmax, key = self.scores.softmax, self.scores.key
        values, cotangents = list[Value](), list[Value]()
        results: dict[str, list[Product]] = {name: [] for name in ("y", "dq", "dk", "dv")}
        is_rounded, of_weights = True, list[_Chain]()
        for product in self.exits:
            chain, over_keys = self._chain(product.first.value), key in product.second.order
            other = (self._keys if over_keys else self._queries)(product.second)
            # It sums over the keys or over the queries, and over nothing else.
            kept = self.of_queries if over_keys else self.of_keys
            expect(sorted(product.result.order) == sorted(sum(kept, ())))
            if chain.origin is softmax:
                of_weights.append(chain)
                (values if over_keys else cotangents).append(other)
                results["y" if over_keys else "dv"].append(product)
                is_rounded &= chain.is_rounded
                continue
            expect(chain.origin.op == "softmax_gradient" and chain.undoes(self.logits))
            expect(same(other, self.k if over_keys else self.q))
            by_weight, weights = map(self._chain, chain.origin.operands)
            sources = [x for x in self.scores.sources if x.result.value is by_weight.origin]
            expect(sources and weights.is_plain and weights.origin is softmax)
            of_weights.append(by_weight)
            cotangents.append(self._queries(sources[0].first))
            values.append(self._keys(sources[0].second))
            results["dq" if over_keys else "dk"].append(product)
        expect(values and all(same(x, each[0]) for each in (values, cotangents) for x in each))
        zeroes = not all(x.is_plain for x in of_weights)
        expect(not zeroes or all(x.zeroes(self.logits) for x in of_weights))
        expect(all(x.dtype in FLOATS for x in (self.q, self.k, values[0], *cotangents)))

        arrays = [self.q, self.k, values[0], *cotangents[:1]]
        ends = [x.result.value for products in results.values() for x in products]
        types = {x.dtype for x in arrays} | set(map(self._final_type, ends))
        # The weights are rounded to this type, which a gradient in float32 would notice. The
        # queries take a scale that is not known, and must not be rounded after it.
        is_narrow = len(types) == 1 and (is_rounded or not cotangents) and not self.logits.factors
        shape = (*self.q.shape[:-1], self.k.shape[2])
        masks = masking(self.logits.steps, shape, types.pop() if is_narrow else F32)
        yield from self._replace(results, arrays, masks, zeroes)

    def _final_type(self, x: Value) -> DType:
        while (
            (user := self.users.only(x)) is not None
            and user.op in ("view", "convert")
            and x.dtype is F32
        ):
            x = user
        return x.dtype

    def _replace(
        self, results: dict[str, list[Product]], arrays: list[Value], masks: Masking, clears: bool
    ) -> Iterator[Match]:
        heads, chain = self.k.shape[1], self.logits
        of_keys = [x.result for name in ("dk", "dv") for x in results[name]]
        repeats = next(
            n
            for n in range(heads, 0, -1)
            if not heads % n and all(_repeats(x, n) for x in arrays[1:3])
        )
        sums = {x: self._sum_over_repeats(x, repeats) for x in of_keys} if repeats > 1 else {}
        if None in sums.values():
            repeats, sums = 1, {}
        inputs = [*arrays[:3], *(x.side for x in chain.factors), *masks.inputs]

        def compute(name: str, q: Value, k: Value, v: Value, *rest: Value) -> Value:
            def scaled(x: Value) -> Value:
                for step, factor in zip(chain.factors, rest):
                    x = ops.apply(step.op, x, factor.astype(F32))
                return x

            def grouped(x: Value) -> Value:
                return views.converted(x, masks.dtype).reshape(*groups, *x.shape[3:])

            groups = q.shape[0], heads // repeats, q.shape[2] * repeats
            k, v = (views.converted(x[:, ::repeats], masks.dtype) for x in (k, v))
            sides = rest[len(chain.factors) : len(inputs) - 3]
            keys = masks.keys(k, v, (*groups, q.shape[3], k.shape[2]), sides, clears)
            rows = EmptyRows(keys, has_gradient=len(arrays) > 3)
            queries = rows.queries(scaled(grouped(q)))
            operands = [queries, rows.fresh_keys(), keys.v, rows.mask(), keys.bias]
            attrs: dict[str, Any] = {"scale": float(chain.scale), "band": keys.band}
            if name == "y":
                shape = (*queries.shape[:-1], v.shape[-1])
                y = make("attention", operands, masks.dtype, shape, **attrs)
                return rows.result(y).reshape(*q.shape[:-1], -1)
            operands.append(rows.cotangent(grouped(rest[-1])))
            dq, dk, dv = make_many(
                "attention_gradient", operands, [x.type for x in operands[:3]], **attrs
            )
            if name == "dq":
                return scaled(rows.query_gradient(dq)).reshape(*q.shape)
            x = (
                keys.key_gradient(dk)
                if name == "dk"
                else keys.value_gradient(rows.value_gradient(dv))
            )
            spread = x[:, :, None].broadcast_to((*x.shape[:2], repeats, *x.shape[2:]))
            return spread.reshape(x.shape[0], heads, *x.shape[2:])

        def build(name: str, like: Labelled, *xs: Value) -> Value:
            groups = self.of_queries if name in ("y", "dq") else self.of_keys
            result = self.scores.restored(compute(name, *xs), groups, like)
            path = sums.get(like)
            return _first_term(result, path) if path else views.converted(result, like.value.dtype)

        for name, products in results.items():
            for like in (product.result for product in products):
                node = (sums.get(like) or [like.value])[-1]
                given = inputs if name == "y" else [*inputs, arrays[3]]
                yield Match(node, given, functools.partial(build, name, like))

    def _sum_over_repeats(self, gradient: Labelled, repeats: int) -> list[Value] | None:
        """The nodes from the gradient of keys that were repeated to its sum over each group."""
        path, node = [], self.users.only(gradient.value)
        while (
            node is not None and node.op in ("view", "convert") and node.size == gradient.value.size
        ):
            path.append(node)
            node = self.users.only(node)
        if node is None or node.op != "reduce" or node.attrs["kind"] != "add":
            return None
        probe = parameter(self.scores.arranged(gradient, self.of_keys).type)
        terms = _moved(self.scores.restored(probe, self.of_keys, gradient), path)
        summed = [(terms.shape[axis], terms.layout.strides[axis]) for axis in node.attrs["axes"]]
        expected = [(repeats, math.prod(probe.shape[2:]))]
        return [*path, node] if terms.base is probe and summed == expected else None


def _repeats(x: Value, times: int) -> bool:
    """Whether each head of keys or values is there so many times in a row."""
    return not x.reshape(x.shape[0], -1, times, *x.shape[2:]).layout.strides[2]


def _moved(x: Value, path: Sequence[Value]) -> Value:
    for node in path:
        x = views.strided(x, *node.layout) if node.op == "view" else x
    return x


def _first_term(x: Value, path: Sequence[Value]) -> Value:
    total = path[-1]
    return views.converted(views.along(_moved(x, path), total.attrs["axes"][0], 0), total.dtype)
