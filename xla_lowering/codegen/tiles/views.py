"""What a `view` does to a tile."""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Value


class Moves(NamedTuple):
    """It takes a run of its base in this shape, may transpose that, and repeats it along axes."""

    offset: int
    shape: Shape
    transposes: bool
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
        return Moves(offset, own.shape, False, repeats)
    if own.transposed([1, 0]).is_dense:
        return Moves(offset, own.shape[::-1], True, repeats)
    raise ValueError(f"a tile has no view {view.layout}")
