"""Keeps `lax.ragged_dot_general` whole. JAX's own rule multiplies every row by every group.

The op is CHLO's, which XLA's partitioner knows. jaxlib takes only two forms of it, each with or
without a batch b, so every other is reshaped to one of these:

    [b, m, k] by [b, g, k, n] gives [b, m, n], and [b, m, k] by [b, m, n] gives [g, b, k, n].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.lax import lax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, stablehlo

_Axes = Sequence[int]


def _like(x: Any, shape: Sequence[int]) -> Any:
    return ir.RankedTensorType.get(list(shape), x.type.element_type)


def _merged(x: Any, groups: Sequence[_Axes]) -> Any:
    """`x` with one axis for each group of its axes."""
    shape = [math.prod(x.type.shape[axis] for axis in group) for group in groups]
    moved = stablehlo.transpose(x, [axis for group in groups for axis in group])
    return stablehlo.reshape(_like(x, shape), moved)


def _unmerged(x: Any, shape: Sequence[int], order: _Axes) -> Any:
    """The array of this shape whose axes `x` has in this order."""
    split = stablehlo.reshape(_like(x, [shape[axis] for axis in order]), x)
    return stablehlo.transpose(split, np.argsort(order).tolist())


def _times(sizes: Any, factor: int, most: int) -> Any:
    shape = sizes.type.shape
    full = lambda n: mlir.ir_constant(np.broadcast_to(np.int64(n), shape))
    wide = stablehlo.convert(full(0).type, sizes)
    return stablehlo.multiply(stablehlo.clamp(full(0), wide, full(most)), full(factor))


def _ragged_dot(ctx: Any, x: Any, y: Any, sizes: Any, **params: Any) -> Any:
    numbers, precision = params["ragged_dot_dimension_numbers"], params["precision"]
    (x_inner, y_inner), (x_batch, y_batch) = numbers.dot_dimension_numbers
    (ragged,), y_group = numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions
    (out,), shapes = ctx.avals_out, [aval.shape for aval in ctx.avals_in]
    x_free = lax.remaining(range(len(shapes[0])), x_inner, x_batch)
    y_free = lax.remaining(range(len(shapes[1])), y_inner, y_batch, y_group)
    rows = list(x_free if y_group else x_inner)
    is_filled = all(core.is_constant_shape(shape) and 0 not in shape for shape in shapes)
    # jaxlib has no form for sizes that vary along the rows, and crashes on complex numbers.
    varies = len(shapes[2]) > 1 and ragged not in rows[:1]
    is_real = not any(aval.dtype.kind == "c" for aval in (*ctx.avals_in, out))
    is_ragged = ragged not in x_batch and params["group_offset"] is None
    if varies or not (is_filled and is_real and is_ragged):
        return mlir._lowerings[lax.ragged_dot_general_p].rule(ctx, x, y, sizes, **params)

    x, y, accumulator, _ = lax._handle_dot_precision(ctx, x, y, precision, "npu")
    first = lambda axes: sorted(axes, key=lambda axis: axis != axes[rows.index(ragged)])
    batch = lambda axes: [axes] if axes else []
    b, count = len(batch(x_batch)), shapes[2][-1]
    if y_group:
        x = _merged(x, [*batch(x_batch), first(rows), x_inner])
        y = _merged(y, [*batch(y_batch), y_group, y_inner, y_free])
        shape, inner = [*x.type.shape[:-1], y.type.shape[-1]], [b + 1]
    else:
        x = _merged(x, [*batch(x_batch), first(rows), x_free])
        y = _merged(y, [*batch(y_batch), first(y_inner), y_free])
        shape, inner = [count, *x.type.shape[:b], x.type.shape[-1], y.type.shape[-1]], [b]
    if (factor := x.type.shape[b] // shapes[0][ragged]) > 1:
        sizes = _times(sizes, factor, shapes[0][ragged])
    if b and len(shapes[2]) == 1:
        sizes = stablehlo.broadcast_in_dim(_like(sizes, [x.type.shape[0], count]), sizes, [1])
    elif b:
        sizes = stablehlo.reshape(_like(sizes, [x.type.shape[0], count]), sizes)

    result = chlo.ragged_dot(
        ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(accumulator.dtype)),
        x,
        y,
        sizes,
        chlo.RaggedDotDimensionNumbers.get([0] * b, [0] * b, inner, inner, [b], [b] * len(y_group)),
        precision_config=lax.chlo_precision_attr(precision),
    )
    order = list(range(out.ndim))
    if y_group:
        order.insert(len(x_batch), order.pop(len(x_batch) + rows.index(ragged)))
    result = mlir.convert_hlo(ctx, _unmerged(result, out.shape, order), accumulator, out)
    return [mlir.lower_with_sharding_in_types(ctx, result, out)]


def register_ragged_dot(platform: str) -> None:
    mlir.register_lowering(lax.ragged_dot_general_p, _ragged_dot, platform=platform)
