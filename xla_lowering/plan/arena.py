"""Places blocks with known lifetimes in one allocation."""

from __future__ import annotations

import bisect
from collections.abc import Sequence


def padded(nbytes: int) -> int:
    """CANN's kernels may touch 32 bytes past a multiple of 32, and its copies need 64 to align."""
    return (nbytes + 31 + 32) // 32 * 32 + 63 & ~63 if nbytes else 0


def pack(blocks: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """The offset of each (size, first step, last step), and the size of the whole."""
    backwards = [(size, -last, -first) for size, first, last in blocks]
    return min(_in_turn(blocks), _in_turn(backwards), key=lambda packing: packing[1])


def _in_turn(blocks: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Each block takes the smallest hole that it fits when its life starts."""
    events = [(first, 0, -size, i) for i, (size, first, _) in enumerate(blocks) if size]
    events += [(last, 1, -size, i) for i, (size, _, last) in enumerate(blocks) if size]
    offsets, total = [0] * len(blocks), 0
    holes: list[tuple[int, int]] = []  # Start and end, in order.
    for _, releases, _, i in sorted(events):
        size = blocks[i][0]
        if releases:
            _release(holes, offsets[i], offsets[i] + size)
            continue
        fits = [(end - start, at) for at, (start, end) in enumerate(holes) if end - start >= size]
        if fits:
            at = min(fits)[1]
            offsets[i], end = holes[at]
            holes[at : at + 1] = [(offsets[i] + size, end)] if offsets[i] + size < end else []
        else:
            offsets[i] = holes.pop()[0] if holes and holes[-1][1] == total else total
            total = offsets[i] + size
    return offsets, total


def _release(holes: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect(holes, (start, end))
    if at < len(holes) and holes[at][0] == end:
        end = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        at -= 1
        start = holes.pop(at)[0]
    holes.insert(at, (start, end))
