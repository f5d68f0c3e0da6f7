"""The 64-bit types are never narrowed: every input differs from the next only in its last bits."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check

pytestmark = pytest.mark.usefixtures("fusion", "x64")

STEPS = np.random.default_rng(0).permutation(24).reshape(4, 6)
INPUTS = {
    "int64": -(1 << 62) + STEPS,
    "uint64": np.uint64(3 << 62) + STEPS.astype(np.uint64),
    "float64": 1 + STEPS * 2.0**-45,
    "complex128": 1 + 1j + STEPS * (2.0**-45 - 2.0**-44 * 1j),
}
PROGRAMS = {
    "arithmetic": lambda x: [x + x[0], x * 3, -x, lax.div(x, jnp.full_like(x, 7)), abs(x)],
    "comparisons": lambda x: [x == x[0, 0], x < x[1, 1], jnp.maximum(x, x[2, 2])],
    "reductions": lambda x: [x.sum(0), x.prod(0), x.max(1), x.cumsum(1), lax.cummin(x, 0)],
    "orders": lambda x: [x.real.argmax(1), x.real.argmin(0), jnp.argsort(x), lax.top_k(x.real, 2)],
    "indexing": lambda x: [x[STEPS % 4], x.at[STEPS[0, :4] % 3].add(x), jnp.flip(x), jnp.pad(x, 1)],
    "products": lambda x: [x @ x.T, lax.conv(x[None], x[:2, :4, None], (1,), "VALID")],
    "windows": lambda x: lax.reduce_window(x, x.dtype.type(0), lax.add, (2, 2), (1, 2), "SAME"),
}


@pytest.mark.parametrize("dtype", INPUTS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_last_bits_survive(name, dtype):
    check(PROGRAMS[name], INPUTS[dtype], tol=2e-15)
