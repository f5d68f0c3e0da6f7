"""Elementwise ops: a table of operators, after the rules for where those differ from StableHLO."""

from __future__ import annotations

import math

import numpy as np

from xla_lowering.decompose.fma import emulate_fma
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import BF16, BOOL, F32, F64, FLOATS
from xla_lowering.ir.value import Value
from xla_lowering.select.library import as_signed, call_elementwise, dense, scalar
from xla_lowering.select.tables import selects
from xla_lowering.target.descriptor import INTEGERS, NUMBERS, REALS, WIDE_UNSIGNED

_ORDERED = (BOOL, *NUMBERS, *WIDE_UNSIGNED)

# For each op, the operators that compute it exactly, and on which types.
OPERATORS: dict[str, dict[str, tuple[dtypes.DType, ...]]] = {
    "abs": {"aclnnAbs": NUMBERS},
    "negate": {"aclnnNeg": (*REALS, dtypes.I8, dtypes.I32, dtypes.I64)},
    "ceil": {"aclnnCeil": REALS},
    "floor": {"aclnnFloor": REALS},
    "exponential": {"aclnnExp": REALS},
    "exponential_minus_one": {"aclnnExpm1": FLOATS},
    "log": {"aclnnLog": REALS},
    "log_plus_one": {"aclnnLog1p": REALS},
    "sqrt": {"aclnnSqrt": REALS},
    "rsqrt": {"aclnnRsqrt": REALS},
    "sine": {"aclnnSin": (dtypes.F16, F64)},
    "cosine": {"aclnnCos": (dtypes.F16, F64)},
    "tan": {"aclnnTan": (dtypes.F16, F64)},
    "tanh": {"aclnnTanh": FLOATS},
    "erf": {"aclnnErf": (dtypes.F16, F32, F64)},
    "is_finite": {"aclnnIsFinite": REALS},
    "add": {"aclnnAdd": NUMBERS},
    "subtract": {"aclnnSub": NUMBERS},
    "multiply": {"aclnnMul": NUMBERS},
    "divide": {"aclnnDiv": REALS},
    "power": {"aclnnPowTensorTensor": REALS},
    "atan2": {"aclnnAtan2": REALS},
    "maximum": {"aclnnMaximum": INTEGERS},
    "minimum": {"aclnnMinimum": INTEGERS},
    "not": {"aclnnBitwiseNot": INTEGERS, "aclnnLogicalNot": (BOOL,)},
    "and": {"aclnnBitwiseAndTensor": INTEGERS, "aclnnLogicalAnd": (BOOL,)},
    "or": {"aclnnBitwiseOrTensor": INTEGERS, "aclnnLogicalOr": (BOOL,)},
    "xor": {"aclnnBitwiseXorTensor": INTEGERS, "aclnnNeTensor": (BOOL,)},
    "eq": {"aclnnEqTensor": (BOOL, *NUMBERS)},
    "ne": {"aclnnNeTensor": (BOOL, *NUMBERS)},
    "lt": {"aclnnLtTensor": _ORDERED},
    "le": {"aclnnGeTensor": _ORDERED},
    "select": {"aclnnSWhere": _ORDERED},
}


def operator_for(node: Value) -> str | None:
    choices = OPERATORS.get(node.op, {})
    return next((name for name in choices if node.operands[-1].dtype in choices[name]), None)


# On these types, the operators of the next three rules would run on the slow AI CPU.
@selects("not")
def wide_not(out: Value, x: Value) -> Value | None:
    return x ^ -1 if x.dtype in (dtypes.I32, dtypes.I64) else None


@selects("lt", "le")
def unsigned_order(out: Value, a: Value, b: Value) -> Value | None:
    if a.dtype not in (dtypes.U32, dtypes.U64):
        return None
    return ops.apply(out.op, *(x ^ x.dtype.lowest for x in map(as_signed, (a, b))))


@selects("and", "or", "xor")
def bytes_in_pairs(out: Value, *operands: Value) -> Value | None:
    """On single bytes these too would run on the AI CPU."""
    is_whole = all(x.layout.is_dense or ops.scalar_of(x) is not None for x in operands)
    if out.dtype not in (dtypes.I8, dtypes.U8) or out.size % 2 or not is_whole:
        return None

    def paired(x: Value) -> Value:
        if (byte := ops.scalar_of(x)) is not None:
            return ops.constant(int(byte) % 256 * 0x101, dtypes.I16)
        return ops.reinterpret(x, dtypes.I16, (x.size // 2,))

    words = ops.apply(out.op, *map(paired, operands)).broadcast_to((out.size // 2,))
    return ops.reinterpret(words, *out.type)


@selects("select")
def select_bits(out: Value, condition: Value, *choices: Value) -> Value | None:
    if out.dtype not in (BOOL, dtypes.U32, dtypes.U64):
        return None
    signed = dtypes.signed(8 * out.dtype.itemsize)
    return ops.select(condition, *(x.bitcast(signed) for x in choices)).bitcast(out.dtype)


@selects(*OPERATORS)
def by_table(out: Value, *operands: Value) -> Value | None:
    if (operator := operator_for(out)) is None:
        return None
    if operator in ("aclnnLog", "aclnnTan"):  # They can time out when the last axes are short.
        operands = tuple(map(dense, operands))
    alpha = [scalar(1, out.dtype)] if out.op in ("add", "subtract") else []
    return call_elementwise(operator, out.dtype, *operands[:: -1 if out.op == "le" else 1], *alpha)


@selects("maximum", "minimum")
def float_extremum(out: Value, a: Value, b: Value) -> Value | None:
    # What the card's own do with NaN and signed zeros is unspecified.
    if out.dtype not in REALS:
        return None
    greatest = out.op == "maximum"
    for x, bound in ((a, b), (b, a)):
        if (known := ops.scalar_of(bound)) is not None and known == known:
            low, high = (x, bound) if greatest else (bound, x)
            wins_ties = np.signbit(known) != greatest
            return ops.select(low <= high if wins_ties else low < high, bound, x)
    # `tie` serves where neither is less: it is NaN, their value, or the zero of the right sign.
    if greatest and out.dtype is F64:
        tie = a + b * 2.0**-60
    elif greatest:
        tiny = ops.full(out.shape, 2.0**-14 if out.dtype is dtypes.F16 else 2.0**-60, out.dtype)
        tie = call_elementwise("aclnnAddcmul", out.dtype, a, b, tiny, scalar(1, out.dtype))
    else:
        tie = (as_signed(a) | as_signed(b)).bitcast(out.dtype)
    first, second = (b, a) if greatest else (a, b)
    return ops.select(a < b, first, ops.select(b < a, second, tie))


@selects("fma")
def fma(out: Value, a: Value, b: Value, c: Value) -> Value:
    return emulate_fma(a, b, c)  # The library has no such operator.


@selects("remainder")
def float_remainder(out: Value, a: Value, b: Value) -> Value | None:
    known = ops.scalar_of(b)
    if out.dtype in FLOATS and known is not None and math.frexp(known)[0] == 0.5 <= known / 2:
        size, b = abs(wide := a.astype(F32)), b.astype(F32)  # By a power of two, all is exact.
        return ops.copy_sign(size - ops.apply("floor", size / b) * b, wide).astype(out.dtype)
    if out.dtype in FLOATS:  # The AI Cores multiply a rounded quotient back, which loses bits.
        return (a.astype(F64) % b.astype(F64)).astype(out.dtype)
    if out.dtype is not F64:
        return None
    return call_elementwise("aclnnFmodTensor", F64, a, ops.select(b.eq(0), np.nan, b))


@selects("round_nearest_even")
def round_nearest_even(out: Value, x: Value) -> Value | None:
    if x.dtype not in REALS:
        return None
    rounded = call_elementwise("aclnnRound", x.dtype, x)
    return ops.select(rounded.eq(0), x * 0, rounded)  # The card's zero has lost its sign.


@selects("erf")
def bfloat16_erf(out: Value, x: Value) -> Value | None:
    return ops.apply("erf", x.astype(F32)).astype(BF16) if x.dtype is BF16 else None


@selects("exponential_minus_one")
def float64_expm1(out: Value, x: Value) -> Value | None:
    if x.dtype is not F64:
        return None
    # Kahan's trick: the rounding errors of u - 1 and log(u) cancel.
    u = ops.apply("exponential", x)
    near_zero = ops.select(u.eq(1), x, (u - 1) * x / ops.apply("log", u))
    return ops.select(abs(x) < 1, near_zero, u - 1)


@selects("tanh")
def float64_tanh(out: Value, x: Value) -> Value | None:
    if x.dtype is not F64:
        return None
    t = ops.apply("exponential_minus_one", 2 * ops.minimum(x, 20))
    return t / (t + 2)


@selects("cbrt")
def cbrt(out: Value, x: Value) -> Value | None:
    if x.dtype in dtypes.HALVES:
        return ops.apply("cbrt", x.astype(F32)).astype(x.dtype)
    if x.dtype not in REALS:
        return None
    # A third is not a float, so one step of Newton's method mends the power.
    root = ops.copy_sign(ops.apply("power", abs(x), 1 / 3), x)
    mended = root + (x / (root * root) - root) / 3
    return ops.select(mended.eq(mended), mended, root)
