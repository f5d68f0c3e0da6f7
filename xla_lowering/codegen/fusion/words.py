"""Integers of 64 bits, as pairs of words. The vector unit has only those.

Random bits need this most. JAX counts an array's elements in uint64, and Philox multiplies in it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from xla_lowering.ir import layout as layouts
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import I32, I64, U32, U64
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import COMPARISONS, Rules, Value

narrows = Rules()

_WORD, _ANY = 1 << 32, (1 << 64) - 1
_FEW = 8  # So many integers are read from memory as pairs of words.
_DEEPEST = 64


class _Words(NamedTuple):
    low: Value
    high: Value
    most: int = _ANY  # A bound on the whole, taken as unsigned.

    @staticmethod
    def of(low: Value, high: Callable[[], Value], most: int) -> _Words:
        return _Words(low, high() if most >= _WORD else _zeros(low), min(most, _ANY))


class _Opaque(Exception):
    """The integer is made in some other way."""


def _zeros(like: Value) -> Value:
    return ops.full(like.shape, 0, U32)


def _times(op: str, a: Value, b: Value) -> Value:
    return _zeros(a) if ops.is_zero(a) or ops.is_zero(b) else ops.apply(op, a, b)


def _add(a: _Words, b: _Words) -> _Words:
    low = a.low + b.low
    return _Words.of(low, lambda: a.high + b.high + (low < a.low).astype(U32), a.most + b.most)


def _multiply(a: _Words, b: _Words) -> _Words:
    def high() -> Value:
        crossed = _times("multiply", a.low, b.high) + _times("multiply", a.high, b.low)
        return _times("mulhi", a.low, b.low) + crossed

    return _Words.of(_times("multiply", a.low, b.low), high, a.most * b.most)


def _shift_right(x: _Words, count: int) -> _Words:
    if count >= 32:
        low = x.high if ops.is_zero(x.high) else x.high >> count - 32
        return _Words(low, _zeros(low), x.most >> count)
    low = x.low >> count | x.high << 32 - count
    return _Words.of(low, lambda: x.high >> count, x.most >> count)


def _extended(x: Value) -> _Words:
    if not x.dtype.is_integer and x.dtype.kind != "b":
        raise _Opaque
    if x.op == "iota" or x.dtype.kind != "i":
        low = x.astype(U32)
        return _Words(low, _zeros(low), x.size - 1 if x.op == "iota" else x.dtype.highest)
    return _Words(x.astype(I32).astype(U32), (x.astype(I32) >> 31).astype(U32))


def _words_of(*values: Value) -> list[_Words]:
    """Raises `_Opaque` unless they take only a little arithmetic on words and positions."""

    @functools.cache
    def words(x: Value, depth: int = 0) -> _Words:
        if (number := ops.scalar_of(x)) is not None:
            whole = int(number) & _ANY
            high, low = (ops.full(x.shape, n, U32) for n in divmod(whole, _WORD))
            return _Words(low, high, whole)
        if x.op == "convert" and x.operands[0].dtype.bits < 64:
            return _extended(x.operands[0])
        if x.op == "iota" and x.size <= I32.highest:
            return _extended(ops.iota(x.shape, 0))
        if depth < _DEEPEST and all(y.dtype in (I64, U64) for y in x.operands):
            operands = (words(y, depth + 1) for y in x.operands)
            if x.op in ("convert", "bitcast"):
                return next(operands)
            if x.op == "view":
                low, high, most = next(operands)
                return _Words(views.strided(low, *x.layout), views.strided(high, *x.layout), most)
            if x.op in ("add", "multiply"):
                return (_add if x.op == "add" else _multiply)(*operands)
            if x.op == "shift_right_logical" and (count := ops.scalar_of(x.operands[1])):
                return _shift_right(next(operands), min(int(count) & _ANY, 64))
        if x.size > _FEW:
            raise _Opaque
        pairs = _as_pairs(x)
        return _Words(pairs[..., 0], pairs[..., 1])

    return list(map(words, values))


def _as_pairs(x: Value) -> Value:
    if x.op == "reinterpret" and x.operands[0].dtype is U32:
        return x.operands[0].reshape(*x.shape, 2)
    return ops.reinterpret(x, U32, (*x.shape, 2))


@narrows("convert")
def low_word(out: Value, x: Value) -> Value | None:
    # The scalar unit has int64, and the vector unit converts it.
    is_native = x.dtype is I64 and out.dtype is I32 and (x.size == 1 or not x.base.operands)
    if x.dtype not in (I64, U64) or not out.dtype.is_integer or out.dtype.bits == 64 or is_native:
        return None
    try:
        return _words_of(x)[0].low.astype(out.dtype)
    except _Opaque:
        return None


@narrows(*COMPARISONS - {"eq", "ne"})
def order(out: Value, a: Value, b: Value) -> Value | None:
    if a.dtype is not U64:
        return None
    try:
        x, y = _words_of(a, b)
    except _Opaque:
        return None
    return ops.select(x.high.eq(y.high), ops.apply(out.op, x.low, y.low), x.high < y.high)


def counting_of(x: Value, depth: int = 14) -> Layout | None:
    """Returns `x` as a view of the whole numbers, if it is a sum of multiples of positions."""
    if x.op == "iota":
        return x.layout
    if not depth or x.dtype not in (I32, U32):
        return None
    if (number := ops.scalar_of(x)) is not None:
        return Layout(x.shape, (0,) * x.rank, int(number))
    if x.op not in ("convert", "bitcast", "view", "add", "multiply"):
        return None
    first = counting_of(x.operands[0], depth - 1)
    if not first or x.op in ("convert", "bitcast"):
        return first
    if x.op == "view":
        return layouts.compose(x.layout, first)
    if not (second := counting_of(x.operands[1], depth - 1)):
        return None
    if x.op == "add":
        strides = tuple(map(sum, zip(first.strides, second.strides)))
        return Layout(x.shape, strides, first.offset + second.offset)
    if any(second.strides):
        first, second = second, first
    scaled = tuple(second.offset * stride for stride in first.strides)
    return None if any(second.strides) else Layout(x.shape, scaled, first.offset * second.offset)


@narrows("add")
def one_count(out: Value, a: Value, b: Value) -> Value | None:
    """A row-major position is one count, however many axes it was put together from."""
    counting = counting_of(out) if out.rank > 1 and out.size <= I32.highest else None
    if not counting or not counting.is_dense:
        return None
    return ops.iota([out.size], 0, out.dtype).reshape(*out.shape)
