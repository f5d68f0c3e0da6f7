"""Reads masks of the shape [..., queries, keys], in whatever type and spelling they come."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.graph import remake
from xla_lowering.ir.value import ELEMENTWISE, Value

_DEEPEST = 12


class Choice(NamedTuple):
    """An array of two known values."""

    test: Value
    on_true: Value
    on_false: Value


def _scalar(x: Value) -> Value | None:
    return x.base if ops.scalar_of(x) is not None else None


def as_choice(x: Value, depth: int = _DEEPEST) -> Choice | None:
    base = x.base
    if base.op == "constant" and x.dtype is not BOOL and base.shape:
        array = ops.array_of(base)
        first, other = array.flat[0], array.flat[np.argmax(array != array.flat[0])]
        if not ((array == first) | (array == other)).all():
            return None
        test = views.strided(ops.constant(array == first, BOOL), *x.layout)
        return Choice(test, ops.constant(first, x.dtype), ops.constant(other, x.dtype))
    operands = views.operands_of(x) if base.op in ELEMENTWISE and depth else []
    varying = [each for each in operands if _scalar(each) is None]
    if len(varying) == 1 and (inner := as_choice(varying[0], depth - 1)):
        scalars = [_scalar(each) for each in operands]
        sides = [
            remake(_like_a_scalar(base), [side if s is None else s for s in scalars])
            for side in inner[1:]
        ]
        if all(side.op == "constant" for side in sides):
            return Choice(inner.test, *sides)
    itself = Choice(x, ops.constant(True, BOOL), ops.constant(False, BOOL))
    return itself if x.dtype is BOOL else None


def _like_a_scalar(node: Value) -> Value:
    return Value(node.op, (), node.dtype, (), {})


def conditions(mask: Value, holds: bool = True, depth: int = _DEEPEST) -> list[tuple[Value, bool]]:
    """Tests, each with the value that it must have, if `mask` is to be `holds`."""
    choice = as_choice(mask)
    assert choice is not None
    test, on_true, on_false = choice.test, *map(ops.scalar_of, choice[1:])
    if on_true == on_false or (test.base.op == "constant" and not test.base.shape):
        return [] if ops.scalar_of(mask) == holds else [(mask, holds)]
    holds = bool(on_true) == holds
    if depth and test.base.op == ("and" if holds else "or"):
        return [x for side in views.operands_of(test) for x in conditions(side, holds, depth - 1)]
    return [(test, holds)]


def _plane(x: Value, depth: int = _DEEPEST) -> np.ndarray | None:
    """(a, b, c), if `x` is a * query + b * key + c."""
    base, (*others, by_query, by_key) = x.base, x.layout.strides
    if x.dtype.bits < 32 or not depth:
        return None
    if (number := ops.scalar_of(x)) is not None:
        return np.array([0, 0, int(number)]) if abs(number) < 1 << 22 and number % 1 == 0 else None
    if base.op == "iota" or (base.op == "constant" and base.rank == 1):
        counts = base.op == "iota" or (ops.array_of(base) == np.arange(base.size)).all()
        fits = counts and not any(others) and base.size < 1 << 22
        return np.array([by_query, by_key, x.layout.offset]) if fits else None
    if base.op not in ("convert", "add", "subtract") or x.dtype.kind == "u":
        return None
    planes = [p for each in views.operands_of(x) if (p := _plane(each, depth - 1)) is not None]
    if len(planes) < len(base.operands):
        return None
    return planes[0] - planes[1] if base.op == "subtract" else np.sum(planes, 0)


def as_band(test: Value, holds: bool) -> Band | None:
    """Where `test` is `holds`, if that depends only on how far the key is ahead of the query."""
    *others, queries, keys = test.layout.strides
    if test.base.op == "concatenate":
        return _joined_band(test, holds)
    if test.base.op == "constant" and not any(others):
        strides, data = (queries, keys), ops.array_of(test.base)
        seen = np.ndarray(test.shape[-2:], bool, data, test.layout.offset, strides) == holds
        # By distance, from that of the first key behind the last query.
        edge = np.concatenate([seen[:0:-1, 0], seen[0]])
        (places,) = np.nonzero(edge)
        is_one_run = places.size and edge[places[0] : places[-1]].all()
        if not is_one_run or (seen[1:, 1:] != seen[:-1, :-1]).any():
            return None
        return Band(*(int(place) + 1 - len(seen) for place in places[[0, -1]]))
    if test.base.op not in ("lt", "le"):
        return None
    low, high = map(_plane, views.operands_of(test))
    if low is None or high is None:
        return None
    # a * query + b * key + c >= 0.
    a, b, c = map(int, high - low - [0, 0, test.base.op == "lt"])
    a, b, c = (a, b, c) if holds else (-a, -b, -c - 1)
    return {(-1, 1): Band(-c, math.inf), (1, -1): Band(-math.inf, c)}.get((a, b))


def band_of(mask: Value, holds: bool) -> Band | None:
    """Returns the band where `mask` is `holds`, if it is one."""
    found = [as_band(*each) for each in conditions(mask, holds)]
    bands = [Band(), *filter(None, found)]
    is_one = None not in found
    return Band(max(x.least for x in bands), min(x.most for x in bands)) if is_one else None


def _joined_band(test: Value, holds: bool) -> Band | None:
    """The masks of several arrays of keys are one band, if each is its part of that."""
    (queries, keys), joined = test.shape[-2:], test.base
    ends = itertools.accumulate((x.shape[joined.attrs["axis"]] for x in joined.operands), initial=0)
    parts = []
    for start, end in itertools.pairwise(ends):
        part = test[..., start:end]
        if end > keys or part.base is joined or not (band := band_of(part, holds)):
            return None
        parts.append((band.least + start, band.most + start, start + 1 - queries, end - 1))
    # A part's own bounds say nothing where they lie beyond its corners.
    least = min((x for x, _, first, _ in parts if x > first), default=-math.inf)
    most = max((x for _, x, _, last in parts if x < last), default=math.inf)
    is_one = all(max(a, c) == max(least, c) and min(b, d) == min(most, d) for a, b, c, d in parts)
    return Band(least, most) if is_one and end == keys else None
