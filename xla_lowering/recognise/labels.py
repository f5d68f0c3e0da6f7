"""The spellings of one element in each row: to pick it, and to put it among zeros.

The rows lie along the last axis. Whatever has one element for each is given as a vector.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.dtypes import BOOL, F32, FLOATS, I32
from xla_lowering.ir.graph import monoid_of, same
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.matching import either_way
from xla_lowering.ir.starts import clamp_start, start_vectors
from xla_lowering.ir.value import Value


class Labels(NamedTuple):
    columns: Value  # Clamped.
    in_range: Value

    @staticmethod
    def of(labels: Value, classes: int) -> Labels:
        columns = clamp_start(labels := labels.reshape(-1), classes - 1, I32)
        return Labels(columns, columns.astype(labels.dtype).eq(labels))


class Pick(NamedTuple):
    """From each row of `array` the element in its column if it is `kept`, or else `fill`."""

    array: Value
    columns: Value
    kept: Value
    fill: float


class Spread(NamedTuple):
    """Zeros, but for each row's weight in its column."""

    columns: Value
    weights: Value


def unreshaped(x: Value) -> Value:
    return x.base if x.layout.is_dense and x.size == x.base.size else x


def unrounded(x: Value) -> Value:
    """What `x` is but for its shape, and for changes between floats of 16 and 32 bits."""
    x = unreshaped(x)
    is_change = x.op == "convert" and x.dtype in FLOATS and x.operands[0].dtype in FLOATS
    return unrounded(x.operands[0]) if is_change else x


def _counts(x: Value, axis: int) -> bool:
    """Whether each element is its own position along `axis`."""
    base = x.base
    if base.op == "convert" and base.dtype.is_integer and base.size <= base.dtype.highest:
        base = base.operands[0]
    is_listed = base.op == "constant" and np.array_equal(ops.array_of(base).flat, range(base.size))
    return (base.op == "iota" or is_listed) and x.layout == ops.iota(x.shape, axis).layout


def _indexed(shape: Shape, indices: Value, indexing: Indexing) -> Value | None:
    """The labels, if a gather or a scatter of single elements goes to each row in turn."""
    starts, batch = start_vectors(indices, indexing)
    axes = [axis for axis, n in enumerate(shape[:-1]) if n > 1]
    if [n for n in batch if n > 1] != [shape[axis] for axis in axes]:
        return None
    in_turn = all(a in starts and _counts(views.squeeze(starts[a]), i) for i, a in enumerate(axes))
    return starts.get(len(shape) - 1) if in_turn else None


def _hot(test: Value) -> Value | None:
    """The labels that this compares with each column's number."""
    for labels, columns in either_way(test) if test.op == "eq" and test.rank > 1 else ():
        is_per_row = labels.dtype.is_integer and not labels.layout.strides[-1]
        if is_per_row and _counts(columns, test.rank - 1):
            return labels[..., 0]
    return None


def _masked(node: Value) -> tuple[Labels, Value] | None:
    """The labels and the array, if this is their one-hot times that."""
    ways = []
    if node.op == "select" and ops.is_zero(node.operands[2]):
        ways = [node.operands[:2]]
    elif node.op == "multiply":
        ways = [(a.operands[0], b) for a, b in either_way(node) if a.op == "convert"]
    elif node.op == "convert":
        ways = [(node.operands[0], ops.full(node.shape, 1, node.dtype))]
    for test, array in ways:
        if (labels := _hot(test)) is not None:
            return Labels.of(labels, node.shape[-1]), array
    return None


def _gathered(node: Value) -> tuple[Value, Value] | None:
    """The array and the labels."""
    if node.op != "gather" or math.prod(node.attrs["sizes"]) != 1:
        return None
    array, indices = node.operands
    labels = _indexed(array.shape, indices, node.attrs["indexing"])
    return None if labels is None else (array, labels.reshape(-1))


def read_pick(node: Value) -> Pick | None:
    """For a sum that goes over some of the rows as well, it is the pick that is summed."""
    if node.dtype not in FLOATS:
        return None
    if node.op == "reduce":
        (terms,), axes = node.operands, node.attrs["axes"]
        found = _masked(product := unrounded(terms))
        fits = node.attrs["kind"] == "add" and axes[-1] == terms.rank - 1
        fits = fits and product.shape[-1:] == terms.shape[-1:]
        return Pick(found[1], *found[0], 0) if found and fits else None
    test, picked, otherwise = node.operands if node.op == "select" else (None, node, None)
    if not (gathered := _gathered(unreshaped(picked))):
        return None
    (array, labels), classes = gathered, gathered[0].shape[-1]
    columns, in_range = Labels.of(labels, classes)
    if test is None or otherwise is None:
        return Pick(array, columns, ops.full(columns.shape, True, BOOL), math.nan)
    if (fill := ops.scalar_of(otherwise)) is None:
        return None
    labels = labels.reshape(*test.shape)
    fits = classes <= labels.dtype.highest
    is_range = fits and same(test, (labels >= 0) & (labels <= classes - 1))
    return Pick(array, columns, in_range if is_range else test.reshape(-1), float(fill))


def read_spread(node: Value) -> Spread | None:
    """The weights are in float32."""
    classes, node = node.shape[-1], unrounded(node)
    if node.dtype not in FLOATS or node.shape[-1:] != (classes,):
        return None
    if node.op == "negate":
        spread = read_spread(node.operands[0])
        return spread and spread._replace(weights=-spread.weights)
    if found := _masked(node):
        (columns, in_range), weights = found
        if weights.layout.strides[-1]:
            return None
        weights = weights[..., 0]
    elif node.op == "result" and _adds_to_zeros(scatter := node.operands[0]):
        _, indices, _, weights = scatter.operands
        labels = _indexed(node.shape, indices, scatter.attrs["indexing"])
        if labels is None or labels.size != weights.size:
            return None
        columns, in_range = Labels.of(labels, classes)
    else:
        return None
    return Spread(columns, ops.select(in_range, weights.reshape(-1).astype(F32), 0))


def _adds_to_zeros(node: Value) -> bool:
    is_sum = node.op == "scatter" and monoid_of(node.attrs["regions"][0]) == "add"
    return is_sum and ops.is_zero(node.operands[2])
