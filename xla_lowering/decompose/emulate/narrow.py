"""Floats of 8 bits or fewer and integers of 4 or 2, as one byte each.

A value moves as its bits, which lie at the low end of the byte. It is computed on in a wider type,
and rounded or wrapped after each op.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xla_lowering.decompose.emulate.emulation import Emulation
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import F32, F64, I8, I32, U8, DType
from xla_lowering.ir.value import Type, Value, bundle, make, make_many

_SCALE = dtypes.BY_NAME["f8E8M0FNU"]  # A power of two, with no sign and no zero.


class Narrow(Emulation):
    part_count = 1

    def covers(self, dtype: DType) -> bool:
        return dtype.acl is None and dtype.kind in "fiu"

    def join(self, dtype: DType, *parts: Value) -> Value:
        return parts[0].bitcast(dtype)

    def take_apart(self, x: Value) -> Sequence[Value]:
        return [x.bitcast(U8)]

    def parts_of_constant(self, x: Value) -> Sequence[Value]:
        return [make("constant", [], U8, x.shape, **x.attrs)]

    def stored_type(self, of: Type) -> Type:
        return Type(U8, of.shape)

    def pack(self, *parts: Value) -> Value:
        return parts[0]

    def unpack(self, stored: Value) -> Sequence[Value]:
        return [stored]

    def compute(self, out: Value, *operands: Value, **attrs: Any) -> Value | None:
        if out.op == "bitcast":
            (x,) = operands
            # A region's parameter is joined once the region's own op is rewritten.
            if x.dtype is U8 or (x.op == "parameter" and out.dtype is U8 and self.covers(x.dtype)):
                return None
            return self.split(x)[0].bitcast(U8).bitcast(out.dtype)
        if out.op == "convert":
            return self._narrowed(self._widened(operands[0]), out.dtype)
        if out.op.startswith("shift_right"):  # The op says what is shifted in, not the type.
            extend = dtypes.signed if out.op.endswith("arithmetic") else dtypes.unsigned
            operands = tuple(x.bitcast(extend(out.dtype.bits)) for x in operands)
        wide = list(map(self._widened, operands))
        if outputs := attrs.pop("outputs", None):
            types = [Type(self._wider(dtype), shape) for dtype, shape in outputs]
            results = make_many(out.op, wide, types, **attrs)
            return bundle([self._narrowed(x, of.dtype) for x, of in zip(results, outputs)])
        dtype = wide[0].dtype if out.op.startswith("shift") else self._wider(out.dtype)
        return self._narrowed(make(out.op, wide, dtype, out.shape, **attrs), out.dtype)

    def _wider(self, dtype: DType) -> DType:
        return {"f": F32, "i": I8, "u": U8}[dtype.kind] if self.covers(dtype) else dtype

    def _widened(self, x: Value) -> Value:
        if not self.covers(x.dtype):
            return x
        if x.base.op == "constant" and not x.base.shape:
            wider = self._wider(x.dtype)
            return ops.full(x.shape, ops.array_of(x.base).astype(wider.numpy), wider)
        (bits,) = self.split(x)
        count = 1 << x.dtype.bits
        bits = bits & count - 1
        if x.dtype.is_float:
            every = np.arange(count, dtype=np.uint8).view(x.dtype.numpy).astype(np.float32)
            return ops.take(ops.constant(every, F32), bits.astype(I32), 0)
        return bits if x.dtype.kind == "u" else (bits.bitcast(I8) ^ count // 2) - count // 2

    def _narrowed(self, x: Value, dtype: DType) -> Value:
        if not self.covers(dtype):
            return x.astype(dtype)
        if dtype.is_float:
            x = x if x.dtype is F64 else x.astype(F32)
            return self.join(dtype, _exponent(x) if dtype is _SCALE else _encode(x, dtype))
        if x.dtype.is_float:
            x = ops.clamp(x.astype(I32), dtype.lowest, dtype.highest)
        return self.join(dtype, x.astype(U8) & (1 << dtype.bits) - 1)


def _exponent(x: Value) -> Value:
    """The bits of the nearest `_SCALE`. Ties go up, and so does all that lies above the least."""
    info, least = np.finfo(x.dtype.numpy), 2.0**-127
    bits = x.bitcast(dtypes.signed(x.dtype.bits))
    code = ((bits + (1 << info.nmant - 1)) >> info.nmant) - (info.maxexp - 128)
    code = ops.select(x <= least, 0, ops.maximum(code, 1))
    return ops.select((x > 0) & (x < 1.5 / least), code, 0xFF).astype(U8)


def _encode(x: Value, dtype: DType) -> Value:
    """The bits of the nearest `dtype`, with ties to even."""
    old, new = np.finfo(x.dtype.numpy), ml_dtypes.finfo(dtype.numpy)
    integer = dtypes.signed(x.dtype.bits)

    def code_of(number: float) -> int:
        return int(np.float32(number).astype(dtype.numpy).view(np.uint8))

    # Rounding carries from the mantissa into the exponent, as it should.
    size, dropped = abs(x), old.nmant - new.nmant
    least_normal = float(new.smallest_normal)
    bits = size.bitcast(integer)
    bias = (new.minexp - old.minexp) << old.nmant
    code = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1 - bias)) >> dropped
    # Added to this, a subnormal is rounded to a count of the smallest ones.
    magic = ops.constant(float(new.smallest_subnormal) * 2.0**old.nmant, x.dtype)
    subnormal = (size + magic).bitcast(integer) - magic.bitcast(integer)
    code = ops.select(size < least_normal, subnormal, code)
    code = ops.select(code > code_of(float(new.max)), code_of(np.inf), code)
    code = ops.select(x.ne(x), code_of(np.nan), code)
    negative = ops.sign_bit(x)
    if not code_of(-0.0):  # Its bits are those of NaN.
        negative = negative & code.ne(0)
    return ops.select(negative, code | 1 << dtype.bits - 1, code).astype(U8)


NARROW = Narrow()
