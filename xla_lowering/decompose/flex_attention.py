"""`flex_attention` and its gradients in ordinary ops. Many scores go by blocks of queries."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control, ops, views
from xla_lowering.ir.attributes import Contraction
from xla_lowering.ir.dtypes import F32, I32, DType
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.spec.flex_attention import FORWARD, OF_KEYS, OF_QUERIES, Scoring
from xla_lowering.ir.value import Value, bundle, make

LOWEST = float(np.finfo(np.float32).min)
_MOST_SCORES = 1 << 23  # In a block,
_FEWEST_QUERIES = 128  # unless it then has too few queries to fill the cube.


def powers(of: Scoring, scores: Value, greatest: Value) -> Value:
    return ops.apply("exponential", (scores - greatest) * of.beta)


def divisor(of: Scoring, total: Value) -> Value:
    return ops.select(total.eq(0), 1, total) if of.clears_empty_rows else total


def _contract(
    a: Value, b: Value, heads: int, a_inner: Sequence[int], b_inner: Sequence[int], dtype: DType
) -> Value:
    batch = tuple(range(heads))
    axes = Contraction(batch, tuple(a_inner), batch, tuple(b_inner))
    shape = axes.result_shape(a.shape, b.shape)
    operands = [a.astype(b.dtype), b]
    return make("dot_general", operands, dtype, shape, axes=axes, precision="DEFAULT").astype(F32)


def _over_width(of: Scoring, by_query: Value, by_key: Value) -> Value:
    return _contract(
        by_query, by_key, by_key.rank - 2, [by_query.rank - 1], [by_key.rank - 1], of.products
    )


def _over_keys(weights: Value, by_key: Value) -> Value:
    return _contract(
        weights, by_key, by_key.rank - 2, [weights.rank - 1], [by_key.rank - 2], by_key.dtype
    )


def _over_queries(weights: Value, by_query: Value, heads: int) -> Value:
    rows = range(heads, weights.rank - 1)
    return _contract(weights, by_query, heads, rows, rows, F32)


def _in_blocks(
    block: Callable[..., Sequence[Value]],
    by_query: Sequence[Value],
    keys: int,
    outputs: Outputs,
    is_summed: bool = False,
) -> Value:
    """Joins the results that `block` gives for some queries at a time, or sums them."""
    *rows, length, _ = by_query[0].shape
    axis, size = len(rows), max(_MOST_SCORES // (math.prod(rows) * keys), _FEWEST_QUERIES)

    def corner(x: Value, start: Value) -> list[Value]:
        return [start if each == axis else ops.constant(0, I32) for each in range(x.rank)]

    def part(x: Value, start: Value, count: int) -> Value:
        own = views.unbroadcast(x)
        if own.shape[axis] > 1:
            own = ops.dynamic_slice(own, corner(x, start), ops.with_extent(own.shape, axis, count))
        return own.broadcast_to(ops.with_extent(x.shape, axis, count))

    def step(start: Value, count: int, totals: Sequence[Value]) -> list[Value]:
        pairs = zip(totals, block(*(part(x, start, count) for x in by_query)))
        if is_summed:
            return [total + x for total, x in pairs]
        return [ops.dynamic_update_slice(y, x.astype(y.dtype), corner(y, start)) for y, x in pairs]

    if length <= size:
        totals = block(*by_query)
    else:
        totals = [ops.full(shape, 0, F32 if is_summed else dtype) for dtype, shape in outputs]
        totals = control.for_loop(length // size, lambda i, *xs: step(i * size, size, xs), totals)
        if rest := length % size:
            totals = step(ops.constant(length - rest, I32), rest, totals)
    return bundle([x.astype(of.dtype) for x, of in zip(totals, outputs)])


@decomposes(FORWARD)
def forward(
    out: Value, q: Value, k: Value, v: Value, *sides: Value, outputs: Outputs, of: Scoring
) -> Value:
    def block(q: Value, *sides: Value) -> list[Value]:
        scores, keys = of.score(_over_width(of, q, k), *sides), [q.rank - 1]
        greatest = ops.maximum(ops.reduce(scores, "maximum", keys), LOWEST)
        weights = powers(of, scores, greatest[..., None])
        total = ops.reduce(weights, "add", keys)
        return [_over_keys(weights / divisor(of, total)[..., None], v), greatest, total]

    return _in_blocks(block, [q, *sides], k.shape[-2], outputs)


@decomposes(OF_QUERIES, OF_KEYS)
def backward(
    out: Value, q: Value, k: Value, v: Value, *by_query: Value, outputs: Outputs, of: Scoring
) -> Value:
    def block(
        q: Value, dy: Value, greatest: Value, total: Value, delta: Value, *sides: Value
    ) -> list[Value]:
        assert of.gradient
        products, heads = _over_width(of, q, k), k.rank - 2
        weights = powers(of, of.score(products, *sides), greatest[..., None])
        weights /= divisor(of, total)[..., None]
        dscores = weights * (_over_width(of, dy, v) - delta[..., None])
        dproducts = of.gradient(dscores, products, *sides)
        if out.op == OF_QUERIES:
            return [_over_keys(dproducts, k)]
        return [_over_queries(dproducts, q, heads), _over_queries(weights, dy, heads)]

    return _in_blocks(block, [q, *by_query], k.shape[-2], outputs, is_summed=out.op == OF_KEYS)
