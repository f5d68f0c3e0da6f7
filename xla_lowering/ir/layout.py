"""The arithmetic of strided views. Strides and offsets count elements of a row-major array."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with the extent at `axis` replaced by any number of others."""
    return shape[:axis] + extents + shape[axis + 1 :]


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # 0 along a broadcast axis, and along one of extent 1.
    offset: int = 0

    @staticmethod
    @functools.lru_cache(4096)
    def dense(shape: Shape) -> Layout:
        strides, stride = [], 1
        for extent in reversed(shape):
            strides.append(stride if extent != 1 else 0)
            stride *= extent
        return Layout(shape, tuple(reversed(strides)))

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Layout:
        return Layout(tuple(shape), tuple([s * (n != 1) for n, s in zip(shape, strides)]), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self == Layout.dense(self.shape)

    @property
    def is_broadcast(self) -> bool:
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides))

    @property
    def bounds(self) -> tuple[int, int]:
        """The least position that it reaches, and the greatest."""
        spans = [stride * (n - 1) for n, stride in zip(self.shape, self.strides)]
        least = self.offset + sum(span for span in spans if span < 0)
        return least, self.offset + sum(span for span in spans if span > 0)

    def transposed(self, order: Sequence[int]) -> Layout:
        shape, strides, offset = self
        if sorted(order) != list(range(len(shape))):
            raise ValueError(f"{tuple(order)} is no permutation of the axes of {shape}")
        return Layout(tuple(shape[a] for a in order), tuple(strides[a] for a in order), offset)

    def subscripted(self, key: Any) -> Layout:
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        if ... not in items:
            items.append(...)
        at, named = items.index(...), sum(item is not None for item in items) - 1
        items[at : at + 1] = [slice(None)] * (len(self.shape) - named)
        axes = zip(self.shape, self.strides)
        shape, strides, offset = [], [], self.offset
        for item in items:
            extent, stride = (1, 0) if item is None else next(axes)
            picked: Any = range(extent)[slice(None) if item is None else item]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride * picked.step)
                picked = picked.start
            offset += stride * picked
        return Layout.of(shape, strides, offset)

    @functools.lru_cache(4096)  # noqa: B019
    def collapsed(self) -> Layout:
        return collapse([self])[0]


def collapse(layouts: Sequence[Layout]) -> list[Layout]:
    """Layouts of one shape, along as few axes as all of them allow."""
    shape: list[int] = []
    columns: list[Shape] = []
    for extent, column in zip(layouts[0].shape, zip(*(each.strides for each in layouts))):
        if extent == 1:
            continue
        if shape and all(outer == inner * extent for outer, inner in zip(columns[-1], column)):
            extent *= shape.pop()
            columns.pop()
        shape.append(extent)
        columns.append(column)
    return [
        Layout(tuple(shape), tuple(column[i] for column in columns), each.offset)
        for i, each in enumerate(layouts)
    ]


class Coordinate(NamedTuple):
    """A position along one axis of an array, as a function of the position in a view of it."""

    first: int
    steps: Shape  # One for each axis of the view.
    least: int
    greatest: int


def coordinates(view: Layout, shape: Shape) -> list[Coordinate] | None:
    """Where `view` lies along each axis of `shape`, or None if it wraps around one."""
    result = []
    offset, rest = view.offset, [abs(stride) for stride in view.strides]
    for extent in reversed(shape):
        offset, first = divmod(offset, extent)
        steps = tuple(r % extent if s > 0 else -(r % extent) for r, s in zip(rest, view.strides))
        rest = [r // extent for r in rest]
        spans = [step * (n - 1) for step, n in zip(steps, view.shape)]
        least = first + sum(span for span in spans if span < 0)
        greatest = first + sum(span for span in spans if span > 0)
        if least < 0 or greatest >= extent:
            return None
        result.append(Coordinate(first, steps, least, greatest))
    return result[::-1]


def locate(shape: Shape, position: Sequence[Coordinate], inner: Layout) -> Layout:
    """The view, of this shape, that lies at `position` in `inner`."""
    pairs = list(zip(position, inner.strides))
    strides = tuple(sum(c.steps[axis] * s for c, s in pairs) for axis in range(len(shape)))
    return Layout(shape, strides, inner.offset + sum(c.first * s for c, s in pairs))


@functools.lru_cache(4096)
def compose(outer: Layout, inner: Layout) -> Layout | None:
    """One layout for a view of a view, if there is one."""
    inner = inner.collapsed()
    position = coordinates(outer, inner.shape)
    return None if position is None else locate(outer.shape, position, inner)
