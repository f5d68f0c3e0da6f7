"""Programs that are a formula in real numbers, but whose own grouping keeps floats finite."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import check, random
from support.formulas import UNFUSED, launches, with_gradients

pytestmark = UNFUSED
X, HOT = random((6, 10)), np.eye(6, 10, dtype="float32")
Q, K, V = (random((2, 8, 8), seed=i) for i in range(3))


def greatest(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def losses(x):
    return -total(nn.log_softmax(x) * nn.one_hot(jnp.arange(6), 10))


GUARDS = {
    "around the root": lambda x, v: x / jnp.where(v > 0, jnp.sqrt(v), 1),
    "around its reciprocal": lambda x, v: x * jnp.where(v == 0, 0, lax.rsqrt(v)),
    "around the result": lambda x, v: jnp.where(v <= 0, 7, x * lax.rsqrt(v + 1e-5)),
    "of a clamped variance": lambda x, v: x * jnp.where((v := jnp.maximum(0, v)) == 0, 0, v**-0.5),
}


@pytest.mark.parametrize("is_centred", [False, True])
@pytest.mark.parametrize("name", GUARDS)
def test_a_guard_against_no_variance(name, is_centred):
    def fn(x):
        x = x - x.mean(-1, keepdims=True) if is_centred else x
        return GUARDS[name](x, (x * x).mean(-1, keepdims=True))

    check(fn, X * (np.arange(6) % 2)[:, None].astype("float32"), tol=1e-5)


WEIGHTS = {
    "focal": lambda x: 1 - total(nn.softmax(x) * nn.one_hot(jnp.arange(6), 10)),
    "entropy": lambda x: total(nn.softmax(x) * nn.log_softmax(x)),
    "a root of two negatives": lambda x: jnp.sqrt(-abs(x[:, :1]) * -abs(x[:, 1:2])),
}


@pytest.mark.parametrize("offset", [0, 100, -120])
@pytest.mark.parametrize("name", WEIGHTS)
def test_a_loss_with_weights_made_of_its_logits(name, offset):
    loss = lambda x: (losses(x) * lax.stop_gradient(WEIGHTS[name](x))).sum()
    check(jax.value_and_grad(loss), X + np.float32(offset), tol=1e-4)


def test_a_division_by_zero_that_a_mask_hides():
    fn = lambda x, m: losses(x) - total(jnp.where(m, nn.log_softmax(x) / total(m), 0))
    check(fn, X, np.tri(6, 10, -1, bool), tol=1e-5)


def test_a_test_that_only_nan_fails():
    check(lambda x: jnp.where((p := nn.softmax(x)) >= 0, p, 0), np.where(HOT[:, :1], -np.inf, X))


def test_a_softmax_beside_powers_with_another_shift():
    def fn(x, floor):
        others = jnp.exp(2 * (x - jnp.maximum(greatest(x), floor)))
        return others, (e := jnp.exp(2 * (x - greatest(x)))) / total(e)

    check(fn, X, np.full((6, 1), 1e9, "float32"))


def normalised(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(total(centred**2) / 10 + 1e-5)


def at_labels(x):
    return jnp.take_along_axis(x, jnp.arange(6)[:, None], -1)


OF_ROWS = {
    "softmax": nn.softmax,
    "log_softmax": nn.log_softmax,
    "layer norm": lambda x: normalised(x) * X[0],
    "RMS norm": lambda x: x * lax.rsqrt(total(x * x) / 10 + 1e-5) * X[0],
    "silu": nn.silu,
    "gelu": nn.gelu,
    "SwiGLU": lambda x: nn.silu(x[:, :5]) * x[:, 5:],
    "a loss by a one-hot": losses,
    "a loss by labels": lambda x: -at_labels(nn.log_softmax(x)),
    "a loss by logsumexp": lambda x: nn.logsumexp(x, -1, keepdims=True) - at_labels(x),
    "attention": lambda x: nn.softmax(x @ X.T) @ X,
}


@pytest.mark.parametrize("name", OF_ROWS)
@pytest.mark.parametrize("fill", [-np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_masks_still_hide_the_rows_that_are_nan(name, fill, dtype):
    def fn(x, first, second):
        rows = jnp.where(second, jnp.where(first, x.astype("float32"), 0), fill)
        return jnp.where(second, OF_ROWS[name](rows), 0)

    def both(x, *masks):
        y, pull_back = jax.vjp(lambda x: fn(x, *masks), x)
        return y, y.sum(), pull_back(X[:, : y.shape[1]]), pull_back(jnp.ones_like(y))

    rows = np.arange(6)[:, None]
    check(both, X.astype(dtype), rows > 0, rows % 3 > 0, tol=1e-4 if dtype == "float32" else 4e-3)


def finite_shift(x):
    return lax.stop_gradient(jnp.where(jnp.isfinite(greatest(x)), greatest(x), 0))


def by_hand(x):
    shift = lax.stop_gradient(greatest(x))
    return shift + jnp.log(total(jnp.exp(x - shift)))


BY_LOGSUMEXP = {
    "log_softmax": lambda x: x - nn.logsumexp(x, -1, keepdims=True),
    "softmax": lambda x: jnp.exp(x - nn.logsumexp(x, -1)[:, None]),
    "log_softmax by hand": lambda x: x - by_hand(x),
    "softmax by hand": lambda x: jnp.exp(x - by_hand(x)),
    "with a temperature": lambda x: jnp.exp(x / 2 - nn.logsumexp(x / 2, -1, keepdims=True)),
    "a finite shift": lambda x: (e := jnp.exp(x - finite_shift(x))) / total(e),
}


@pytest.mark.parametrize("name", BY_LOGSUMEXP)
@pytest.mark.parametrize("odd", [np.inf, -np.inf, -1e30, 1e30, -1e9])
def test_a_logsumexp_keeps_its_way_with_infinite_and_huge_logits(name, odd):
    x = X.copy()
    x[0], x[1, 3], x[2, :2] = odd, odd, odd
    check(with_gradients(BY_LOGSUMEXP[name]), X, x)


def test_a_softmax_is_found_beside_its_logsumexp():
    def fn(x):
        return nn.softmax(x), x - nn.logsumexp(x, -1, keepdims=True)

    assert [x for x in launches(fn, X) if "Softmax" in x] == ["Softmax"]
    check(fn, X)


def test_quantised_weights_that_wrap():
    weights = lambda w: ((w.astype("int32") * 2**25).astype("float32") / 2**25).astype("bfloat16")
    x, codes = (random((5, 64)) / 512).astype("bfloat16"), random((64, 32), "int8")
    check(lambda x, w, scale: x @ (weights(w) * scale), x, codes, random((32,), "bfloat16"))


def test_a_stale_scale_of_a_masked_value():
    keep = np.arange(8) < 5
    weights = lambda q, k, scale: jnp.where(keep, nn.softmax(q @ k.mT, where=keep) * scale, 0)
    scale = np.where(keep, random((2, 1, 8)), np.nan)
    check(lambda q, k, v, scale: weights(q, k, scale) @ v, Q, K, V, scale, tol=1e-5)


def test_a_temperature_that_would_overflow_the_fill():
    def fn(q, k, v):
        s = jnp.where(np.tri(8, k=-1, dtype=bool), q @ k.mT, np.finfo("float32").min)
        return (e := jnp.exp((s - greatest(s)) * 4)) / total(e) @ v

    check(fn, Q, K, V, tol=1e-4)


def test_a_shift_by_a_part_of_the_maximum():
    def fn(q, k, v):
        top = lax.stop_gradient(greatest(s := q @ k.mT))
        return (e := jnp.exp(s - top / 8)) @ v / (total(e) + jnp.exp(0.3 - top))

    check(with_gradients(fn), V, 1.5 * Q, 2 * K, V, tol=1e-3)


def repeated(x):
    return jnp.broadcast_to(x[:, :1], x.shape)


@pytest.mark.parametrize(
    "fn",
    [
        lambda q, k, v: nn.softmax(q @ repeated(k).mT) @ v,
        lambda q, k, v: nn.softmax(q @ k.mT) @ repeated(v),
        lambda q, k, v: (p := nn.softmax(q @ k.mT)) @ (p.mT @ v),
    ],
)
def test_keys_or_values_that_are_no_array_of_their_own(fn):
    check(with_gradients(fn), V, Q, K, V, tol=1e-4)
