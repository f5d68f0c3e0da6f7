"""A sum that goes into a norm."""

import jax.numpy as jnp
import pytest
from jax import lax
from support import check, random
from support.formulas import UNFUSED, launches

pytestmark = UNFUSED
SHAPE = 2, 5, 3, 64


def norm(x, weight):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


RESIDUALS = {
    "a residual": (lambda x, y, w: (x + y, norm(x + y, w)), ["AddRmsNorm"]),
    "two norms": (
        lambda x, y, w: (norm(x + y, w), norm(x + y, w[::-1])),
        ["AddRmsNorm", "RmsNorm"],
    ),
    "a bias": (lambda x, y, w: norm(x + w, w), ["RmsNorm"]),
    "a difference": (lambda x, y, w: norm(x - y, w), ["RmsNorm"]),
    "a weight made of the sum": (lambda x, y, w: norm(x + y, (x + y).sum((0, 1, 2))), None),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_a_sum_and_its_norm(name):
    (fn, expected), args = (
        RESIDUALS[name],
        (random(SHAPE), random(SHAPE, seed=1), random(SHAPE[-1:])),
    )
    assert expected in (None, [x for x in launches(fn, *args) if "Norm" in x])
    check(fn, *args, tol=1e-5)
