"""Reads indices that are made of a mask's running count, so that a scatter need address nothing.

`nonzero` adds ones at that count. A compaction assigns at `where(mask, count - 1, spare)`.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from xla_lowering.decompose import row_order
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.value import ELEMENTWISE, Value

FEWEST_TO_SORT = 1 << 16
_DEEPEST = 10


class _Linear(NamedTuple):
    """`slope * count + offset`. A truth is 0 or 1."""

    slope: int
    offset: int


_ZERO = _Linear(0, 0)


def _unshaped(x: Value) -> Value:
    return x.base if x.size == x.base.size and x.layout.is_dense else x


def counted_mask(x: Value) -> Value | None:
    """Returns the mask whose running count `x` is, in row-major order."""
    if (scan := _unshaped(x)).op != "scan":
        return None
    ones, is_whole = _unshaped(scan.operands[0]), scan.shape[scan.attrs["axis"]] == scan.size
    is_sum = scan.attrs["kind"] == "add" and not scan.attrs["reverse"]
    if not (is_whole and is_sum and scan.size <= scan.dtype.highest and ones.op == "convert"):
        return None
    (mask,) = ones.operands
    return _unshaped(mask) if mask.dtype is BOOL and scan.dtype.is_integer else None


def true_positions(mask: Value, length: int, first: int = 0) -> Value:
    """Returns a vector that has them from `first` on. The mask's size fills the rest."""
    positions = ops.select(mask.reshape(-1), ops.iota([mask.size], 0), mask.size)
    ascending = row_order.sort_indices(positions[None], mask.size)[0][0]
    return ops.pad(ascending, mask.size, [(first, length - mask.size - first, 0)])


def _mask_behind(indices: Value) -> Value | None:
    level = [indices]
    for _ in range(_DEEPEST):
        if masks := [mask for x in level if (mask := counted_mask(x)) is not None]:
            return masks[0]
        made = [x for x in map(_unshaped, level) if x.op in ELEMENTWISE and x.dtype.is_integer]
        level = list(dict.fromkeys(y for x in made for y in x.operands))
    return None


def _where(mask: Value, holds: bool, indices: Value) -> _Linear | None:
    """Returns what the indices are at the elements where the mask `holds`, or where it does not."""

    def bounds(x: _Linear) -> list[int]:
        return sorted(x.slope * count + x.offset for count in (int(holds), mask.size))

    @functools.cache
    def read(x: Value, depth: int) -> _Linear | None:
        if not depth or x.dtype.kind not in "biu":
            return None
        if (number := ops.scalar_of(x)) is not None:
            return _Linear(0, int(number))
        if (x := _unshaped(x)) is mask:
            return _Linear(0, int(holds))
        if counted_mask(x) is mask:
            return _Linear(1, 0)
        if x.op == "select":
            test = read(x.operands[0], depth - 1)
            return None if not test or test.slope else read(x.operands[2 - test.offset], depth - 1)
        operands = [read(y, depth - 1) for y in x.operands if x.op in ELEMENTWISE]
        known = [y for y in operands if y is not None]
        if not known or len(known) < len(operands) or not (result := applied(x, *known)):
            return None
        least, most = bounds(result)
        return result if x.dtype.lowest <= least and most <= x.dtype.highest else None

    def applied(x: Value, a: _Linear, b: _Linear = _ZERO) -> _Linear | None:
        difference = _Linear(a.slope - b.slope, a.offset - b.offset)
        least, most = bounds(difference)
        match x.op:
            case "convert":
                return a
            case "not" if x.dtype is BOOL and not a.slope:
                return _Linear(0, 1 - a.offset)
            case "add":
                return _Linear(a.slope + b.slope, a.offset + b.offset)
            case "subtract":
                return difference
            case "multiply" if not (a.slope and b.slope):
                return _Linear(a.slope * b.offset + b.slope * a.offset, a.offset * b.offset)
            case "minimum" | "maximum" if most <= 0 or least >= 0:
                return a if (most <= 0) == (x.op == "minimum") else b
            case "lt" if most < 0 or least >= 0:
                return _Linear(0, int(most < 0))
        return None

    return read(indices, _DEEPEST)


def last_to_assign(indices: Value, length: int) -> Value | None:
    """For a compaction, returns the position of each row's last update, or -1 if it gets none."""
    if indices.size < FEWEST_TO_SORT or (mask := _mask_behind(indices)) is None:
        return None
    kept, spare = _where(mask, True, indices), _where(mask, False, indices)
    if not (kept and spare) or kept not in (_Linear(1, -1), _Linear(1, 0)) or spare.slope:
        return None
    positions = true_positions(mask, length, first=kept.offset + 1)
    last = ops.select(positions < mask.size, positions, -1)
    if not 0 <= spare.offset < length:
        return last
    others = ops.select(mask.reshape(-1), -1, ops.iota([mask.size], 0))
    is_spare = ops.iota([length], 0).eq(spare.offset)
    return ops.select(is_spare, ops.maximum(last, ops.reduce(others, "maximum", [0])), last)
