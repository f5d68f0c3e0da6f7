"""A row's label, in its three spellings: a one-hot, a gather and a scatter."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xla_lowering.algebra.elements import Axes, Axis, Element, Role
from xla_lowering.algebra.forms import Atom, Form, mask
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.counting import greatest
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import monoid_of
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.starts import clamp_start, start_vectors
from xla_lowering.ir.value import Value


class Labels(NamedTuple):
    columns: Value  # A vector, clamped.
    in_range: Form

    @staticmethod
    def of(labels: Element, rows: Axes, classes: Axis) -> Labels:
        given, last = labels.array(rows), classes.extent - 1
        if (most := greatest(given)) is not None and most <= last:
            return Labels(given.astype(I32), Form.of(1))
        clamped = clamp_start(given, last, I32)
        return Labels(clamped, mask(Element.over(clamped.astype(given.dtype).eq(given), rows)))


def labels_of(one_hot: Atom, rows: Axes, classes: Axis) -> Labels | None:
    """Returns the labels, if the atom is a mask that compares them with each column's number."""
    if one_hot.kind != "mask" or not one_hot.of[1] or one_hot.of[0].value.op != "eq":
        return None
    a, b = one_hot.of[0].operands
    for labels, columns in ((a, b), (b, a)):
        labels = labels.origin()
        is_by_row = labels.value.dtype.is_integer and classes not in labels.axes
        if is_by_row and _counts(columns, classes):
            return Labels.of(labels, rows, classes)
    return None


def bounded_by(test: Element, rows: Axes, classes: Axis) -> Labels | None:
    """Returns the labels, if this is the test that `take_along_axis` makes of their range."""
    sides = [x.origin() for x in test.operands] if test.value.op == "and" else []
    if [x.value.op for x in sides] != ["le", "le"]:
        return None
    least, labels, again, most = (x.origin() for side in sides for x in side.operands)
    bounds = [ops.scalar_of(x.value) for x in (least, most)]
    is_range = labels == again and bounds == [0, classes.extent - 1]
    return Labels.of(labels, rows, classes) if is_range and labels.value.dtype.is_integer else None


def _counts(x: Element, axis: Axis) -> bool:
    """Whether each element is its own position along `axis`."""
    value, *at = x.origin(lambda wide, _: wide.is_integer and axis.extent - 1 <= wide.highest)
    if value.op == "constant" and not np.array_equal(ops.array_of(value).flat, range(value.size)):
        return False
    return value.op in ("iota", "constant") and at == [((axis, 1),), 0]


def as_one_hot(node: Value) -> Value | None:
    """Returns the same array, if it gathers or scatters one element of each row by its label."""
    if node.op == "gather" and math.prod(node.attrs["sizes"]) == 1:
        array, indices = node.operands
        if (labels := _indexed(array.shape, indices, node.attrs["indexing"])) is None:
            return None
        hot = _one_hot(clamp_start(labels.reshape(-1), array.shape[-1] - 1, I32), array.shape)
        return ops.reduce(ops.select(hot, array, 0), "add", [array.rank - 1]).reshape(*node.shape)
    scatter = node.operands[0] if node.op == "result" else node
    if scatter.op != "scatter" or monoid_of(scatter.attrs["regions"][0]) != "add":
        return None
    _, indices, start, updates = scatter.operands
    labels = _indexed(node.shape, indices, scatter.attrs["indexing"])
    if labels is None or labels.size != updates.size or not ops.is_zero(start):
        return None
    labels = labels.astype(I32) if labels.dtype.bits < 32 else labels
    return ops.select(_one_hot(labels, node.shape), updates.reshape(*node.shape[:-1], 1), 0)


def _one_hot(labels: Value, shape: Shape) -> Value:
    return labels.reshape(*shape[:-1], 1).eq(ops.iota(shape, len(shape) - 1, labels.dtype))


def _indexed(shape: Shape, indices: Value, indexing: Indexing) -> Value | None:
    """Returns the labels, if a gather or a scatter of single elements goes to each row in turn."""
    starts, batch = start_vectors(indices, indexing)
    along = [axis for axis, n in enumerate(shape[:-1]) if n > 1]
    has_each_row = [n for n in batch if n > 1] == [shape[axis] for axis in along]
    if not has_each_row or not set(along) <= set(starts):
        return None
    rows = [Axis(Role.ROW, -1 - i, shape[axis]) for i, axis in enumerate(along)]
    in_turn = all(_counts(Element.over(starts[a], rows), row) for a, row in zip(along, rows))
    return starts.get(len(shape) - 1) if in_turn else None
