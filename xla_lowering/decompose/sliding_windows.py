"""Sliding windows, and reductions over them in terms of pads, views and elementwise ops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Slide, Window, result_shape
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Operand, Value

# An associative function of two tuples of arrays, the earlier elements first.
Combine = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]

MOST_TAPS = 32  # A larger window is not written out element by element.


def only(axis: int, slide: Slide, rank: int) -> Window:
    return tuple(slide if each == axis else Slide() for each in range(rank))


def pad(x: Value, fill: Operand, window: Window) -> Value:
    """`x`, dilated and padded. The functions below that say so take this."""
    return ops.pad(x, fill, [(slide.low, slide.high, slide.base_dilation - 1) for slide in window])


def patches(padded: Value, window: Window) -> Value:
    """A view whose axes are the positions of the window, then those within it."""
    counts = result_shape(padded.shape, tuple(slide.unpadded() for slide in window))
    steps = list(zip(window, Layout.dense(padded.shape).strides))
    return views.strided(
        padded,
        [*counts, *(slide.size for slide in window)],
        [slide.stride * step for slide, step in steps]
        + [slide.dilation * step for slide, step in steps],
    )


def fold(
    padded: Sequence[Value], window: Window, combine: Combine, initial: Sequence[Value] = ()
) -> Sequence[Value]:
    """Reduces each window from left to right, starting from `initial` if there is one."""
    if math.prod(slide.size for slide in window) > MOST_TAPS:
        for axis in reversed(range(len(window))):
            padded = _by_doubling(padded, axis, window[axis].unpadded(), combine)
        taps = [padded]
    else:
        every = [patches(x, window) for x in padded]
        within = itertools.product(*(range(slide.size) for slide in window))
        taps = [[x[(..., *tap)] for x in every] for tap in within]
    if initial:
        taps.insert(0, [x.broadcast_to(taps[0][0].shape) for x in initial])
    return functools.reduce(combine, taps)


def _by_doubling(
    runs: Sequence[Value], axis: int, slide: Slide, combine: Combine
) -> Sequence[Value]:
    """Reduces runs of 1, 2, 4... elements, and joins one for each bit of the window's size."""
    last = (slide.positions(runs[0].shape[axis]) - 1) * slide.stride

    def cut(start: int, stop: int | None, step: int = 1) -> list[Value]:
        return [views.along(x, axis, slice(start, stop, step)) for x in runs]

    pieces, start = [], 0
    for bit in range(slide.size.bit_length()):
        length = slide.dilation << bit
        if bit:
            runs = combine(cut(0, -length // 2), cut(length // 2, None))
        if slide.size >> bit & 1:
            pieces.append(cut(start, start + last + 1, slide.stride))
            start += length
    return functools.reduce(combine, pieces)


def monoid(kind: str) -> Combine:
    return lambda a, b: [ops.apply(kind, *a, *b)]


def reduce(x: Value, kind: str, window: Window) -> Value:
    """Reduces each window by an op that has an `ops.identity`, which is also what pads `x`."""
    identity = ops.identity(kind, x.dtype)
    for axis, slide in enumerate(window):
        if slide.base_dilation > 1 == slide.stride == slide.dilation and slide.size <= MOST_TAPS:
            x = _reduce_dilated(x, kind, axis, slide)
            window = (*window[:axis], Slide(), *window[axis + 1 :])
    x = pad(x, identity, window)
    if math.prod(slide.size for slide in window) <= MOST_TAPS:
        return fold([x], window, monoid(kind))[0]
    if math.prod(slide.overlap for slide in window) <= 4:
        return ops.reduce(patches(x, window), kind, range(x.rank, 2 * x.rank))
    return fold([x], window, monoid(kind))[0]


def _reduce_dilated(x: Value, kind: str, axis: int, slide: Slide) -> Value:
    """Visits no holes: each element is spread over the windows that it lies in."""
    identity = ops.identity(kind, x.dtype)
    spread = Slide(slide.size, slide.base_dilation)
    window = only(axis, spread, x.rank)
    terms: list[Sequence[Value]] = []
    for (back,), term in covering(x, identity, window):
        within = ops.iota(term.shape, axis + 1) + back * spread.stride
        overhangs = (back + 1) * spread.stride > spread.size
        terms.append([ops.select(within < spread.size, term, identity) if overhangs else term])
    (total,) = functools.reduce(monoid(kind), terms)
    total = total.reshape(*ops.with_extent(x.shape, axis, -1))
    low = slide.low - slide.size + 1
    high = slide.positions(x.shape[axis]) - low - total.shape[axis]
    return pad(total, identity, only(axis, Slide(low=low, high=high), x.rank))


def in_blocks(x: Value, window: Window) -> Value:
    """`x` has one element for each block of `stride` elements. This repeats it along a new axis."""
    shape: list[int] = []
    axes = []
    for extent, slide in zip(x.shape, window):
        axes.append(len(shape))
        shape += [extent] if slide.unpadded() == Slide() else [extent, slide.stride]
    return views.broadcast_in_dim(x, shape, axes)


def covering(x: Value, fill: Operand, window: Window) -> Iterator[tuple[Shape, Value]]:
    """`x` has an element for each window. These are the ones that may cover each of the operand's.

    Each comes `in_blocks`, after how many blocks back it starts along the axes that slide.
    """
    sliding = [axis for axis, slide in enumerate(window) if slide.unpadded() != Slide()]
    x = ops.pad(x, fill, [(slide.overlap - 1, slide.overlap - 1, 0) for slide in window])
    every = patches(x, tuple(Slide(slide.overlap) for slide in window))
    for tap in itertools.product(*(range(slide.overlap) for slide in window)):
        back = tuple(window[axis].overlap - 1 - tap[axis] for axis in sliding)
        yield back, in_blocks(every[(..., *tap)], window)
