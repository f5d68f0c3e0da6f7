"""Where attention with any scores must get no kernel, or must skip no tile."""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import flex_attention as flex
from support.flex_attention import Case, ahead, cap, capped, however_slow

from jax_npu import explain

pytestmark = [
    pytest.mark.parametrize("fusion", ["on"], indirect=True),
    pytest.mark.usefixtures("fusion"),
]
SMALL = {"lengths": (32, 32), "widths": (16, 16)}
BIAS = np.linspace(-1, 1, 32 * 32, dtype="f").reshape(32, 32)


def with_cotangent(change):
    """Returns the identity, with a gradient of its own."""
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (change(g),))
    return identity


def by_minus_the_scores(s):
    powers = jnp.exp(s.max(-1, keepdims=True) - s)
    return powers / powers.sum(-1, keepdims=True)


DECLINED = {
    "dropout": Case(weights=lambda s: jnp.where(BIAS > 0.3, 0, jax.nn.softmax(s)), **SMALL),
    "squared weights": Case(weights=lambda s: jax.nn.softmax(s) ** 2, **SMALL),
    "weights that fall with the score": Case(
        lambda s: cap(s, 1), weights=by_minus_the_scores, **SMALL
    ),
    "a statistic of a row": Case(lambda s: cap(s - s.mean(-1, keepdims=True)), **SMALL),
    "the transposed scores": Case(lambda s: cap(s + s.mT), **SMALL),
    "a neighbour's score": Case(lambda s: cap(s * jnp.roll(s, 1, -1)), **SMALL),
    "a power": Case(lambda s: cap(abs(s) ** 1.5), **SMALL),
    "a clipped cotangent": Case(
        lambda s: capped(with_cotangent(lambda g: g.clip(-0.1, 0.1))(s)), **SMALL
    ),
    "a shifted cotangent": Case(lambda s: capped(with_cotangent(lambda g: g + 0.1)(s)), **SMALL),
    "a squared cotangent": Case(lambda s: capped(with_cotangent(lambda g: g * g)(s)), **SMALL),
}


@pytest.mark.parametrize("name", DECLINED)
def test_declined(name):
    with however_slow(), flex.compiled() as kernels:
        DECLINED[name].check()
    assert not any(x.tiles.uses_cube for x in kernels)


@pytest.mark.parametrize("side", [BIAS, np.float32(3)])
def test_a_side_with_a_gradient_is_declined_with_a_note(side):
    case = Case(lambda s, x: capped(s + x) * x, (side,), **SMALL)
    fn = lambda dy, *xs: jax.vjp(case.attend, *xs)[1](dy)
    with however_slow():
        report = explain(fn, *case.arguments())
    assert not any("attention" in name for name in report.kernels)
    assert any(note.startswith("attention runs op by op") for note in report.notes)


def test_a_gradient_that_is_only_linear_is_kept_as_written():
    case = Case(lambda s: capped(with_cotangent(lambda g: g * -3)(s)), **SMALL)
    with however_slow(), flex.compiled() as kernels:
        case.check()
    assert any(x.tiles.uses_cube for x in kernels)


KEYS = np.arange(100)
MASKS = {
    "causal": lambda s, keep: ahead(s) <= 0,
    "no diagonal": lambda s, keep: ahead(s) < 0,
    "a far window": lambda s, keep: (ahead(s) < -33) & (ahead(s) >= -64),
    "ahead": lambda s, keep: ~(ahead(s) < 31),
    "nothing": lambda s, keep: (ahead(s) < 0) & (ahead(s) > 0),
    "padded": lambda s, keep: (ahead(s) <= 0) & keep,
    "a prefix": lambda s, keep: (ahead(s) <= 0) | keep,
}
ORDERS = {
    "masked last": lambda s, mask, fill: jnp.where(mask, cap(s), fill),
    "capped last": lambda s, mask, fill: cap(jnp.where(mask, s, fill)),
    "added": lambda s, mask, fill: cap(s) + jnp.where(mask, 0, fill).astype(s.dtype),
    "negated": lambda s, mask, fill: -jnp.where(mask, cap(s), -fill),
    "lowered": lambda s, mask, fill: jnp.where(mask, cap(s) + np.float32(-1e35), fill),
    "two fills": lambda s, mask, fill: jnp.where(KEYS > 50, jnp.where(mask, cap(s), fill), -1e20),
}
FILLS = -np.inf, float(np.finfo("f").min), -1e30, -200.0, -10.0, 0.0
COMBINATIONS = list(itertools.product(MASKS, ORDERS, FILLS))
# Some of their rows are all -inf, whose NaN reaches the gradients of keys that are skipped.
EMPTY = [("a far window", order, -np.inf) for order in ("masked last", "added")]


@pytest.mark.parametrize("mask, order, fill", EMPTY + random.Random(0).sample(COMBINATIONS, 16))
def test_skipping_changes_nothing(mask, order, fill):
    def score(s, keep):
        return ORDERS[order](s, MASKS[mask](s, keep), fill)

    with however_slow(), flex.in_the_smallest_tiles():
        Case(score, (KEYS >= 70,), lengths=(100, 100), widths=(16, 16), heads=(1, 1, 1)).check()
