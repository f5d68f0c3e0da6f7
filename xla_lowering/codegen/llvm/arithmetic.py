"""The elementwise ops, with XLA's results where StableHLO leaves them open."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from xla_lowering.codegen.llvm import maths
from xla_lowering.codegen.llvm.builder import Builder, Reg, call, select, type_name
from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import BF16, BOOL, F16, F32, F64, HALVES, I32, U16, U32, U64, DType


def constant(b: Builder, data: bytes, dtype: DType) -> Reg:
    bits = int.from_bytes(data, "little")
    if dtype is not F32:
        return b.constant(bits, dtype)
    number = memoryview(data).cast("f")[0]
    if number != number:  # A NaN's payload would not survive the way through Python.
        return b.constant(bits, U32).bitcast(dtype)
    return b.constant(number, dtype)


def _half(x: Reg) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def widen(x: Reg) -> Reg:
    """A 16-bit float as a float32, and anything else as it is."""
    if x.dtype is BF16:
        return (x.cast("zext", U32) << 16).bitcast(F32)
    if x.dtype is F16:
        half = x.builder.emit(f"bitcast {x} to {_half(x)}", F16, x)
        return x.builder.emit(
            f"fpext {_half(x)} {half.name} to {type_name(F32, x.lanes)}", F32, half
        )
    return x


def narrow(x: Reg, dtype: DType) -> Reg:
    """Undoes `widen`, rounding to the nearest and to even."""
    if dtype is BF16:
        bits = x.bitcast(U32)
        rounded = select(x.ne(x), bits | 0x400000, bits + (bits >> 16 & 1) + 0x7FFF)
        return (rounded >> 16).cast("trunc", BF16)
    if dtype is F16:
        half = x.builder.emit(f"fptrunc {x} to {_half(x)}", F16, x)
        return x.builder.emit(
            f"bitcast {_half(x)} {half.name} to {type_name(F16, x.lanes)}", F16, half
        )
    return x


def convert(x: Reg, dtype: DType) -> Reg:
    x = widen(x)
    if dtype is BOOL:
        return x.ne(0)
    if dtype in HALVES:
        return narrow(convert(x, F32), dtype)
    if x.dtype is dtype:
        return x
    if not x.dtype.is_float:
        if dtype.is_integer:
            return x.resize(dtype)
        x = x.resize(I32) if x.dtype.bits < 32 else x
        return x.cast("sitofp" if x.dtype.kind == "i" else "uitofp", dtype)
    wide = I32 if dtype.bits < 32 else dtype
    whole = x.cast("fptosi" if wide.kind == "i" else "fptoui", wide).resize(dtype)
    whole = select(x > dtype.lowest, whole, dtype.lowest)
    return select(x.ne(x), 0, select(x >= dtype.highest + 1, dtype.highest, whole))


def _divide(a: Reg, b: Reg) -> Reg:
    if a.dtype.is_float or b.constant not in (None, 0, -1):
        return a / b
    negates = b.eq(-1) if a.dtype.kind == "i" else b.eq(0)  # The lowest by -1 would trap.
    divisor = select(b.eq(0) | negates, 1, b)
    # This is exact, and there is no vector instruction for integers.
    ratio = convert(a, F64) / convert(divisor, F64)
    quotient = ratio.cast("fptoui", U32) if a.dtype is U32 else ratio.cast("fptosi", I32)
    return select(b.eq(0), -1, select(negates, -a, quotient.resize(a.dtype)))


def _remainder(a: Reg, b: Reg) -> Reg:
    return maths.by_libm("fmod", a, b) if a.dtype.is_float else a - _divide(a, b) * b


def _shift(how: Callable[[Reg, Reg], Reg], like: Callable[[int], DType]) -> Callable[..., Reg]:
    def shift(x: Reg, count: Reg) -> Reg:
        bits = x.dtype.bits
        y, n = x.bitcast(like(bits)), count.resize(dtypes.unsigned(bits))
        if n.constant is not None and n.constant < bits:
            return how(y, n.resize(y.dtype)).bitcast(x.dtype)
        if y.dtype.kind == "i":
            return how(y, call("llvm.umin", n, bits - 1).resize(y.dtype)).bitcast(x.dtype)
        return select(n < bits, how(y, n), 0).bitcast(x.dtype)

    return shift


def _extreme(which: str) -> Callable[[Reg, Reg], Reg]:
    def extreme(a: Reg, b: Reg) -> Reg:
        names = {"f": f"{which}imum", "i": f"s{which}"}
        return call("llvm." + names.get(a.dtype.kind, f"u{which}"), a, b)

    return extreme


def _abs(x: Reg) -> Reg:
    return abs(x) if x.dtype.is_float else call("llvm.smax", x, -x) if x.dtype.kind == "i" else x


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "remainder": _remainder,
    "negate": operator.neg,
    "abs": _abs,
    "maximum": _extreme("max"),
    "minimum": _extreme("min"),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": _shift(operator.lshift, dtypes.unsigned),
    "shift_right_logical": _shift(operator.rshift, dtypes.unsigned),
    "shift_right_arithmetic": _shift(operator.rshift, dtypes.signed),
    "eq": Reg.eq,
    "ne": Reg.ne,
    "lt": operator.lt,
    "le": operator.le,
    "is_finite": lambda x: abs(x) < float("inf"),
    "ceil": lambda x: call("llvm.ceil", x),
    "floor": lambda x: call("llvm.floor", x),
    "round_nearest_even": lambda x: call("llvm.rint", x),
    "sqrt": lambda x: call("llvm.sqrt", x),
    "rsqrt": lambda x: 1 / call("llvm.sqrt", x),
    "mulhi": lambda a, b: (a.resize(U64) * b.resize(U64) >> 32).resize(U32),
    **maths.FUNCTIONS,
}


def apply(op: str, dtype: DType, *operands: Reg) -> Reg:
    """`dtype` is the result's."""
    if op == "select":
        return select(*operands)
    # A boolean is a byte of 0 or 1 in memory, but one bit in a register.
    if op in ("convert", "cast") or (op == "bitcast" and BOOL in (dtype, operands[0].dtype)):
        return convert(operands[0], dtype)
    if op == "bitcast":
        return operands[0].bitcast(dtype)
    if dtype in HALVES and op in ("negate", "abs"):
        bits = operands[0].bitcast(U16)
        return (bits ^ 0x8000 if op == "negate" else bits & 0x7FFF).bitcast(dtype)
    return narrow(OPERATIONS[op](*map(widen, operands)), dtype)
