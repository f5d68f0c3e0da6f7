"""Attention as published models spell it runs on the operator, gradient and all, at little cost."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import check, npu, random, run_on
from support.formulas import UNFUSED, with_first_gradient, with_gradients

from jax_npu import explain

pytestmark = UNFUSED
FLASH = ["aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"]
LOG2_E = math.log2(math.e)


def product(q, k):
    return jnp.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5


def causal(q, start=0, count=None):
    length = q.shape[2]
    return start + jnp.arange(count or length) <= jnp.arange(length)[:, None]


def scores(q, k, fill=-1e30):
    return jnp.where(causal(q), product(q, k).astype("float32"), fill)


def mix(weights, v):
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


def greatest(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def powers(s, freeze=lambda x: x):
    return jnp.exp(s - freeze(greatest(s)))


def plain(q, k, v, _):
    return mix(nn.softmax(scores(q, k)), v)


def by_hand(q, k, v, _, freeze=lambda x: x):
    e = powers(scores(q, k), freeze)
    return mix(e / total(e), v)


def divided_last(q, k, v, _, divide=jnp.divide):
    e = powers(scores(q, k))
    return divide(mix(e, v), total(e)).astype(v.dtype)


def by_logsumexp(q, k, v, _):
    s = scores(q, k)
    return mix(jnp.exp(s - nn.logsumexp(s, -1, keepdims=True)), v)


def in_base_two(q, k, v, _, shifts_first=False):
    s = scores(q, k)
    e = jnp.exp2((s - greatest(s)) * LOG2_E if shifts_first else s * LOG2_E - greatest(s * LOG2_E))
    return mix(e / total(e), v)


def masked_after(q, k, v, _):
    e = jnp.where(causal(q), powers(product(q, k).astype("float32")), 0)
    return mix(e / total(e), v)


def with_epsilon(q, k, v, _):
    e = powers(scores(q, k), lax.stop_gradient) * causal(q)
    return mix(e / (total(e) + 1e-3), v)


def merged_heads(q, k, v, _):
    """The keys have half as many heads, and the softmax sees no groups."""
    b, h, t, d = q.shape
    s = jnp.einsum("bkgtd,bksd->btkgs", q.reshape(b, h // 2, 2, t, d), k[:, ::2])
    weights = nn.softmax(jnp.where(causal(q)[:, None], s.reshape(b, t, h, t) / d, -2e38))
    return jnp.einsum("btkgs,bksd->bkgtd", weights.reshape(s.shape), v[:, ::2]).reshape(q.shape)


def sink_in_the_total(q, k, v, sink):
    s, sink = scores(q, k), sink[:, None, None]
    top = jnp.maximum(greatest(s), sink)
    e = jnp.exp(s - top)
    return mix(e / (total(e) + jnp.exp(sink - top)), v)


def sink_as_a_column(q, k, v, sink, shift=lambda x: x):
    s = scores(q, k)
    column = jnp.broadcast_to(sink[:, None, None], (*s.shape[:-1], 1))
    return mix(nn.softmax(shift(jnp.concatenate([s, column], -1)))[..., :-1], v)


def sink_as_a_gate(q, k, v, sink):
    s = scores(q, k)
    share = nn.sigmoid(nn.logsumexp(s, -1, keepdims=True) - sink[:, None, None])
    return mix(nn.softmax(s), v) * share.astype(v.dtype)


def two_products(q, k, v, _):
    """All the heads share the keys of the second."""
    half = q.shape[-1] // 2
    s = jnp.einsum("bhqd,bhkd->bhqk", q[..., :half], k[..., :half])
    s += jnp.einsum("bhqd,bkd->bhqk", q[..., half:], k[:, 0, :, half:])
    return mix(nn.softmax(jnp.where(causal(q), s.astype("float32") / 8, -1e30)), v)


def partials(q, k, v, count, fill=-1e30):
    """Yields the scores and the values of each block of keys."""
    size = k.shape[2] // count
    for i, (keys, values) in enumerate(zip(jnp.split(k, count, 2), jnp.split(v, count, 2))):
        yield jnp.where(causal(q, i * size, size), product(q, keys).astype("float32"), fill), values


def merged_partials(q, k, v, _, count=2):
    parts = [
        (greatest(s), total(powers(s)), mix(powers(s), x)) for s, x in partials(q, k, v, count)
    ]
    top = functools.reduce(jnp.maximum, [m for m, _, _ in parts])
    divisor = sum(jnp.exp(m - top) * z for m, z, _ in parts)
    return sum(jnp.exp(m - top) / divisor * n for m, _, n in parts).astype(v.dtype)


def one_shift(q, k, v, _):
    (a, first), (b, second) = partials(q, k, v, 2, -np.inf)
    top = jnp.maximum(greatest(a), greatest(b))
    a, b = jnp.exp(a - top), jnp.exp(b - top)
    divisor = total(a) + total(b)
    return mix(a / divisor, first) + mix(b / divisor, second)


def online(q, k, v, _):
    top, divisor, n = -1e30, 0, 0
    for s, values in partials(q, k, v, 3 if k.shape[2] % 3 == 0 else 4):
        top, before = jnp.maximum(top, greatest(s)), top
        e, decay = jnp.exp(s - top), jnp.exp(before - top)
        divisor, n = divisor * decay + total(e), n * decay + mix(e, values)
    return (n / divisor).astype(v.dtype)


def blocks_as_an_axis(q, k, v, _):
    b, h, t, d = q.shape
    s = jnp.einsum("bhqd,bhckd->bhqck", q, k.reshape(b, h, 2, -1, d)).astype("float32") / d
    s = jnp.where(causal(q).reshape(t, 2, -1), s, -1e30)
    n = jnp.einsum("bhqck,bhckd->bhqcd", powers(s).astype(v.dtype), v.reshape(b, h, 2, -1, d))
    shares = jnp.exp(greatest(s) - greatest(s).max(3, keepdims=True))
    return ((n * shares).sum(3) / (total(powers(s)) * shares).sum(3)).astype(v.dtype)


def merged_by_logsumexp(q, k, v, _):
    parts = [(nn.logsumexp(s, -1, keepdims=True), s, x) for s, x in partials(q, k, v, 2)]
    whole = jnp.logaddexp(parts[0][0], parts[1][0])
    return sum(mix(nn.softmax(s), x) * jnp.exp(own - whole) for own, s, x in parts).astype(v.dtype)


SPELLINGS = {
    "by hand": by_hand,
    "by hand, with stop_gradient": functools.partial(by_hand, freeze=lax.stop_gradient),
    "divided last": divided_last,
    "times a reciprocal": functools.partial(divided_last, divide=lambda n, z: z**-1 * n),
    "by logsumexp": by_logsumexp,
    "by log_softmax": lambda q, k, v, _: mix(jnp.exp(nn.log_softmax(scores(q, k))), v),
    "shifted twice": lambda q, k, v, _: mix(nn.softmax((s := scores(q, k)) - greatest(s)), v),
    "in base two": in_base_two,
    "in base two, shifted first": functools.partial(in_base_two, shifts_first=True),
    "where": lambda q, k, v, _: mix(nn.softmax(product(q, k), where=causal(q)), v),
    "masked after": masked_after,
    "with an epsilon": with_epsilon,
    "merged heads": merged_heads,
    "a sink in the total": sink_in_the_total,
    "a sink as a column": sink_as_a_column,
    "a sink as a column, shifted twice": functools.partial(
        sink_as_a_column, shift=lambda s: s - greatest(s)
    ),
    "a sink as a gate": sink_as_a_gate,
    "two products": two_products,
    "merged partials": merged_partials,
    "four merged partials": functools.partial(merged_partials, count=4),
    "partials with one shift": one_shift,
    "an online softmax": online,
    "blocks as an axis": blocks_as_an_axis,
}


def gradients_of_a_sum(fn):
    return jax.grad(lambda *args: fn(*args).astype("float32").sum(), (0, 1, 2))


def small(dtype="float32"):
    return [*(random((2, 4, 12, 8), dtype, seed) for seed in range(4)), random((4,), seed=4)]


def attentions(fn, *args):
    return [name for name in explain(fn, *args).kernels if "Attention" in name]


@pytest.mark.parametrize("name", SPELLINGS)
def test_results_and_gradients(name):
    both, (dy, *args) = with_gradients(SPELLINGS[name]), small()
    assert set(attentions(both, dy, *args)) == set(FLASH)
    check(both, dy, *args, tol=2e-5)
    of_squares = jax.grad(lambda *xs: jnp.square(SPELLINGS[name](*xs)).sum(), (0, 1, 2, 3))
    assert set(attentions(of_squares, *args)) == set(FLASH)
    check(of_squares, *args, tol=1e-4)


@pytest.mark.parametrize("fn", [*SPELLINGS.values(), merged_by_logsumexp], ids=[*SPELLINGS, "lse"])
def test_rows_that_are_wholly_masked(fn, monkeypatch):
    whole = causal
    rows = lambda q: (jnp.arange(q.shape[2]) % 5 > 0)[:, None]
    monkeypatch.setitem(globals(), "causal", lambda q, *span: whole(q, *span) & rows(q))
    both = lambda dy, q, *rest: (fn(-q, *rest), with_gradients(fn)(dy, q, *rest))
    args = small()
    assert attentions(both, *args)
    ours, theirs = (run_on(x, both, *args) for x in (npu(), jax.devices("cpu")[0]))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("fill", [-1e4, -1e9, -1e30, -2.38e38])
@pytest.mark.parametrize("mask", ["where", "added", "by key", "causal"])
def test_the_maximum_of_a_masked_row_is_the_programs_own_fill(mask, fill, dtype):
    def fn(q, k, v, kept):
        s = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type="float32")
        kept = {"by key": kept[:2, None, None], "causal": causal(q, 2)}.get(mask, kept)
        s = s + jnp.where(kept, 0, fill) if mask == "added" else jnp.where(kept, s, fill)
        return mix(nn.softmax(s), v), greatest(s)

    args = *(x / np.asarray(4, dtype) for x in small(dtype)[:3]), np.tri(12, k=-1, dtype=bool)
    assert attentions(fn, *args)
    ours, theirs = (run_on(x, fn, *args)[1] for x in (npu(), jax.devices("cpu")[0]))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("fill", [-1e4, np.finfo("float32").min, -np.inf])
@pytest.mark.parametrize("low", [np.finfo("float32").min, -np.inf])
@pytest.mark.parametrize("shape", [(2, 1, 1, 12), (12, 12)])
def test_cleared_weights_in_rows_that_a_bias_empties(shape, low, fill):
    """Such a row is zero if the mask hides it all, and NaN otherwise."""

    def fn(q, k, v, kept, shown):
        s = jnp.where(kept, product(q, k), fill) + jnp.where(shown, 0, low)
        return mix(jnp.where(kept, nn.softmax(s), 0), v)

    kept = np.tri(math.prod(shape[:-1]), 12, -1, bool).reshape(shape)
    args = *small()[:3], kept, np.tri(4, 12, -1, bool)[:, None]
    assert attentions(fn, *args)
    check(fn, *args, tol=2e-5)


@pytest.mark.parametrize("name", SPELLINGS)
def test_large_scores_in_bfloat16(name):
    dy, q, *rest = small("bfloat16")
    check(with_gradients(SPELLINGS[name]), dy, q * np.asarray(2, q.dtype), *rest, tol=0.15)


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda fn: lambda _, *xs: fn(*xs),
        with_gradients,
        lambda fn: lambda _, *xs: gradients_of_a_sum(fn)(*xs),
    ],
    ids=["alone", "both", "gradients"],
)
def test_no_array_of_queries_by_keys(name, wrap):
    args = [jax.ShapeDtypeStruct((1, 32, 4096, 128), "bfloat16")] * 4 + [np.zeros(32, "float32")]
    ours, control = (explain(wrap(fn), *args) for fn in (SPELLINGS[name], plain))
    assert not ours.notes and ours.temp_bytes < 32 * 4096**2 * 2
    assert ours.device_seconds <= 1.5 * control.device_seconds


def from_a_quantised_cache(q, k, v, of_keys, of_values):
    weights = nn.softmax(jnp.where(causal(q), product(q, k.astype(q.dtype)) * of_keys, -1e30))
    return mix(weights * of_values, v.astype(q.dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(2, 4, 1, 12), (12,), (2, 1, 12, 12), (12, 1)])
def test_a_scale_for_each_key_and_value(shape, dtype):
    q, k, v = random((2, 4, 12, 8), dtype), *(random((2, 4, 12, 8), "int8", i) for i in (1, 2))
    args = q, k, v, *((random(shape, seed=i) / 200).astype(dtype) for i in (3, 4))
    assert bool(attentions(from_a_quantised_cache, *args)) == (shape != (2, 1, 12, 12))
    tol = 1e-4 if dtype == "float32" else 4e-2
    check(from_a_quantised_cache, *args, tol=tol)
    check(with_first_gradient(from_a_quantised_cache), q, *args, tol=tol)


def test_one_query_reads_its_keys_where_they_are():
    """To join the keys of two products would copy the cache for each token."""

    def step(q, k, v, shared):
        s = product(q, k) + jnp.einsum("bhqd,bkd->bhqk", q, shared) * q.shape[-1] ** -0.5
        return mix(nn.softmax(s), v)

    shapes = (8, 32, 1, 64), *[(8, 32, 4096, 64)] * 2, (8, 4096, 64)
    plan = explain(step, *(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
    assert plan.temp_bytes < math.prod(shapes[1]) and "too few queries" in plan.notes[0]


@pytest.mark.parametrize("heads", [40, 71])
def test_one_head_of_keys_for_many_of_queries(heads):
    both = with_gradients(functools.partial(nn.dot_product_attention, is_causal=True))
    args = [random((2, 6, n, 8), seed=i) for i, n in enumerate([heads, heads, 1, 1])]
    assert attentions(both, *args) == FLASH
    check(both, *args, tol=1e-4)
