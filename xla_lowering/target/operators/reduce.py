"""Operators that work along an axis: reductions, running totals and the sort."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.dtypes import BF16, BOOL, F16, F32, FLOATS, I8, I32, I64, U8, DType
from xla_lowering.target.descriptor import (
    COMMON,
    INTEGERS,
    NUMBERS,
    WIDE_UNSIGNED,
    Descriptor,
    Types,
)
from xla_lowering.target.kernel import Engine, Start
from xla_lowering.target.spec import Inner, declare
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.trace import Results, Trace

SORT_WORK = 200
_OVER_AXES = "In Ints bool Out"
_ORDERED = (BOOL, *NUMBERS)


def _through(name: str, wider: dict[DType, DType]) -> Inner:
    """One kernel, which takes some types as wider ones."""

    def inner(t: Trace, x: Descriptor, *rest: Any) -> Results:
        x = t.cast(x, wider.get(x.dtype, x.dtype))
        values, *positions = (each for each in rest if isinstance(each, Descriptor))
        return t.compute(name, [x], [values.like(x.dtype), *(each.like(I32) for each in positions)])

    return inner


def _running(name: str) -> Inner:
    def inner(t: Trace, x: Descriptor, axis: int, _: Any, positions: Descriptor) -> Results:
        x, on_cores = t.cast(x, U8) if x.dtype is BOOL else x, t.engine is Engine.VECTOR
        results = [x.like(), positions.like(I32) if on_cores else positions]
        if not (on_cores and axis):
            return t.compute(name, [x], results)
        return [t.transpose(each) for each in t.compute(name, [t.transpose(x)], results)]

    return inner


def _sort(t: Trace, x: Descriptor, stable: bool, axis: int, *rest: Any) -> Results:
    if x.shape[axis] == 1:
        return [x, t.fill(rest[-1])]
    x = t.cast(x, {BF16: F32, BOOL: U8}.get(x.dtype, x.dtype))
    results = [x.like(), x.like(I32)]
    if axis in (-1, x.rank - 1):
        return t.compute("Sort", [x], results)
    return [t.transpose(each) for each in t.compute("Sort", [t.transpose(x)], results)]


def _top_k(t: Trace, x: Descriptor, k: int, axis: int, *rest: Any) -> Results:
    *_, values, _ = rest
    results = [values, values.like(I32)]
    if axis not in (-1, x.rank - 1):
        return [t.transpose(each) for each in t.compute("TopKV2", [t.transpose(x)], results)]
    if k >= 8:
        return t.compute("TopKV2", [x], results)
    some = x.like(shape=(*x.shape[:-1], min(32, x.shape[-1])))
    some, origins = t.compute("TopKV2", [x], [some, some.like(I32)])
    values, places = t.compute("TopKV2", [some], results)
    return [values, *t.compute("GatherElements", [origins, places], [places.like()], flops=0)]


def _reduction(name: str, signature: str, types: Types, inner: str | Inner, **rest: Any) -> Op:
    return Op(name, signature, types, inner, start=Start.STAGED, **rest)


# fmt: off
declare(
    _reduction("aclnnReduceSum", "In Ints bool aclDataType Out", _ORDERED, "ReduceSum",
               ai_core=(*FLOATS, I32, I64)),
    _reduction("aclnnProdDim", "In int64_t bool aclDataType Out", _ORDERED,
               _through("ReduceProd", {BOOL: F32, F16: F32}), ai_core=(BOOL, *COMMON)),
    _reduction("aclnnAmax", _OVER_AXES, _ORDERED, _through("ReduceMax", {BOOL: F32}),
               ai_core=(BOOL, *COMMON)),
    _reduction("aclnnAmin", _OVER_AXES, _ORDERED, _through("ReduceMin", {BOOL: F32}),
               ai_core=(BOOL, *COMMON)),
    _reduction("aclnnAll", _OVER_AXES, (BOOL,), "ReduceAll"),
    _reduction("aclnnAny", _OVER_AXES, (BOOL,), "ReduceAny"),
    _reduction("aclnnMaxDim", "In int64_t bool Out Out", (BOOL, *FLOATS, I64),
               _through("ArgMaxWithValue", {BOOL: F32})),
    _reduction("aclnnMinDim", "In int64_t bool Out Out", (BOOL, *FLOATS, I64),
               _through("ArgMinWithValue", {BOOL: F32})),

    Op("aclnnCumsumV2", "In int64_t bool bool Out", NUMBERS, "Cumsum", ai_core=(*FLOATS, I32)),
    Op("aclnnCumprod", "In Scalar aclDataType Out", (*NUMBERS, *WIDE_UNSIGNED), ai_core=()),
    Op("aclnnCummax", "In int64_t Out Out", _ORDERED, _running("Cummax"), ai_core=()),
    Op("aclnnCummin", "In int64_t Out Out", _ORDERED, _running("Cummin"),
       ai_core=(BOOL, *FLOATS, I8, I32, U8)),

    Op("aclnnSort", "In bool int64_t bool Out Out", (BOOL, *FLOATS, *INTEGERS), _sort,
       ai_core=FLOATS, work=SORT_WORK, start=Start.TABLED),
    Op("aclnnTopk", "In int64_t int64_t bool bool Out Out", FLOATS, _top_k, work=SORT_WORK // 4,
       start=Start.TABLED),
)
# fmt: on
