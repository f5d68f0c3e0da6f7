"""What a `view` does to a tile."""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Value


class Moves(NamedTuple):
    """It may transpose its base, takes a run of that in this shape, and repeats it along axes."""

    transposes: bool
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
        return Moves(False, offset, own.shape, repeats)
    rows, columns = view.base.shape
    if own.strides in ((1, columns), (columns,)) and own.shape[-1] == rows:
        return Moves(True, offset * rows, own.shape, repeats)
    raise ValueError(f"a tile has no view {view.layout}")
