"""Views, iota and concatenate. No stride that an operator sees is negative."""

from __future__ import annotations

import numpy as np

from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import F16, F32
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value
from xla_lowering.select.library import (
    LARGEST_CONSTANT,
    MAX_RANK,
    Out,
    as_signed,
    by_positions,
    call,
    dense,
    scalar,
)
from xla_lowering.select.tables import selects
from xla_lowering.target.descriptor import WIDE_UNSIGNED


@selects("view")
def view(out: Value, x: Value, *, layout: Layout) -> Value | None:
    if x.op == "view":  # The two did not compose.
        return views.strided(dense(x), *layout)
    if min(layout.strides, default=0) >= 0:
        return None
    distinct = views.unbroadcast(out)
    return _flipped(x, distinct.layout).reshape(*distinct.shape).broadcast_to(out.shape)


def _flipped(x: Value, layout: Layout) -> Value:
    shape, strides, offset = layout = layout.collapsed()
    if len(shape) > MAX_RANK:
        return by_positions(x, layout)
    axes = tuple(axis for axis, stride in enumerate(strides) if stride < 0)
    offset += sum(strides[axis] * (shape[axis] - 1) for axis in axes)
    forwards = views.strided(x, shape, [abs(stride) for stride in strides], offset)
    if x.dtype.itemsize > 1 and x.dtype not in (F16, F32):  # The AI Cores have only those floats.
        forwards = forwards.bitcast(dtypes.signed(x.dtype.bits))
    return call("aclnnFlip", forwards, axes, Out(*forwards.type)).bitcast(x.dtype)


@selects("bitcast")
def bitcast(out: Value, x: Value) -> Value:
    return views.strided(ops.reinterpret(x.base, out.dtype, x.base.shape), *x.layout)


@selects("reinterpret")
def reinterpret(out: Value, x: Value) -> Value | None:
    source = x.operands[0] if x.op == "reinterpret" else dense(x)
    if source.type == out.type:
        return source
    return None if source is x else ops.reinterpret(source, *out.type)


@selects("iota")
def iota(out: Value) -> Value:
    if out.nbytes <= LARGEST_CONSTANT:
        return ops.constant(np.arange(out.size), out.dtype)
    bounds = [scalar(n, out.dtype) for n in (0, out.size, 1)]
    return call("aclnnArange", *bounds, Out(*out.type))


@selects("concatenate")
def concatenate(out: Value, *parts: Value, axis: int) -> Value:
    if out.rank > MAX_RANK:
        return ops.concatenate([views.around(x, axis, axis + 1) for x in parts], 1).reshape(
            *out.shape
        )
    if out.dtype in WIDE_UNSIGNED:
        return ops.concatenate([as_signed(x) for x in parts], axis).bitcast(out.dtype)
    return call("aclnnCat", list(parts), axis, Out(*out.type))
