"""The arrays around a softmax that have an element for each query and key, however they lie.

Each axis of the product that makes the scores is a label. An array is known by the order of its
labels, so that every transpose, reshape and einsum of attention reads the same.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.ir import views
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import ELEMENTWISE, Value

Order = tuple[int, ...]  # Labels, from the major to the minor.

WIDTH = -1  # The label of a head's own axis, whose extent each array has for itself.
_ROWWISE = ("softmax", "softmax_gradient")
_MOST_NODES = 64


class Unfit(Exception):
    """What is being read is not attention."""


def expect(holds: object) -> None:
    if not holds:
        raise Unfit


class Labelled(NamedTuple):
    value: Value
    order: Order


class Product(NamedTuple):
    """A `dot_general` that makes scores, or that takes them as its first operand here."""

    result: Labelled
    first: Labelled
    second: Labelled


def keeps_elements(node: Value) -> bool:
    """Whether each element of its operands goes to one of its own."""
    if node.op == "view":
        return node.size == node.base.size and not node.layout.is_broadcast
    return node.op in ELEMENTWISE or node.op in _ROWWISE


def _product_behind(x: Value) -> Value | None:
    seen = [x]
    for node in seen:
        if node.op == "dot_general":
            return node
        if keeps_elements(node) and len(seen) < _MOST_NODES:
            seen += [each for each in node.operands if each not in seen]
    return None


def _split(dot: Value, shape: Shape) -> Shape:
    """The product's extents above 1, with its batch cut wherever that of `shape` is."""
    ends = {*itertools.accumulate(dot.shape, operator.mul, initial=1)}
    batch = math.prod(dot.shape[: len(dot.attrs["axes"].a_batch)])
    for end in itertools.accumulate(shape, operator.mul):
        if end < batch and all(max(end, other) % min(end, other) == 0 for other in ends):
            ends.add(end)
    return tuple(b // a for a, b in itertools.pairwise(sorted(ends)))


class Scores:
    def __init__(self, softmax: Value, users: Users) -> None:
        first = _product_behind(softmax)
        if first is None:
            raise Unfit
        self.softmax, self.users, self._extents = softmax, users, _split(first, softmax.shape)
        self.orders = {first: tuple(range(len(self._extents)))}
        self._spread(first)
        expect(softmax in self.orders)
        (self.key,) = keys = self._along(softmax)[:1]  # It must be the only one.
        expect(all(self._along(x) == keys for x in self.orders if x.op in _ROWWISE))
        self.sources = [self._making(x) for x in self.orders if x.op == "dot_general"]
        # All else that uses them.
        self.exits = [
            *dict.fromkeys(u for x in self.orders for u in users[x] if u not in self.orders)
        ]

    def _spread(self, first: Value) -> None:
        found = [first]
        for node in found:
            neighbours = [x for x in self.users[node] if keeps_elements(x)]
            operands = node.operands if keeps_elements(node) else ()
            neighbours += [x for x in operands if _product_behind(x) is not None]
            for x in neighbours:
                if x not in self.orders:
                    self.orders[x] = self._carried(node, x)
                    found.append(x)
            expect(len(found) <= _MOST_NODES)

    def _carried(self, known: Value, other: Value) -> Order:
        order = self.orders[known]
        if known.op == "view" and known.base is other:
            split = known.reshape(*self.extents(order))
            expect(split.base is other)
            return tuple(order[axis] for axis in views.memory_order(split))
        if other.op != "view" or other.base is not known:
            return order
        strides = dict(zip(order, Layout.dense(self.extents(order)).strides))
        shape, steps, _ = other.layout.collapsed()
        runs = [
            [x for x in order if step <= strides[x] < step * n] for n, step in zip(shape, steps)
        ]
        expect(tuple(math.prod(self.extents(run)) for run in runs) == shape)
        return tuple(label for run in runs for label in run)

    def _along(self, rowwise: Value) -> Order:
        axes = self.by_axis(Labelled(rowwise, self.orders[rowwise]))
        return tuple(label for axis in rowwise.attrs["axes"] for label in axes[axis])

    def extents(self, labels: Sequence[int], width: int = 1) -> Shape:
        return tuple(width if label == WIDTH else self._extents[label] for label in labels)

    def by_axis(self, x: Labelled) -> list[Order]:
        """The labels that each axis of a score array is made of."""
        rest, axes = list(x.order), []
        for extent in x.value.shape:
            run: list[int] = []
            while math.prod(self.extents(run)) < extent:
                run.append(rest.pop(0))
            expect(math.prod(self.extents(run)) == extent)
            axes.append(tuple(run))
        return axes

    def _operand(self, x: Value, labels: dict[int, Order]) -> Labelled:
        """An operand of a product, of which the one axis that has no `labels` is the width."""
        order = [y for a, n in enumerate(x.shape) if n > 1 for y in labels.get(a, (WIDTH,))]
        expect(order.count(WIDTH) == 1)
        return Labelled(x, tuple(order))

    def _making(self, dot: Value) -> Product:
        """Its operands are those of the queries, and then those of the keys."""
        result, axes = Labelled(dot, self.orders[dot]), dot.attrs["axes"]
        labels, count = self.by_axis(result), len(axes.a_batch)
        free = iter(labels[count:])
        sides = [
            self._operand(x, dict(zip(axes[2 * i], labels)) | dict(zip(axes.free(i, x.rank), free)))
            for i, x in enumerate(dot.operands)
        ]
        return Product(result, *sorted(sides, key=lambda side: self.key in side.order))

    def taking(self, dot: Value) -> Product:
        sides = [i for i, x in enumerate(dot.operands) if x in self.orders]
        expect(dot.op == "dot_general" and len(sides) == 1)
        (i,), axes = sides, dot.attrs["axes"]
        own = Labelled(dot.operands[i], self.orders[dot.operands[i]])
        labels, theirs = self.by_axis(own), sum(axes[2 - 2 * i : 4 - 2 * i], ())
        shared = [labels[axis] for axis in sum(axes[2 * i : 2 * i + 2], ())]
        other = self._operand(dot.operands[1 - i], dict(zip(theirs, shared)))
        free = [sum((labels[axis] for axis in axes.free(i, own.value.rank)), ()), (WIDTH,)]
        order = sum([*shared[: len(axes.a_batch)], free[i], free[1 - i]], ())
        return Product(Labelled(dot, order), own, other)

    def arranged(self, x: Labelled, groups: Sequence[Order]) -> Value:
        """`x` with an axis for each group of its labels."""
        labels = [label for group in groups for label in group]
        expect(sorted(labels) == sorted(x.order))
        width = x.value.size // math.prod(self.extents(labels))
        moved = x.value.reshape(*self.extents(x.order, width)).transpose(
            [*map(x.order.index, labels)]
        )
        return moved.reshape(*(math.prod(self.extents(group, width)) for group in groups))

    def restored(self, x: Value, groups: Sequence[Order], like: Labelled) -> Value:
        """Undoes `arranged(like, groups)`."""
        labels = [label for group in groups for label in group]
        split = x.reshape(*self.extents(labels, x.size // math.prod(self.extents(labels))))
        return split.transpose([*map(labels.index, like.order)]).reshape(*like.value.shape)

    def in_memory(self, x: Labelled) -> dict[int, int]:
        """The stride of each label, from the longest to the shortest."""
        split = self.arranged(x, [(label,) for label in x.order])
        return {x.order[axis]: split.layout.strides[axis] for axis in views.memory_order(split)}
