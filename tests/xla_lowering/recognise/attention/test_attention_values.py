"""Attention gives JAX's answer where masks, fills, biases and labels are at their most awkward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn
from support import npu, random, run_on
from support.accuracy import assert_accurate
from support.formulas import UNFUSED

from jax_npu import explain

pytestmark = UNFUSED
T, LOWEST = 6, np.finfo("float32").min
CAUSAL, KEYS = np.tri(T, dtype=bool), np.arange(T)
Q, K, V = (random((2, T, 8), seed=seed) for seed in range(3))
STALE = np.where((KEYS >= 4)[:, None], np.nan, K)
BIAS = random((2, T, T), seed=3)


def attend(adjust, last="hqk,hkd->hqd"):
    return lambda q, k, v, *rest: jnp.einsum(last, nn.softmax(adjust(q @ k.mT, *rest)), v)


def with_gradients(fn):
    return jax.grad(lambda *xs: jnp.sin(fn(*xs)).sum(), (0, 1, 2))


def halves(*arrays):
    return [np.asarray(x, "float16") for x in arrays]


added, where = attend(lambda s, b: s + b), lambda fill: attend(lambda s, m: jnp.where(m, s, fill))
LEFT_PADDED = np.where(CAUSAL & (KEYS >= 2), 0, LOWEST).astype("float32")
PADDING = np.where(KEYS < 2, -1e9, 0).astype("float32")
then_padding = attend(lambda s, b: jnp.where(CAUSAL, s, -1e9) + b)
CASES = {
    "left padding": (added, Q, K, V, LEFT_PADDED),
    "left padding, differentiated": (with_gradients(added), Q, K, V, LEFT_PADDED),
    "rows that a bias hides": (with_gradients(then_padding), Q, K, V, PADDING),
    "stale keys beside a bias": (
        *(attend(lambda s, b, m: jnp.where(m, s + b, LOWEST)), Q, STALE, V, BIAS, KEYS < 4),
    ),
    "stale keys under two fills": (
        *(attend(lambda s, m: jnp.where(CAUSAL, jnp.where(m, s, -1e9), -1e30)), Q, STALE, V),
        KEYS < 4,
    ),
    "stale keys and padded queries": (where(LOWEST), Q, STALE, V, (KEYS < 4) & (KEYS < 3)[:, None]),
    "a scale beyond float16": (attend(lambda s, c: s * c), *halves(Q * 1e3, K / 3e4, V, 100)),
    "scores below the fill": (where(-3e4), *halves(Q * 0 + 70, K * 0 - 70, V), CAUSAL),
    "scores below a known fill": (
        *(attend(lambda s: jnp.where(CAUSAL, s, -1e9)), Q * 0 + 2e4, K * 0 - 2e4, V),
    ),
    "a fill that competes": (with_gradients(where(-2.0)), Q, K, V, BIAS > 0),
    "a large bias in float32": (
        attend(lambda s, b: s + b),
        *(x.astype("bfloat16") for x in (Q, K, V)),
        BIAS + 300,
    ),
}


def assert_keeps_the_rule(fn, *args):
    cpu = jax.devices("cpu")[0]
    with jax.enable_x64():
        exact = run_on(cpu, fn, *(x if x.dtype == bool else x.astype("float64") for x in args))
    assert_accurate(run_on(npu(), fn, *args), run_on(cpu, fn, *args), exact, terms=2)


def is_attention(fn, *args):
    return any("Attention" in name for name in explain(fn, *args).kernels)


@pytest.mark.parametrize("name", CASES)
def test_awkward_values_on_the_operator(name, request):
    if name == "left padding, differentiated" and jax.__version_info__ >= (0, 12):
        cause = "on some processors a float32 gradient is 9 roundings off, by the order of a sum"
        request.applymarker(pytest.mark.xfail(reason=cause, raises=AssertionError, strict=False))
    fn, *args = CASES[name]
    assert is_attention(fn, *args)
    assert_keeps_the_rule(fn, *args)


@pytest.mark.parametrize("name", list(CASES)[:6])
def test_float32_agrees_with_the_cpu_where_float64_does_not(name):
    """A bias of -1e9 absorbs a score in float32 alone, so there the rule would allow anything."""
    fn, *args = CASES[name]
    ours, theirs = (jax.tree.leaves(run_on(x, fn, *args)) for x in (npu(), jax.devices("cpu")[0]))
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("k", [K, STALE], ids=["fresh", "stale"])
def test_a_row_that_is_masked_to_nan_adds_nothing_to_the_keys_gradient(k):
    fn, args = with_gradients(where(-np.inf)), (Q, k, V, (KEYS < 4) & (KEYS < 3)[:, None])
    assert is_attention(fn, *args)
    ours, theirs = (run_on(x, fn, *args)[1] for x in (npu(), jax.devices("cpu")[0]))
    np.testing.assert_allclose(ours, theirs, atol=2e-5, equal_nan=False)


@pytest.mark.parametrize("last", ["hqk,hkd->qd", "hqk,hkd->hd", "hqk,hqd->hqkd", "hqk,hkd->hqkd"])
def test_another_last_product_is_attention_only_if_it_gives_each_query_a_mean(last):
    assert is_attention(attend(lambda s: s, last), Q, K, V) == last.endswith("qd")
    assert_keeps_the_rule(with_gradients(attend(lambda s: s, last)), Q, K, V)


def test_decoding_in_a_large_cache_fuses(fused):
    def step(q, k, v, at):
        return nn.dot_product_attention(q, k, v, mask=(jnp.arange(4096) <= at)[None, None, None])

    q, k = random((8, 1, 16, 8), "bfloat16"), random((8, 4096, 2, 8), "bfloat16")
    assert is_attention(step, q, k, k, np.int32(5))
    got, expected = (run_on(x, step, q, k, k, np.int32(5)) for x in (npu(), jax.devices("cpu")[0]))
    np.testing.assert_allclose(got.astype(float), expected.astype(float), atol=3e-2)
