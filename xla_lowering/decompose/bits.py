"""Ops on the bits of numbers, written in ops that fuse."""

from __future__ import annotations

import math

import ml_dtypes

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import F32, I32, U64
from xla_lowering.ir.value import Value


def _unsigned(x: Value) -> Value:
    """The bits of `x`, in a byte at the least."""
    return x.bitcast(dtypes.unsigned(x.dtype.bits)).astype(dtypes.unsigned(8 * x.dtype.itemsize))


@decomposes("bitcast_convert")
def bitcast_convert(out: Value, x: Value) -> Value:
    dtype = out.dtype
    narrow, wide = sorted((x.dtype.bits, dtype.bits))
    # Each narrow element has a byte to itself, so they are packed here, the first lowest.
    word = dtypes.unsigned(max(wide, 8))
    shifts = ops.constant(range(0, wide, narrow), word)
    if x.dtype.bits == wide:
        bits = _unsigned(x)[..., None] >> shifts
    else:
        bits = ops.reduce(_unsigned(x).astype(word) << shifts, "add", [x.rank - 1])
    return bits.astype(dtypes.unsigned(dtype.bits)).bitcast(dtype)


@decomposes("popcnt")
def popcnt(out: Value, x: Value) -> Value:
    # Counts in pairs of bits, in nibbles and in bytes. The product sums the bytes into the top one.
    bits = _unsigned(x)
    ones = bits.dtype.highest
    bits = bits - (bits >> 1 & ones // 3)
    bits = (bits & ones // 5) + (bits >> 2 & ones // 5)
    bits = bits + (bits >> 4) & ones // 17
    return (bits * (ones // 255) >> bits.dtype.bits - 8).astype(x.dtype)


@decomposes("count_leading_zeros")
def count_leading_zeros(out: Value, x: Value) -> Value:
    # With a zero after the leading one, rounding to a float cannot carry into its exponent.
    bits, width = _unsigned(x), x.dtype.bits
    exponent = (bits & ~(bits >> 1)).astype(F32).bitcast(I32) >> 23
    return ops.minimum(width + 126 - exponent, width).astype(x.dtype)


@decomposes("mulhi")
def mulhi(out: Value, a: Value, b: Value) -> Value:
    if a.dtype.bits < 64:
        wide = (dtypes.signed if a.dtype.kind == "i" else dtypes.unsigned)(
            max(2 * a.dtype.bits, 32)
        )
        return (a.astype(wide) * b.astype(wide) >> a.dtype.bits).astype(a.dtype)
    low_half = 0xFFFFFFFF
    (a0, a1), (b0, b1) = ((x & low_half, x >> 32) for x in (a.bitcast(U64), b.bitcast(U64)))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & low_half) >> 32)).bitcast(a.dtype)
    return high if a.dtype is U64 else high - ops.select(a < 0, b, 0) - ops.select(b < 0, a, 0)


@decomposes("power")
def power(out: Value, x: Value, exponent: Value) -> Value | None:
    if not x.dtype.is_integer:
        return None
    result, square = ops.full(x.shape, 1, x.dtype), x
    for bit in range(x.dtype.bits):
        result = ops.select((exponent & 1 << bit).ne(0), result * square, result)
        square = square * square
    return result if x.dtype.kind == "u" else ops.select((exponent < 0) & abs(x).ne(1), 0, result)


@decomposes("reduce_precision")
def reduce_precision(out: Value, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    dtype, info = x.dtype, ml_dtypes.finfo(x.dtype.numpy)
    if exponent_bits >= info.nexp and mantissa_bits >= info.nmant:
        return x
    wide = x if dtype.acl is not None else x.astype(F32)
    info = ml_dtypes.finfo(wide.dtype.numpy)
    bits = wide.bitcast(dtypes.signed(wide.dtype.bits))
    if (dropped := info.nmant - mantissa_bits) > 0:
        unit = 1 << dropped
        bits = bits + (bits & unit).ne(0).astype(bits.dtype) + (unit // 2 - 1) & -unit
    if exponent_bits < info.nexp:
        # What is too large becomes infinite, and what would be subnormal becomes zero.
        bias, reach = (1 << info.nexp - 1) - 1, (1 << exponent_bits - 1) - 1
        infinity = ops.constant(math.inf, wide.dtype).bitcast(bits.dtype)
        exponent, sign = bits & infinity, bits & bits.dtype.lowest
        bits = ops.select(exponent > bias + reach << info.nmant, sign | infinity, bits)
        bits = ops.select(exponent <= bias - reach << info.nmant, sign, bits)
    return ops.select(x.ne(x), x, bits.bitcast(wide.dtype).astype(dtype))
