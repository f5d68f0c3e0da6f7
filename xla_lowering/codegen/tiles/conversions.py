"""The vector unit computes in float32, int32 and masks. Any other type is converted to those."""

from __future__ import annotations

from typing import Any

from xla_lowering.codegen.tiles.rules import WIDENS, cast, selects
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import BOOL, F16, F32, HALVES, I8, I32, I64, U32, DType
from xla_lowering.ir.value import ELEMENTWISE, Value, make

_TOP_BIT = 2.0**31


def working_type(dtype: DType) -> DType:
    return F32 if dtype in HALVES else I32 if dtype.is_integer and dtype.bits < 32 else dtype


@selects(*ELEMENTWISE - {"convert", "bitcast"}, priority=WIDENS)
def in_32_bits(out: Value, *operands: Value, **attrs: Any) -> Value | None:
    narrow = operands[-1].dtype
    if working_type(narrow) is narrow:
        return None
    if out.op == "shift_right_logical":
        operands = tuple(x.bitcast(dtypes.unsigned(narrow.bits)) for x in operands)
    elif out.op == "shift_right_arithmetic":
        operands = tuple(x.bitcast(dtypes.signed(narrow.bits)) for x in operands)
    wide = [x.astype(working_type(x.dtype)) for x in operands]
    return make(out.op, wide, working_type(out.dtype), out.shape, **attrs).astype(out.dtype)


@selects("bitcast")
def of_a_boolean(out: Value, x: Value) -> Value | None:
    return x.astype(out.dtype) if BOOL in (x.dtype, out.dtype) else None


@selects("convert")
def convert(out: Value, x: Value) -> Value:
    old, new = x.dtype, out.dtype
    if I64 in (old, new):
        return cast(x, new, "wrap" if old is I64 else "rint")
    if not x.shape and old.is_integer and new.is_integer and old.bits != new.bits:
        return _resized(x, new)
    if new is BOOL:
        return (cast(x.bitcast(I8), F16) if old.bits == 8 else x).astype(_compared(old)).ne(0)
    if old is BOOL:
        if new.bits == 8 and x.shape:
            return cast(x, I8).bitcast(new)
        return ops.select(x, ops.constant(1, working_type(new)), 0).astype(new)
    if old is not working_type(old):
        return (cast(x, F32) if old in HALVES else _extended(x)).astype(new)
    if new in HALVES:
        return cast(x.astype(F32), new)
    if new is F32:
        return cast(x, F32) if old is I32 else _unsigned_to_float(x)
    if old is F32:
        return _saturated(x, new)
    return x.bitcast(new) if new.bits == 32 else _wrapped(x.bitcast(I32), new)


def _compared(dtype: DType) -> DType:
    return F32 if dtype.bits == 8 else working_type(dtype)


def _resized(scalar: Value, dtype: DType) -> Value:
    bits = scalar.dtype.bits
    resized = cast(scalar.bitcast(dtypes.signed(bits)), dtypes.signed(dtype.bits), "wrap")
    is_widened = scalar.dtype.kind == "u" and dtype.bits > bits
    return (resized & (1 << bits) - 1 if is_widened else resized).bitcast(dtype)


def _extended(x: Value) -> Value:
    bits = x.dtype.bits
    word = cast(cast(x.bitcast(dtypes.signed(bits)), F16 if bits == 8 else F32), I32)
    return word & (1 << bits) - 1 if x.dtype.kind == "u" else word


def _wrapped(word: Value, dtype: DType) -> Value:
    spare = 32 - dtype.bits
    signed = word << spare >> spare
    if dtype.bits == 8:
        signed = cast(cast(signed, F32), F16)
    return cast(signed, dtypes.signed(dtype.bits)).bitcast(dtype)


def _unsigned_to_float(x: Value) -> Value:
    """Both halves are exact, so their sum rounds once."""
    high, low = (cast(half.bitcast(I32), F32) for half in (x >> 16, x & 0xFFFF))
    return high * 65536 + low


def _saturated(x: Value, dtype: DType) -> Value:
    x = ops.maximum(ops.select(x.eq(x), x, 0), float(dtype.lowest))
    if dtype.bits < 32:
        return cast(ops.minimum(x, float(dtype.highest)), I32, "trunc").astype(dtype)
    whole = cast(x, I32, "trunc")
    if dtype is U32:
        whole = ops.select(x < _TOP_BIT, whole, cast(x - _TOP_BIT, I32, "trunc") + I32.lowest)
    return ops.select(x < float(dtype.highest + 1), whole.bitcast(dtype), dtype.highest)
