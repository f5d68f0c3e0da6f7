"""Arithmetic on positions is simplified by its range, and only where that is known."""

import jax.numpy as jnp
import pytest
from jax import lax
from support import check

from jax_npu import explain


def positions(dtype="int32"):
    return lax.iota(dtype, 10)[:, None] * 20 + lax.iota(dtype, 20)


def test_limits_at_and_around_the_range(x64):
    def fn():
        x = positions()
        limits = (-1, 0, 1, 198, 199, 200)
        tests = [(x < n, x <= n, x > n, jnp.minimum(x, n), jnp.maximum(x, n)) for n in limits]
        return tests, [lax.shift_right_logical(x, jnp.int32(n)) for n in (7, 8, -1)]

    check(fn)


def test_positions_that_wrap(x64):
    def fn():
        small, wide = positions("int8"), positions("uint64") * 2**25
        return small < 0, jnp.maximum(small, 0), wide.astype("uint32"), wide >> 32

    check(fn)


@pytest.mark.usefixtures("unfused")
def test_a_clamp_within_the_range_costs_nothing():
    clamped = explain(lambda: jnp.clip(positions(), 0, 199))
    assert clamped.kernels == explain(positions).kernels
