"""Shrinks the parts of a kernel until it fits, and then for as long as that pays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from xla_lowering.codegen.pallas.kernel import Written, nodes_of
from xla_lowering.codegen.pallas.slabs import is_by_a_vector
from xla_lowering.codegen.pallas.slicing import largest_part
from xla_lowering.codegen.pallas.split import split, split_axes
from xla_lowering.codegen.pallas.step import Step
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir.layout import Shape, with_extent
from xla_lowering.target import Chip

_WORTHWHILE = 0.97  # A change must leave no more of the time, or of the memory, than this.
_WHOLE = 1 << 62
_SLABS = 8192, 4096, 2048, 1024  # Elements.


class _Sizes(NamedTuple):
    parts: Shape  # Along each axis that the outputs' blocks can be split on.
    slab: int = _WHOLE

    def with_part(self, axis: int, size: int) -> _Sizes:
        return self._replace(parts=with_extent(self.parts, axis, size))


def best(step: Step, write: Callable[[Step, int], Written], chip: Chip) -> Written:
    """Returns the fastest that fits, or else the smallest."""
    ways, refusals = split_axes(step), list[Refusal]()
    extents = tuple(step.state[0].shape[axes[0]] for axes in ways)

    @functools.cache
    def attempt(sizes: _Sizes) -> Written | None:
        parts = step
        for axes, size in zip(ways, sizes.parts):
            parts = split(parts, axes, size)
        if _products(parts) < _products(step):
            return None
        try:
            return write(parts, sizes.slab)
        except Refusal as refusal:
            refusals.append(refusal)
            return None

    def written(choices: Iterable[_Sizes]) -> Iterable[tuple[_Sizes, Written]]:
        return ((sizes, kernel) for sizes in choices if (kernel := attempt(sizes)))

    def badness(choice: tuple[_Sizes, Written]) -> float:
        return (chip.seconds(choice[1].work) + chip.launch) * max(choice[1].fullness, 1)

    def improved(choice: tuple[_Sizes, Written]) -> tuple[_Sizes, Written] | None:
        sizes, kernel = choice
        axes = [axis for axis, n in enumerate(sizes.parts) if n > 1]
        halves = [
            sizes.with_part(i, largest_part(extents[i], sizes.parts[i] * 2 // 3)) for i in axes
        ]
        # A few rows are padded, so that to halve them again may gain nothing.
        for others in (halves, [sizes.with_part(i, 1) for i in axes]):
            if kernel.fullness > 1:
                limit = max(_WORTHWHILE * kernel.fullness, 1)
                better = [x for x in written(others) if x[1].fullness <= limit]
            else:
                limit = _WORTHWHILE * badness(choice)
                better = [x for x in written(others) if x[1].fullness <= 1 and badness(x) < limit]
            if better:
                return min(better, key=badness)
        return None

    # A tile has two axes, so a block with more is best taken a matrix at a time.
    leading = max(sum(n > 1 for n in step.state[0].shape) - 2, 0) if ways else 0
    starts = [(1,) * n + extents[n:] for n in range(len(extents) + 1)]
    starts = [*starts[leading:], *starts[:leading]]
    found = list[tuple[_Sizes, Written]]()
    for slab in (_WHOLE, *_SLABS):
        if choice := next(iter(written(_Sizes(parts, slab) for parts in starts)), None):
            while better := improved(choice):
                choice = better
            found.append(choice)
            if choice[1].fullness <= 1 and slab == _WHOLE and not _rereads(step, choice[1]):
                break
    if not found:
        raise refusals[0]
    return min(found, key=lambda x: (max(x[1].fullness, 1), badness(x)))[1]


def _products(step: Step) -> int:
    """Counts those that go to the cube. A part of one row would take them from it."""
    return sum(x.op == "matmul" and not is_by_a_vector(x) for x in nodes_of(step.graph))


def _rereads(step: Step, kernel: Written) -> bool:
    """Parts of a row each repeat its reductions, where slabs would not."""
    return not kernel.tiles.uses_cube and kernel.work.read > 2 * sum(x.nbytes for x in step.arrays)
