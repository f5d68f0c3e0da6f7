"""Attention and its gradient, with all the scores in memory."""

from __future__ import annotations

import math

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle, make


def _rows(x: Value) -> Value:
    """All the queries of a group are those of one head."""
    return x.reshape(*x.shape[:2], -1, x.shape[-1])


def _swapped(x: Value) -> Value:
    return x.transpose([0, 1, 3, 2])


def _weights(q: Value, k: Value, hidden: Value, bias: Value, scale: float, band: Band) -> Value:
    scores = ops.matmul(_rows(q), _swapped(k), F32).reshape(*hidden.shape) * scale
    scores = scores if ops.is_zero(bias) else scores + bias.astype(F32)
    ahead = ops.iota(hidden.shape[-2:], 1) - ops.iota(hidden.shape[-2:], 0)
    hidden = hidden | (ahead < band.least) if band.least > -math.inf else hidden
    hidden = hidden | (ahead > band.most) if band.most < math.inf else hidden
    scores = _rows(ops.select(hidden, -math.inf, scores))
    return make("softmax", [scores], *scores.type, axes=(3,))


@decomposes("attention")
def attention(
    out: Value,
    q: Value,
    k: Value,
    v: Value,
    hidden: Value,
    bias: Value,
    *,
    scale: float,
    band: Band,
) -> Value:
    weights = _weights(q, k, hidden, bias, scale, band)
    return ops.matmul(weights.astype(v.dtype), v).reshape(*out.shape)


@decomposes("attention_gradient")
def attention_gradient(
    out: Value, *operands: Value, outputs: Outputs, scale: float, band: Band
) -> Value:
    q, k, v, hidden, bias, dy = operands
    weights, by_weight = (
        _weights(q, k, hidden, bias, scale, band),
        ops.matmul(_rows(dy), _swapped(v), F32),
    )
    by_score = make("softmax_gradient", [by_weight, weights], *weights.type, axes=(3,)) * scale
    by_score, weights = by_score.astype(q.dtype), weights.astype(q.dtype)
    dq, dk = ops.matmul(by_score, k).reshape(*q.shape), ops.matmul(_swapped(by_score), _rows(q))
    return bundle([dq, dk, ops.matmul(_swapped(weights), _rows(dy))])
