"""What a `view` does to a tile."""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.value import Value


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
