"""Operators that work element by element. Those of two inputs broadcast an extent of 1 free."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.dtypes import BOOL, F16, F32, F64, FLOATS, I8, I16, I32, I64, U8, U16
from xla_lowering.target.descriptor import (
    ALL,
    COMMON,
    INTEGERS,
    NUMBERS,
    REALS,
    WIDE_UNSIGNED,
    Descriptor,
)
from xla_lowering.target.kernel import Engine, Reason
from xla_lowering.target.spec import Inner, declare
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.trace import AI_CORE_CASTS, Results, Trace

UNARY, BINARY, SCALED = "In Out", "In In Out", "In In Scalar Out"
_ARITHMETIC = (BOOL, *NUMBERS)
_CORE_BITS = (I16, I32, I64, U16)
_ALL_INTEGERS = (*INTEGERS, *WIDE_UNSIGNED)
_COMMON, _SIGNED = (BOOL, *COMMON), (*FLOATS, I8, I32, I64)


def _function(name: str, computes: str, work: int = 1, kernel: str | None = None) -> Op:
    return Op(name, UNARY, REALS, kernel, ai_core=FLOATS, work=work, computes=computes)


def _scaled(name: str) -> Inner:
    def inner(t: Trace, a: Descriptor, b: Descriptor, alpha: float, out: Descriptor) -> Results:
        if alpha == 1:
            return t.compute(name, [a, b], [out])
        if a.dtype in (F16, F32, I32):
            return t.compute("Axpy", [a, b], [out])
        return t.compute(name, [a, *t.compute("Mul", [b], [b.like()])], [out])

    return inner


def _addcmul(t: Trace, x: Descriptor, a: Descriptor, b: Descriptor, *rest: Any) -> Results:
    factor, out = rest
    fits = b.rank <= x.rank and all(n in (1, m) for n, m in zip(b.shape[::-1], x.shape[::-1]))
    is_axpy = factor == 1 and fits and t.engine is Engine.VECTOR
    return t.compute("AxpyV2" if is_axpy else "Addcmul", [x, a, b], [out])


def _less(t: Trace, a: Descriptor, b: Descriptor, out: Descriptor) -> Results:
    return t.compute("Less", [t.cast(x, U8) if x.dtype is BOOL else x for x in (a, b)], [out])


def _expanding(name: str) -> Inner:
    """Its kernel does not broadcast."""

    def inner(t: Trace, a: Descriptor, b: Descriptor, out: Descriptor) -> Results:
        return t.compute(name, [t.broadcast(each, out.shape) for each in (a, b)], [out])

    return inner


def _cast(t: Trace, x: Descriptor, _: int, out: Descriptor) -> Results:
    return [t.cast(x, out.dtype, Reason.WORK)]


# fmt: off
declare(
    Op("aclnnAbs", UNARY, NUMBERS, ai_core=(*FLOATS, I32, I64), computes="numpy.abs"),
    Op("aclnnNeg", UNARY, (*_SIGNED, F64), ai_core=_SIGNED, computes="lax.neg"),
    _function("aclnnCeil", "lax.ceil"),
    _function("aclnnFloor", "lax.floor"),
    _function("aclnnExp", "lax.exp", 4),
    _function("aclnnLog", "lax.log", 4),
    _function("aclnnLog1p", "lax.log1p", 20),
    _function("aclnnSqrt", "lax.sqrt", 4),
    _function("aclnnRsqrt", "lax.rsqrt", 8),
    _function("aclnnSin", "lax.sin", 90),
    _function("aclnnCos", "lax.cos", 90),
    _function("aclnnTan", "lax.tan", 90),
    _function("aclnnIsFinite", "lax.is_finite"),
    Op("aclnnRound", UNARY, (*REALS, I32, I64), ai_core=(*FLOATS, I32)),
    Op("aclnnExpm1", UNARY, FLOATS, work=20, computes="lax.expm1"),
    Op("aclnnTanh", UNARY, FLOATS, work=20, computes="lax.tanh"),
    Op("aclnnSigmoid", UNARY, FLOATS, work=10, computes="lax.logistic"),
    Op("aclnnErf", UNARY, (F16, F32, F64), ai_core=FLOATS, work=25, computes="lax.erf"),
    Op("aclnnNanToNum", "In float float float Out", FLOATS, work=6, computes="numpy.nan_to_num"),
    Op("aclnnClamp", "In Scalar Scalar Out", (I32, I64), "ClipByValueV2"),
    Op("aclnnBitwiseNot", UNARY, INTEGERS, "Invert", ai_core=(I16,), computes="lax.bitwise_not"),
    Op("aclnnLogicalNot", UNARY, (BOOL,), computes="lax.bitwise_not"),

    Op("aclnnAdd", SCALED, _ARITHMETIC, _scaled("Add"), ai_core=_COMMON, computes="lax.add"),
    Op("aclnnSub", SCALED, _ARITHMETIC, _scaled("Sub"), ai_core=_COMMON, computes="lax.sub"),
    Op("aclnnMul", BINARY, _ARITHMETIC, ai_core=_COMMON, computes="lax.mul"),
    Op("aclnnDiv", BINARY, REALS, "RealDiv", ai_core=FLOATS, work=4, computes="lax.div"),
    Op("aclnnAddcmul", "In In In Scalar Out", (*COMMON, F64), _addcmul, ai_core=(*FLOATS, I32)),
    Op("aclnnAddcdiv", "In In In Scalar Out", (*REALS, I64), ai_core=FLOATS, work=6),
    Op("aclnnFloorDivide", BINARY, _ARITHMETIC, "FloorDiv", ai_core=COMMON, work=20),
    Op("aclnnFmodTensor", BINARY, (*COMMON, F64), "Mod", ai_core=(*FLOATS, I8, I32, U8), work=20,
       computes="lax.rem"),
    Op("aclnnRemainderTensorTensor", BINARY, (*REALS, I32, I64), _expanding("FloorMod"), work=20),
    Op("aclnnPowTensorTensor", BINARY, REALS, "Pow", ai_core=FLOATS, work=60, computes="lax.pow"),
    Op("aclnnAtan2", BINARY, REALS, ai_core=FLOATS, work=90, computes="lax.atan2"),
    Op("aclnnMaximum", BINARY, NUMBERS, ai_core=_SIGNED, computes="lax.max"),
    Op("aclnnMinimum", BINARY, NUMBERS, ai_core=_SIGNED, computes="lax.min"),

    Op("aclnnBitwiseAndTensor", BINARY, (*INTEGERS, U16), "BitwiseAnd", ai_core=_CORE_BITS,
       computes="lax.bitwise_and"),
    Op("aclnnBitwiseOrTensor", BINARY, _ALL_INTEGERS, "BitwiseOr", ai_core=_CORE_BITS,
       computes="lax.bitwise_or"),
    Op("aclnnBitwiseXorTensor", BINARY, INTEGERS, "BitwiseXor", ai_core=_CORE_BITS,
       computes="lax.bitwise_xor"),
    Op("aclnnLogicalAnd", BINARY, (BOOL,), computes="lax.bitwise_and"),
    Op("aclnnLogicalOr", BINARY, (BOOL,), computes="lax.bitwise_or"),
    Op("aclnnLeftShift", BINARY, _ALL_INTEGERS, _expanding("LeftShift"), ai_core=(), since="9.0",
       computes="lax.shift_left"),
    Op("aclnnRightShift", BINARY, _ALL_INTEGERS, ai_core=(),
       computes="lax.shift_right_arithmetic"),

    Op("aclnnEqTensor", BINARY, _ARITHMETIC, "Equal", ai_core=_COMMON, computes="lax.eq"),
    Op("aclnnNeTensor", BINARY, _ARITHMETIC, "NotEqual", ai_core=_COMMON, computes="lax.ne"),
    Op("aclnnLtTensor", BINARY, ALL, _less, ai_core=_COMMON, computes="lax.lt"),
    Op("aclnnGeTensor", BINARY, ALL, "GreaterEqual", ai_core=COMMON, computes="lax.le"),
    Op("aclnnSWhere", "In In In Out", ALL, "SelectV2", ai_core=COMMON, data=1),
    Op("aclnnCast", "In aclDataType Out", ALL, _cast, ai_core=tuple(AI_CORE_CASTS)),
)
# fmt: on
