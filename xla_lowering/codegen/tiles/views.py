"""What a `view` does to a tile."""

from __future__ import annotations

import math
from typing import NamedTuple

from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Value

TRANSPOSED_UNIT = 16  # The vector unit transposes squares of this side.


class Moves(NamedTuple):
    """It may transpose its base, takes a run of that in this shape, and repeats it along axes."""

    transposes: Shape | None  # The base, as the matrix that it is taken for.
    offset: int
    shape: Shape
    repeats: tuple[int, ...]

    @property
    def is_free(self) -> bool:
        return not self.transposes and not self.repeats


def moves_of(view: Value) -> Moves:
    shape, strides, offset = view.layout
    repeats = tuple(axis for axis, n in enumerate(shape) if n > 1 and not strides[axis])
    kept = [axis for axis in range(view.rank) if axis not in repeats]
    own = Layout(tuple(shape[a] for a in kept), tuple(strides[a] for a in kept))
    if own.is_dense:
        return Moves(None, offset, own.shape, repeats)
    rows, columns = own.shape[-1], own.strides[-1]
    if (own.shape[:-1] in ((), (1,)) or own.strides[0] == 1) and rows * columns == view.base.size:
        return Moves((rows, columns), offset * rows, own.shape, repeats)
    raise ValueError(f"a tile has no view {view.layout}")


def is_possible(view: Value) -> bool:
    """Whether the vector unit has it, with every operand aligned."""
    if view.op != "view" or not view.base.shape:
        return True
    try:
        moves = moves_of(view)
    except ValueError:
        return False
    whole, size = view.base.shape, math.prod(moves.shape)
    if moves.transposes:
        whole = moves.transposes[::-1]
        if any(n % TRANSPOSED_UNIT for n in whole) or moves.offset + size > view.base.size:
            return False
    if view.rank > 2 or (len(whole) == 1 and moves.offset):
        return False
    return size == 1 or not (moves.offset % math.prod(whole[1:]) or size % math.prod(whole[1:]))
