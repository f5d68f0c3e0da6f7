"""Awkward arrays and indices, for the tests of gathers and scatters."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_npu
from support import assert_same, npu, random, run_on

DTYPES = "float32", "bfloat16", "float16", "int32", "int8", "uint16", "bool"


def plan(fn, *args):
    return jax_npu.explain(fn, *args, target="Ascend910B3")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def indices(count, limit, seed=0):
    """Some are negative, and some out of range."""
    return np.random.default_rng(seed).integers(-limit // 4, limit * 5 // 4 + 2, count, np.int32)


def awkward(shape, dtype="float32", seed=0):
    x = random(shape, dtype, seed)
    if jnp.issubdtype(x.dtype, jnp.floating):
        places = np.random.default_rng(seed).integers(x.size, size=4)
        x.flat[places] = np.nan, np.inf, -0.0, -np.inf
    return x


def check_exactly(fn, *args):
    """Even the signs of zeros must be XLA:CPU's."""
    got, want = (run_on(device, fn, *args) for device in (npu(), jax.devices("cpu")[0]))
    assert_same(got, want, tol=0)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        x, y = np.float32(x), np.float32(y)
        np.testing.assert_array_equal(np.signbit(x[y == 0]), np.signbit(y[y == 0]))
