"""Ops that would end a kernel, or slow it, in other words."""

from __future__ import annotations

import numpy as np

from xla_lowering.decompose import row_order
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Rules, Value, bundle

respells = Rules()


@respells("power")
def small_power(out: Value, x: Value, exponent: Value) -> Value | None:
    known = ops.scalar_of(exponent)
    return x if known == 1 else x * x if known == 2 else None


@respells("sort")
def of_integers(out: Value, keys: Value, *, outputs: Outputs, descending: bool) -> Value | None:
    """The gathers between its two passes can then be kernels."""
    return bundle(row_order.by_halves(keys, descending)) if keys.dtype is I32 else None


@respells("take")
def from_own_row(out: Value, x: Value, index: Value, *, axis: int) -> Value | None:
    """`ops.flat_positions` lists the rows' starts. If it counts them, a kernel loads one row."""
    if index.base.op != "add" or index.dtype is not I32:
        return None
    starts, columns = index.base.operands
    if starts.base.op != "constant" or starts.layout.strides != (1, 0):
        return None
    count = starts.base.size
    length, rest = divmod(x.shape[axis], count)
    if rest or not np.array_equal(ops.array_of(starts.base).ravel(), np.arange(count) * length):
        return None
    counted = views.strided(ops.iota([count], 0) * length, *starts.layout)
    return ops.take(x, views.strided(counted + columns, *index.layout), axis)
