"""Computes small tables of indices now. A gather at a fixed stride is then only a view.

A program that indexes by a NumPy array, as a simulator does by its bodies and joints, would
otherwise wrap and clamp those indices on the card, in every kernel that uses them.
"""

from __future__ import annotations

import numpy as np

from xla_lowering.codegen.fusion.words import counting_of
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.evaluate import EVALUATED, evaluate, viewed
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import ELEMENTWISE, Rules, Value

_LARGEST = 1024  # Elements.

folds = Rules()


def _elements(*values: Value) -> list[np.ndarray] | None:
    """Returns their contents, if all are small constants of integers."""
    for x in values:
        is_integer = x.dtype.kind in "biu" and x.dtype.acl is not None
        if x.base.op != "constant" or x.size > _LARGEST or not is_integer:
            return None
    return [viewed(ops.array_of(x.base), x.layout) for x in values]


@folds(*sorted(ELEMENTWISE & EVALUATED - {"power"}))
def elementwise(out: Value, *operands: Value) -> Value | None:
    if out.dtype.kind not in "biu" or not out.shape or not (arrays := _elements(*operands)):
        return None
    if out.op in ("divide", "remainder") and not (arrays[1] > 0).all():
        return None
    return ops.constant(evaluate(out, *arrays), out.dtype)


@folds("concatenate")
def joined(out: Value, *parts: Value, axis: int) -> Value | None:
    arrays = _elements(*parts)
    return ops.constant(np.concatenate(arrays, axis), out.dtype) if arrays else None


@folds("reduce")
def all_of(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    arrays = _elements(x) if (kind, x.dtype) == ("and", BOOL) else None
    return ops.constant(arrays[0].all(axes), BOOL) if arrays else None


def _as_layout(index: Value) -> Layout | None:
    """Returns the index as a view of the whole numbers, in any shape."""
    if arrays := _elements(index):
        (positions,) = arrays
        steps = set(np.diff(positions).tolist()) or {0}
        return None if len(steps) > 1 else Layout.of(index.shape, [*steps], int(positions[0]))
    is_reshape = index.size == index.base.size and index.layout.is_dense
    return counting_of(index.base if is_reshape else index)


@folds("take")
def strided(out: Value, x: Value, index: Value, *, axis: int) -> Value | None:
    if not (layout := _as_layout(index)):
        return None
    outer, length, inner = views.around(x, axis, axis + 1).shape
    if layout.bounds[0] < 0 or layout.bounds[1] >= length:  # The count has wrapped.
        return None
    if inner > 1 and min(layout.strides, default=0) < 0:  # The library would copy, and then flip.
        return None
    strides = length * inner, *(inner * stride for stride in layout.strides), 1
    taken = views.strided(x, (outer, *layout.shape, inner), strides, layout.offset * inner)
    return taken.reshape(*out.shape)
