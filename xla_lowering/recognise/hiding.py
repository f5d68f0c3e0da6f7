"""From a program's biases and masks to those of the op `attention`.

A program hides a key by giving it a very low score. The op gives a hidden key no weight at all,
and takes no row that is wholly hidden. The two differ only in such a row, which JAX averages, or
makes NaN if the score is minus infinity, and which Keras clears. Here that row is shown whole, to a
query of zeros.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes

from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BF16, BOOL, F16, F32, DType
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Value
from xla_lowering.recognise import masks
from xla_lowering.recognise.scores import expect

# No score that can be told from its neighbours is as low as these.
_HIDES, _HIDES_IN_FLOAT16 = -9e8, -3e4


class Step(NamedTuple):
    """Scores plus `side * times`. Or `fill`, except where `side` is `keeps`."""

    op: str
    side: Value
    times: float = 1
    keeps: bool = True
    fill: float = 0


def _any(rows: Value) -> Value:
    return ops.reduce(views.unbroadcast(rows), "or", [4])[..., None]


@dataclasses.dataclass
class Rows:
    hidden: Value
    bias: Value
    attends: Value  # For each row, whether its scores count. If not, it is averaged,
    is_nan: bool = False  # or else NaN,
    is_zero: bool = False  # or else zero.
    is_lost: Value | None = None  # A row whose every bias is minus infinity.

    def queries(self, q: Value) -> Value:
        q = self.query_gradient(q)
        return q if self.is_lost is None else ops.select(self.is_lost, math.nan, q)

    def query_gradient(self, dq: Value) -> Value:
        order = views.memory_order(dq)
        attends = self.attends.broadcast_to(dq.shape).transpose(order)
        return views.untranspose(ops.select(attends, dq.transpose(order), 0), order)

    def result(self, y: Value) -> Value:
        return ops.select(self.attends, y, math.nan) if self.is_nan else self.cotangent(y)

    def cotangent(self, dy: Value) -> Value:
        return self.query_gradient(dy) if self.is_zero else dy

    def value_gradient(self, dv: Value) -> Value:
        if not self.is_nan:
            return dv
        rows = self.attends.broadcast_to((*self.hidden.shape[:-1], 1)).reshape(*dv.shape[:2], -1)
        return ops.select(ops.reduce(rows, "and", [2])[..., None, None], dv, math.nan)


@dataclasses.dataclass
class Hiding:
    steps: Sequence[Step]  # What `band` does not cover.
    band: Band
    shape: Shape
    dtype: DType  # That the attention is computed in.
    zeroes: bool = False  # The program clears the hidden weights, after the softmax.

    @staticmethod
    def of(steps: Sequence[Step], shape: Shape, dtype: DType) -> Hiding:
        limit = _HIDES_IN_FLOAT16 if dtype is F16 else _HIDES
        expect(all(step.fill <= limit for step in steps if step.op == "select"))
        steps = [x for x in steps if not (x.op == "add" and ops.is_zero(x.side))]
        band = _band_of(steps, limit)
        if band and band.leaves_no_row_empty(*shape[-2:]):
            return Hiding([], band, shape, dtype)
        biases = [step for step in steps if step.op == "add"]
        # A bias is given in the attention's own type, which must hold it exactly.
        is_exact = len(biases) < 2 and all(
            x.times == 1 and (views.narrowest(x.side).dtype is dtype or _is_a_mask(x, limit))
            for x in biases
        )
        hiding = Hiding(steps, Band(), shape, dtype)
        if hiding.has_bias and not (
            is_exact
            and (dtype is BF16 or all(x.side.dtype is dtype and x.op == "add" for x in steps))
        ):
            hiding.dtype = F32
        return hiding

    @property
    def has_bias(self) -> bool:
        return any(x.op == "add" for x in self.steps) or len({x.fill for x in self.steps}) > 1

    @property
    def inputs(self) -> list[Value]:
        return [step.side for step in self.steps]

    def rows(self, *sides: Value) -> Rows:
        steps = [step._replace(side=side) for step, side in zip(self.steps, sides)]
        none, zero = (ops.full(self.shape, 0, dtype) for dtype in (BOOL, self.dtype))
        if not steps:
            return Rows(none, zero, ops.constant(True, BOOL))
        if self.has_bias:
            return self._biased(steps)
        visible = functools.reduce(operator.and_, (x.side if x.keeps else ~x.side for x in steps))
        attends = _any(visible)
        is_nan = steps[0].fill == -math.inf and not self.zeroes
        return Rows(visible.ne(attends), zero, attends, is_nan, self.zeroes)

    def _biased(self, steps: Sequence[Step]) -> Rows:
        """The masks join the bias, as a score that low is absorbed by it."""
        bias = ops.full(self.shape, -0.0, F32)
        for step in steps:
            if step.op == "add":
                bias += step.side.astype(F32) * step.times
            else:
                bias = ops.select(step.side, *(bias, step.fill)[:: 1 if step.keeps else -1])
        highest = ops.reduce(views.unbroadcast(bias), "maximum", [4])[..., None]
        fills = [step.fill for step in steps if step.op == "select" and step.fill > -math.inf]
        attends = (
            ~(highest <= max(fills)) | highest.eq(-math.inf) if fills else ops.constant(True, BOOL)
        )
        is_lost, hidden = highest.eq(-math.inf), bias.eq(-math.inf)
        lowest = float(ml_dtypes.finfo(self.dtype.numpy).min)
        finite = ops.select(hidden, 0, ops.maximum(bias, lowest)).astype(self.dtype)
        return Rows(hidden & ~is_lost, finite, attends, is_lost=is_lost)


def _as_mask(step: Step, limit: float) -> Step | None:
    """A bias of zeros and very low scores is a mask, in a row that keeps a zero."""
    if step.op == "select":
        return step
    if not (choice := masks.as_choice(step.side)):
        return None
    low, high = sorted(values := [float(ops.scalar_of(x)) * step.times for x in choice[1:]])
    return (
        Step("select", choice.test, 1, values[0] == high, low)
        if low <= limit and high == 0
        else None
    )


def _is_a_mask(step: Step, limit: float) -> bool:
    return _as_mask(step, limit) is not None


def _band_of(steps: Sequence[Step], limit: float) -> Band | None:
    band = Band()
    for step in steps:
        if not (mask := _as_mask(step, limit)):
            return None
        for condition in masks.conditions(mask.side, mask.keeps):
            if not (other := masks.as_band(*condition)):
                return None
            band = Band(max(band.least, other.least), min(band.most, other.most))
    return band
