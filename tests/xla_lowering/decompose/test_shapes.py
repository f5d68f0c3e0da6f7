"""Ranks above the card's 8, and empty arrays, in each family of ops."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random

pytestmark = pytest.mark.usefixtures("fusion", "x64")


AXES = tuple(range(10))


def window(x):
    return (2, *[1] * (x.ndim - 2), 2), (1,) * x.ndim, "SAME"


# Reversed or alternate axes cannot be merged, so the rank stays high.
FAMILIES = {
    "elementwise": lambda x, i: [x * x.T.reshape(x.shape), x - x[(slice(1), slice(None)) * 5]],
    "views": lambda x, i: [x.T, jnp.flip(x, range(0, x.ndim, 2)), x.T.astype(np.int8)],
    "joins": lambda x, i: [jnp.concatenate([x, -x], 3), lax.pad(x, x.sum(), [(0, 1, 0)] * x.ndim)],
    "reductions": lambda x, i: [x.sum(range(0, x.ndim, 2)), x.T.max(1, initial=0), x.argmin(2)],
    "scans": lambda x, i: [x.T.cumsum(3), lax.cummax(x, 0, reverse=True)],
    "sorts": lambda x, i: [jnp.sort(x, 0), jnp.argsort(x, 4), lax.top_k(x, 1)],
    "gather": lambda x, i: [x[i], x[:, :, i, :, i], lax.dynamic_slice_in_dim(x.T, i[0], 1)],
    "scatter": lambda x, i: [x.at[i].add(1), x.at[:, :, i].max(x[:, :, :1]), x.at[i[0]].set(3)],
    "windows": lambda x, i: lax.reduce_window(x, x.dtype.type(0), lax.add, *window(x)),
    "products": lambda x, i: [x @ x.mT, jnp.tensordot(x, x.T, [AXES[1:], AXES[-2::-1]])],
    "fft": lambda x, i: jnp.fft.fft(x, axis=2),
    "loop": lambda x, i: lax.scan(lambda total, row: (total + row, total.T), x[0], x),
}
SHAPES = {"rank_10": (2,) * 10, "empty": (2, 0, 2, 2, 2, 1, 1, 1, 1, 2)}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("shape", "dtype"), [("rank_10", "float32"), ("rank_10", "uint64"), ("empty", "float32")]
)
def test_every_family(family, shape, dtype):
    x = (random(SHAPES[shape], np.uint8) // 32).astype(dtype)
    check(FAMILIES[family], x, np.int32([1, 0, 1]))


def test_empty_axes_that_are_worked_along():
    def program(x, none):
        reduced = x.sum(1), x.prod(1), x.max(1, initial=-3), x.all(1), x @ x.T
        scanned = lax.scan(lambda total, row: (total + row, total), jnp.ones(3), x.T)
        indexed = jnp.ones(3)[none], jnp.ones(3).at[none].add(1)
        return reduced, scanned, indexed, jnp.sort(x), x.cumsum(1), jnp.pad(x, 1)

    check(program, np.zeros((3, 0)), np.zeros(0, np.int32))
