"""Elementwise ops that are no primitives, and pad."""

from __future__ import annotations

from xla_lowering.decompose.fma import emulate_fma
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.attributes import Edges
from xla_lowering.ir.spec.definition import Regions
from xla_lowering.ir.value import Value


@decomposes("sign")
def sign(out: Value, x: Value) -> Value | None:
    if x.dtype.is_complex:
        return None
    positive = ops.select(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else ops.select(x < 0, -1, positive)


@decomposes("round_nearest_afz")
def round_nearest_afz(out: Value, x: Value) -> Value:
    whole = ops.apply("floor", abs(x))
    return ops.copy_sign(ops.select(abs(x) - whole >= 0.5, whole + 1, whole), x)


@decomposes("fma")
def fma(out: Value, a: Value, b: Value, c: Value) -> Value | None:
    """A kernel computes 16-bit floats in float32, and so would round them twice."""
    return emulate_fma(a, b, c) if a.dtype in dtypes.HALVES else None


@decomposes("erfc")
def erfc(out: Value, x: Value, *, regions: Regions) -> Value:
    return regions[0](x.reshape(*regions[0].parameters[0].shape))[0].reshape(*x.shape)


@decomposes("pad")
def pad(out: Value, x: Value, fill: Value, *, edges: Edges) -> Value:
    return ops.pad(x, fill, edges)
