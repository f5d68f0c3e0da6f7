"""The easy ops, in which the hard ones are written. Each fuses, or is near to an operator."""

from __future__ import annotations

from typing import Literal

from xla_lowering.ir.attributes import Precision, Window, result_shape
from xla_lowering.ir.dtypes import BOOL, I32, I64, part_type
from xla_lowering.ir.layout import with_extent
from xla_lowering.ir.spec.definition import Axes, Level, Outputs, defining
from xla_lowering.ir.value import COMPARISONS, ELEMENTWISE, Value

defines = defining(Level.PRIMITIVE)

Extremum = Literal["maximum", "minimum"]
Monoid = Literal["add", "multiply", "maximum", "minimum", "and", "or", "xor"]


@defines("iota")
def _(out: Value) -> bool:
    return out.rank == 1 and out.dtype in (I32, I64)


@defines(*ELEMENTWISE, "sign")
def _(out: Value, *operands: Value) -> bool:
    """StableHLO's meaning. A conversion to an integer saturates, and NaN gives 0."""
    if out.op == "select" and operands[0].dtype is not BOOL:
        return False
    dtype, *others = {x.dtype for x in operands[out.op == "select" :]}
    if others or any(x.shape != out.shape for x in operands):
        return False
    if out.op in COMPARISONS or out.op == "is_finite":
        return out.dtype is BOOL
    if out.op in ("real", "imag", "abs") and dtype.is_complex:
        return out.dtype is part_type(dtype)
    if out.op == "bitcast":
        return out.dtype.itemsize == dtype.itemsize
    return out.dtype is dtype or out.op in ("convert", "complex")


@defines("concatenate")
def _(out: Value, *parts: Value, axis: int) -> bool:
    others = {(x.dtype, with_extent(x.shape, axis)) for x in (out, *parts)}
    return len(others) == 1 and out.shape[axis] == sum(x.shape[axis] for x in parts)


@defines("take")
def _(out: Value, x: Value, index: Value, *, axis: int) -> bool:
    """`x[:, ..., :, index]`. The index is a vector, and always in range."""
    return out.type == (x.dtype, with_extent(x.shape, axis, *index.shape)) and index.rank == 1


@defines("put", "index_add")
def _(out: Value, x: Value, index: Value, updates: Value, *, axis: int = 1) -> bool:
    """`x`, updated at `x[:, ..., :, index]`. Of repeats `put` keeps any one, and a sum all."""
    fits = updates.type == (x.dtype, with_extent(x.shape, axis, *index.shape))
    return out.type == x.type and fits and index.rank == 1 and index.dtype in (I32, I64)


@defines("reduce", "arg_reduce")
def _(out: Value, x: Value, *, kind: Monoid, axes: Axes) -> bool:
    """16-bit floats sum in float32. `arg_reduce` finds the first extremum, or the first NaN."""
    kept = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    return out.shape == kept and out.dtype in ((x.dtype,) if out.op == "reduce" else (I32, I64))


@defines("scan")
def _(out: Value, x: Value, *, kind: Monoid, axis: int, reverse: bool) -> bool:
    """The running sum, product or extremum."""
    return out.type == x.type


@defines("matmul")
def _(out: Value, a: Value, b: Value, *, precision: Precision) -> bool:
    """[batch, m, k] by [batch, k, n]. The result's type may be wider."""
    (batch, m, k), n = a.shape, b.shape[2]
    return b.type == (a.dtype, (batch, k, n)) and out.shape == (batch, m, n)


@defines("sort")
def _(out: Value, keys: Value, *, outputs: Outputs, descending: bool) -> bool:
    """Each row in stable order, and where each came from. No key is NaN or -0.0."""
    return keys.rank == 2 and outputs == (keys.type, (I64, keys.shape))


@defines("pool")
def _(out: Value, x: Value, *, kind: Literal["add"] | Extremum, window: Window) -> bool:
    return out.type == (x.dtype, result_shape(x.shape, window))


@defines("unpool")
def _(out: Value, x: Value, source: Value, *, kind: Extremum, window: Window) -> bool:
    """The gradient of a `pool` of x."""
    return out.type == x.type and source.type == (x.dtype, result_shape(x.shape, window))


@defines("convolution", "transposed_convolution", "kernel_gradient")
def _(
    out: Value,
    x: Value,
    other: Value,
    *,
    window: Window,
    groups: int,
    precision: Precision,
    channels_last: bool = False,
) -> bool:
    """A convolution that the cube can do, and the gradients of its input and of its kernel.

    Operands are [batch, channels, *space] and kernels [outputs, inputs, *space]. A result is
    [batch, *space, channels] if `channels_last`. The window is always the forward convolution's.
    """
    return out.dtype is x.dtype is other.dtype and out.rank == x.rank == len(window) + 2


@defines("triangular_solve")
def _(out: Value, a: Value, b: Value, *, outputs: Outputs, lower: bool) -> bool:
    """The x for which a x = b. Here and in the next two, a last axis of two is a complex number."""
    return outputs == (b.type,)


@defines("qr", "svd")
def _(out: Value, a: Value, *, outputs: Outputs) -> bool:
    """q and r. Or s, and then u and v if it has three outputs; `a` must be finite."""
    return all(each.dtype is a.dtype for each in outputs)
