"""Where a kernel finds the elements of its operands and results, and how it copies their tiles."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.tiles.language import Address, Builder, Extent, address
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import parameter
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Type, Value
from xla_lowering.target.tiles import LONGEST_STRIDE

Head = Sequence[Value]  # A position along each axis before the queries.


class Strided(NamedTuple):
    """A view of an array of the type `base`. An array that only `counts` is never in memory."""

    base: Type
    layout: Layout
    counts: bool = False

    @staticmethod
    def of(x: Value) -> Strided:
        return Strided(x.base.type, x.layout, x.base.op == "iota" and x.dtype is I32)

    def view(self, base: Value) -> Value:
        return views.strided(base, *self.layout)

    @property
    def _order(self) -> list[int]:
        """The axes from the longest stride to the shortest."""
        *outer, last = range(len(self.layout.shape))
        return [*sorted(outer, key=lambda axis: -abs(self.layout.strides[axis])), last]

    def new_like(self, shape: Shape) -> Strided:
        """Returns a new array whose axes lie in this one's order, so that no transpose follows."""
        order = self._order
        base = Type(self.base.dtype, tuple(shape[axis] for axis in order))
        back = [order.index(axis) for axis in range(len(order))]
        return Strided(base, Layout.dense(base.shape).transposed(back))

    def base_of(self, view: Value) -> Value:
        """Undoes `view`, for a new array."""
        return view.transpose(self._order).reshape(*self.base.shape)


def made_up(places: Sequence[Strided]) -> tuple[tuple[Value, ...], list[Value]]:
    """Returns a parameter for each array that is in memory, and all the views."""
    bases = [ops.iota(x.base.shape, 0) if x.counts else parameter(x.base) for x in places]
    parameters = tuple(base for base, x in zip(bases, places) if not x.counts)
    return parameters, [x.view(base) for base, x in zip(bases, places)]


def _copied(x: Value) -> tuple[Value, Strided]:
    """A kernel is given a dense copy of an operand that is a view."""
    return x, Strided(x.type, Layout.dense(x.shape))


def _has_rows(layout: Layout) -> bool:
    return layout.strides[-1] == 1 and layout.shape[-1] <= layout.strides[-2] <= LONGEST_STRIDE


def matrices(x: Value) -> tuple[Value, Strided]:
    """Returns the array that the kernel takes, and `x` in it."""
    return (x.base, Strided.of(x)) if _has_rows(x.layout) else _copied(x)


def vectors(x: Value) -> tuple[Value, Strided]:
    """The same for an array with a number for each query."""
    return (x.base, Strided.of(x)) if x.layout.strides[-1] == 1 else _copied(x)


def side(x: Value) -> tuple[Value, Strided]:
    """The same for an array of queries by keys, which may repeat along either."""
    place, own, strides = Strided.of(x), views.unbroadcast(x), x.layout.strides[-2:]
    if strides == (0, 0) and x.dtype.bits < 32:
        # Only the vector unit widens a scalar, and the vendor hands that on through the workspace.
        own = own.broadcast_to((*own.shape[:-1], x.shape[-1]))
    elif place.counts or _has_rows(x.layout) or strides in ((0, 0), (0, 1), (1, 0)):
        return x.base, place
    return own, Strided(own.type, Layout(x.shape, Layout.dense(own.shape).strides))


class Span(NamedTuple):
    """Some neighbouring queries, or keys."""

    start: Value
    size: int

    def positions(self) -> Value:
        return ops.iota([self.size], 0) + self.start.astype(I32)


@dataclasses.dataclass
class Array:
    """One of a kernel's arrays."""

    builder: Builder
    number: int
    place: Strided

    def _offset(self, head: Head, *starts: Address) -> Value:
        """The keys and the values have no axes for the group, with which a head ends."""
        _, strides, offset = self.place.layout
        position = *head[: len(strides) - len(starts)], *starts
        terms = (address(at) * stride for at, stride in zip(position, strides) if stride)
        return sum(terms, start=address(offset))

    def run(self, head: Head, span: Span) -> Value:
        offset = self._offset(head, span.start)
        return self.builder.load(self.number, offset, [Extent.of(span.size)])

    def rows(self, head: Head, span: Span) -> Value:
        (*_, width), (*_, stride, _), _ = self.place.layout
        extents = Extent.of(span.size), Extent.of(width)
        return self.builder.load(self.number, self._offset(head, span.start, 0), extents, stride)

    def store(self, head: Head, span: Span, tile: Value) -> None:
        offset = self._offset(head, span.start, *[0] * (tile.rank - 1))
        stride = self.place.layout.strides[-tile.rank]
        self.builder.store(self.number, offset, list(map(Extent.of, tile.shape)), tile, stride)

    def tile(self, head: Head, queries: Span, keys: Span) -> Value:
        """Returns a side's elements, with an extent of 1 along an axis where they repeat."""
        offset = self._offset(head, queries.start, keys.start)
        strides = self.place.layout.strides[-2:]
        shape = [x.size if stride else 1 for x, stride in zip((queries, keys), strides)]
        if self.place.counts:
            steps = (ops.iota(shape, axis) * n for axis, n in enumerate(strides) if n)
            return sum(steps, start=offset.astype(I32))
        extents = [Extent.of(n) for n in shape if n > 1]
        loaded = self.builder.load(self.number, offset, extents, strides[0])
        return loaded.astype(self.place.base.dtype).reshape(*shape)
