"""Finds the band outside which no key has any weight, from the ranges that the scores can have."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value

_LARGEST_PRODUCT = 1e27  # It is taken to be within this, as for the operator.
_UNDERFLOW = 128  # In float32, the exponential of minus this is zero.


class Range(NamedTuple):
    low: float
    high: float


_ANY, _EITHER = Range(-math.inf, math.inf), Range(0, 1)
_BOUNDED = {"logistic": _EITHER} | dict.fromkeys(("tanh", "erf", "sine", "cosine"), Range(-1, 1))


def _sum(a: Range, b: Range) -> Range:
    """A mask of -inf wins even over inf, since a NaN that is masked need not spread."""
    low, high = (-math.inf if -math.inf in pair else sum(pair) for pair in zip(a, b))
    return Range(low, high)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return _ANY if any(map(math.isnan, corners)) else Range(min(corners), max(corners))


def _of_floats(op: str, ranges: Sequence[Range]) -> Range:
    a, b = ranges[0], ranges[-1]
    match op:
        case "convert":
            return a
        case "add":
            return _sum(a, b)
        case "subtract":
            return _sum(a, Range(-b.high, -b.low))
        case "negate":
            return Range(-a.high, -a.low)
        case "multiply":
            return _product(a, b)
        case "divide" if b.low > 0 or b.high < 0:
            return _product(a, Range(1 / b.high, 1 / b.low))
        case "maximum":
            return Range(*map(max, a, b))
        case "minimum":
            return Range(*map(min, a, b))
    return _BOUNDED.get(op, _ANY)


def _of_a_test(op: str, ranges: Sequence[Range]) -> Range:
    """Only single numbers are compared, since a wider range may hide a NaN."""
    a, b = ranges[0], ranges[-1]
    match op:
        case "and":
            return Range(*map(min, a, b))
        case "or":
            return Range(*map(max, a, b))
        case "not":
            return Range(1 - a.high, 1 - a.low)
        case "lt" | "le" | "eq" | "ne" if a.low == a.high and b.low == b.high:
            x, y = a.low, b.low
            holds = {"lt": x < y, "le": x <= y, "eq": x == y, "ne": x != y}[op]
            return Range(holds, holds)
    return _EITHER


def _range_of(node: Value, ranges: Sequence[Range]) -> Range:
    if node.op == "constant":
        number = float(ops.scalar_of(node))
        return _ANY if math.isnan(number) else Range(number, number)
    if node.op == "parameter":
        return _EITHER if node.dtype is BOOL else _ANY
    if node.op == "select":
        test, on_true, on_false = ranges
        taken = [on_true] * bool(test.high) + [on_false] * (not test.low)
        return Range(min(x.low for x in taken), max(x.high for x in taken))
    if node.dtype is BOOL:
        return _of_a_test(node.op, ranges)
    if node.op == "convert" and node.operands[0].dtype is BOOL:
        return ranges[0]
    if not node.dtype.is_float:  # Integers wrap around.
        return _ANY
    with np.errstate(over="ignore"):
        return Range(*(float(node.dtype.numpy.type(x)) for x in _of_floats(node.op, ranges)))


def _scores(score: Value, product: Value, tests: Mapping[Value, bool]) -> Range:
    """Returns the range of the score, where the tests have these values."""
    ranges = {test: Range(holds, holds) for test, holds in tests.items()}
    ranges[product] = Range(-_LARGEST_PRODUCT, _LARGEST_PRODUCT)
    for node in ancestors([score], stop=ranges):
        ranges[node] = _range_of(node, [ranges[x] for x in node.operands])
    return ranges[score]


class Skipping(NamedTuple):
    band: Band
    tests: list[Value]  # Those that make the band.
    may_empty_a_row: bool  # All of its scores may be -inf.


def skipping(
    score: Value,
    product: Value,
    tests: Sequence[tuple[Value, bool, Band]],
    beta: float,
    lengths: tuple[int, int],
) -> Skipping:
    """A fill of -inf has no weight. Nor has a finite one, if each row has a far greater score.

    `tests` are those of positions, and `lengths` those of the queries and the keys.
    """
    failing = [_scores(score, product, {test: not holds}).high for test, holds, _ in tests]
    highest = _scores(score, product, {}).high
    masks = [(*each, fill) for each, fill in zip(tests, failing) if fill < highest]
    lowest = _scores(score, product, {test: holds for test, holds, _, _ in masks}).low
    if not _common([band for _, _, band, _ in masks]).leaves_no_row_empty(*lengths):
        lowest = -math.inf
    is_far_below = lambda fill: fill == -math.inf or (lowest - fill) * beta > _UNDERFLOW
    hiding = [(test, band) for test, _, band, fill in masks if is_far_below(fill)]
    return Skipping(_common([x for _, x in hiding]), [x for x, _ in hiding], lowest == -math.inf)


def without_its_fill(score: Value, product: Value, beta: float) -> Value | None:
    """Returns the score with -inf for the fill of its last masks, if that is far below all others.

    The weights are then the same, except in a row that is wholly masked.
    """
    masks, fills = [], set()
    while score.op == "select":
        test, on_true, on_false = score.operands
        keeps = on_false.op == "constant"
        if (fill := ops.scalar_of(on_false if keeps else on_true)) is None:
            break
        fills.add(float(fill))
        masks.append(test if keeps else ~test)
        score = on_true if keeps else on_false
    if len(fills) != 1 or not math.isfinite(fill := fills.pop()):
        return None
    is_far_below = (_scores(score, product, {}).low - fill) * beta > _UNDERFLOW
    return (
        ops.select(functools.reduce(operator.and_, masks), score, -math.inf)
        if is_far_below
        else None
    )


def _common(bands: Sequence[Band]) -> Band:
    least, most = zip(Band(), *bands)
    return Band(max(least), min(most))
