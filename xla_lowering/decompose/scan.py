"""Cumulative ops, which arrive as a reduce_window as long as its axis, in linear work."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.decompose import sliding_windows
from xla_lowering.decompose.sliding_windows import Combine
from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Slide, Window
from xla_lowering.ir.dtypes import BOOL, U8
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Value, make


def direction_of(window: Window, shape: Shape) -> tuple[int, bool] | None:
    """The axis along which `window` accumulates, and whether it does so in reverse."""
    for axis, n in enumerate(shape):
        for reverse, slide in ((False, Slide(n, low=n - 1)), (True, Slide(n, high=n - 1))):
            if n > 1 and window == sliding_windows.only(axis, slide, len(shape)):
                return axis, reverse
    return None


def scan(x: Value, kind: str, axis: int, reverse: bool) -> Value:
    if x.dtype is BOOL and kind != "xor":
        kind = "maximum" if kind == "or" else "minimum"
        return scan(x.astype(U8), kind, axis, reverse).ne(0)
    if x.dtype.acl is None or kind in ("and", "or", "xor"):
        return scan_as_tree([x], sliding_windows.monoid(kind), axis, reverse)[0]
    return make("scan", [x], *x.type, kind=kind, axis=axis, reverse=reverse)


def scan_as_tree(
    xs: Sequence[Value], combine: Combine, axis: int, reverse: bool = False
) -> Sequence[Value]:
    """Scans the pairs, which gives every other result, and then fills in the rest."""
    if reverse:
        backwards = [views.reverse(x, [axis]) for x in xs]
        results = scan_as_tree(backwards, lambda a, b: combine(b, a), axis)
        return [views.reverse(x, [axis]) for x in results]

    def cut(arrays: Sequence[Value], *bounds: int | None) -> list[Value]:
        return [views.along(x, axis, slice(*bounds)) for x in arrays]

    length = xs[0].shape[axis]
    if length < 2:
        return xs
    odds = scan_as_tree(combine(cut(xs, 0, -1, 2), cut(xs, 1, None, 2)), combine, axis)
    inner = (length - 1) // 2
    evens = combine(cut(odds, inner), cut(xs, 2, None, 2))
    shape = ops.with_extent(xs[0].shape, axis, 2 * inner)
    middles = [ops.stack(pair, axis + 1).reshape(*shape) for pair in zip(cut(odds, inner), evens)]
    return [
        ops.concatenate(parts, axis) for parts in zip(cut(xs, 1), middles, cut(odds, inner, None))
    ]
