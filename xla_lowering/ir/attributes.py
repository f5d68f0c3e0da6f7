"""The structured attributes of ops. Their fields are named as in StableHLO, where it has them."""

from __future__ import annotations

import enum
import math
from typing import Literal, NamedTuple

from xla_lowering.ir.layout import Shape

Precision = Literal["DEFAULT", "HIGH", "HIGHEST"]
Edges = tuple[tuple[int, int, int], ...]  # The low, high and interior padding of each axis.
Groups = tuple[tuple[int, ...], ...]


class Collective(enum.IntEnum):
    """The names are HCCL's."""

    AllReduce = 0
    ReduceScatter = 1
    AllGather = 2
    AlltoAll = 3
    Broadcast = 4  # From the first of each group.
    BatchSendRecv = 5  # From each source to its target, among `pairs`.
    AlltoAllV = 6  # Of slices that are known only as the program runs.


class Slice(NamedTuple):
    """Where a loop's body finds its part of an array: at the element first + trip * step."""

    first: int
    step: int
    ahead: bool = False  # It finds the next trip's part instead, except on the last.


class Band(NamedTuple):
    """The keys that a query sees: those that are from `least` to `most` positions ahead of it."""

    least: float = -math.inf
    most: float = math.inf

    def leaves_no_row_empty(self, queries: int, keys: int) -> bool:
        return 0 <= self.most >= self.least <= keys - queries


class Contraction(NamedTuple):
    """The result of a product has the batch's axes, and then the free ones of each operand."""

    a_batch: Shape
    a_inner: Shape
    b_batch: Shape
    b_inner: Shape

    def free(self, side: int, rank: int) -> Shape:
        batch, inner = self[2 * side : 2 * side + 2]
        return tuple(axis for axis in range(rank) if axis not in batch + inner)

    def result_shape(self, a: Shape, b: Shape) -> Shape:
        own = [a[axis] for axis in self.a_batch + self.free(0, len(a))]
        return (*own, *(b[axis] for axis in self.free(1, len(b))))


class Indexing(NamedTuple):
    """The dimension numbers of a gather, and those of a scatter under a gather's names."""

    offset_dims: Shape
    collapsed_slice_dims: Shape
    operand_batching_dims: Shape
    start_indices_batching_dims: Shape
    start_index_map: Shape
    index_vector_dim: int


class Slide(NamedTuple):
    """How a window moves along one axis. The default leaves the axis alone."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overlap(self) -> int:
        """How many windows an element can lie in."""
        return -(-self.size // self.stride)

    def padded_extent(self, extent: int) -> int:
        return self.low + max((extent - 1) * self.base_dilation + 1, 0) + self.high

    def positions(self, extent: int) -> int:
        return max((self.padded_extent(extent) - self.span) // self.stride + 1, 0)

    def reach(self, positions: int) -> int:
        """From the start of the first window to the end of the last."""
        return (positions - 1) * self.stride + self.span

    def tight(self, extent: int) -> Slide:
        """The same windows, with the high padding that ends where the last of them does."""
        unused = self.padded_extent(extent) - self.reach(self.positions(extent))
        return self._replace(high=self.high - unused)

    def unpadded(self) -> Slide:
        return Slide(self.size, self.stride, dilation=self.dilation)


Window = tuple[Slide, ...]  # One for each axis.


def result_shape(shape: Shape, window: Window) -> Shape:
    return tuple(slide.positions(extent) for slide, extent in zip(window, shape))
