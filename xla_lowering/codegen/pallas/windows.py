"""A part of an array in memory. Only what is used is loaded, so a block may be any size."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_lowering.codegen.pallas.blocks import Blocks, long_axes
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.language import Address, Builder, Extent, address
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, I64, DType
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.spec.pallas import uninitialised
from xla_lowering.ir.value import Type, Value

_MOST_COPIES = 64  # For one tile. Each matrix of a block with three axes takes one.


@dataclasses.dataclass(frozen=True)
class Span:
    """A window along one axis of its array."""

    start: Value
    size: int
    stride: int
    end: int | None = None  # Of the array, if the window may stick out of it.

    @property
    def count(self) -> Address:
        """How much of it lies in the array."""
        return self.size if self.end is None else ops.clamp(self.end - self.start, 0, self.size)

    @property
    def offset(self) -> Value:
        start = self.start if self.end is None else ops.minimum(self.start, self.end - 1)
        return start * self.stride if self.stride else address(0)

    def part(self, start: Value, size: int) -> Span:
        start, end = self.start + start.astype(I64), self.end
        if end is not None and (known := ops.scalar_of(start)) is not None and known + size <= end:
            end = None
        return Span(start, size, self.stride, end)


class _Copy(NamedTuple):
    offset: Value
    extents: Sequence[Extent]
    stride: int


@dataclasses.dataclass(frozen=True)
class Window:
    array: int
    dtype: DType
    spans: Sequence[Span]
    shape: Shape  # The spans' sizes, with any axes of extent 1.
    is_output: bool = False

    @staticmethod
    def whole(array: int, of: Type, padded: Shape, is_output: bool = False) -> Window:
        axes = zip(of.shape, padded, Layout.dense(of.shape).strides)
        spans = [
            Span(address(0), size, stride, n if n < size else None) for n, size, stride in axes
        ]
        return Window(array, of.dtype, spans, padded, is_output)

    def part(self, starts: Sequence[Value], shape: Shape) -> Window:
        parts = ((starts[axis], shape[axis]) for axis in long_axes(self.shape))
        spans = [span.part(*next(parts)) if span.size > 1 else span for span in self.spans]
        return dataclasses.replace(self, spans=spans, shape=shape)

    def load(self, k: Builder, blocks: Blocks) -> Value:
        """What lies outside the array reads as it does in JAX's interpreter."""
        if not long_axes(self.shape):
            tile = k.load(self.array, sum((x.offset for x in self.spans), address(0)))
        else:
            shape = self._copied_shape
            tiles = [
                k.load(self.array, *copy) for copy, _ in self._copies(blocks, with_padding=True)
            ]
            tile = blocks.view(ops.concatenate(tiles, 0), shape, self._within(shape))
        is_inside, axes = ops.constant(True, BOOL), iter(long_axes(self.shape))
        for span in self.spans:
            axis = next(axes) if span.size > 1 else None
            if isinstance(count := span.count, Value):
                is_inside &= count > 0 if axis is None else blocks.in_use(self.shape, axis, count)
        return ops.select(is_inside, tile.astype(self.dtype), uninitialised(Type(self.dtype, ())))

    def store(self, k: Builder, blocks: Blocks, tile: Value) -> None:
        shape, own = self._copied_shape, Layout.dense(self.shape)
        strides = [*(own.strides[axis] for axis in long_axes(self.shape)), 0][: len(shape)]
        tile = blocks.view(tile, self.shape, Layout.of(shape, strides))
        for copy, number in self._copies(blocks, with_padding=False):
            height = copy.extents[0].size
            rows = blocks.rows(tile, number * height, height) if tile.shape else tile
            k.store(self.array, copy.offset, copy.extents, rows, copy.stride)

    @property
    def _copied_spans(self) -> list[Span]:
        """A copy's last axis has neighbours, so single elements each get a row of their own."""
        spans = [span for span in self.spans if span.size > 1]
        return spans if spans and spans[-1].stride == 1 else [*spans, Span(address(0), 1, 1)]

    @property
    def _copied_shape(self) -> Shape:
        return tuple(max(span.size, 2) for span in self._copied_spans)

    def _within(self, copied: Shape) -> Layout:
        strides = iter(Layout.dense(copied).strides)
        return Layout(self.shape, tuple(next(strides) if n > 1 else 0 for n in self.shape))

    def _copies(self, blocks: Blocks, with_padding: bool) -> Iterator[tuple[_Copy, int]]:
        """Yields a copy for each of the tile's matrices, with the number of that."""
        spans, padded = self._copied_spans, blocks.padded(self._copied_shape)
        outer, inner = spans[:-2], spans[-2:]
        if math.prod(padded[:-2]) > _MOST_COPIES:
            raise Refusal(f"no kernel copies a block of {self.shape}, with so many axes")
        for number, place in enumerate(itertools.product(*map(range, padded[:-2]))):
            if not with_padding and any(i >= span.size for i, span in zip(place, outer)):
                continue
            single = [span for span in self.spans if span.size == 1]
            single += [
                span.part(address(min(i, span.size - 1)), 1) for i, span in zip(place, outer)
            ]
            counts = [span.count for span in inner]
            counts[0] = math.prod([span.count for span in single], start=counts[0])
            extents = [
                Extent(size, count, span.size, span.size)
                for size, count, span in zip(padded[-2:], counts, inner)
            ]
            offset = sum((span.offset for span in (*single, *inner)), address(0))
            stride = inner[0].stride or inner[-1].size
            yield _Copy(offset, extents, stride if len(inner) == 2 else 0), number
