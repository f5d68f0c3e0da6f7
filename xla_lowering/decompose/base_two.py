"""exp2 and log2. Both handle the exponent apart, and so are exact at the powers of two."""

from __future__ import annotations

import math

import numpy as np

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value


def _widened(x: Value) -> Value:
    return x if x.dtype is dtypes.F64 else x.astype(dtypes.F32)


def _power_of_two(whole: Value) -> Value:
    # The sum has the biased exponent in its lowest bits.
    info = np.finfo(whole.dtype.numpy)
    biased = whole + (2.0**info.nmant + info.maxexp - 1)
    return (biased.bitcast(dtypes.signed(info.bits)) << info.nmant).bitcast(whole.dtype)


@decomposes("exp2")
def exp2(out: Value, x: Value) -> Value:
    if x.dtype.is_complex:
        return ops.apply("exponential", x * math.log(2))
    wide = _widened(x)
    limit = 1.5 * np.finfo(wide.dtype.numpy).maxexp
    wide = ops.clamp(wide, -limit, limit)
    whole = ops.apply("floor", wide + 0.5)
    half = ops.apply("floor", whole * 0.5)  # The whole power of two may be out of range.
    fraction = ops.apply("exponential", (wide - whole) * math.log(2))
    return (fraction * _power_of_two(half) * _power_of_two(whole - half)).astype(x.dtype)


@decomposes("log2")
def log2(out: Value, x: Value) -> Value:
    if x.dtype.is_complex:
        z = ops.apply("log", x)
        return ops.complex_(ops.real(z) * math.log2(math.e), ops.imag(z) * math.log2(math.e))
    wide = _widened(x)
    info, integer = np.finfo(wide.dtype.numpy), dtypes.signed(wide.dtype.bits)
    # The exponent, still in its place, that leaves a fraction between √½ and √2.
    bits, least = wide.bitcast(integer), ops.constant(math.sqrt(0.5), wide.dtype).bitcast(integer)
    normal = (wide >= float(info.smallest_normal)) & (wide < math.inf)
    exponent = ops.select(normal, bits - least & -(1 << info.nmant), 0)
    fraction = ops.apply("log", (bits - exponent).bitcast(wide.dtype)) * math.log2(math.e)
    return (exponent.astype(wide.dtype) * 2.0**-info.nmant + fraction).astype(x.dtype)
