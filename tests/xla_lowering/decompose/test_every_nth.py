"""An update to every second, third or fourth element of each row needs no scatter."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from support import check, random
from support.formulas import launches, with_gradients


def awkward(shape, seed=0):
    x = random(shape, seed=seed)
    x.flat[:3] = np.nan, -0.0, np.inf
    return x


@pytest.mark.parametrize("how", ["set", "add", "max"])
@pytest.mark.parametrize(("first", "step"), [(0, 2), (1, 2), (2, 3), (1, 4)])
def test_no_scatter_is_left(unfused, first, step, how):
    fn = lambda x, y: getattr(x.at[..., first::step], how)(y)
    args = awkward((2, 3, 12)), awkward((2, 3, 12 // step), 1)
    assert not any("Scatter" in x or "Index" in x for x in launches(fn, *args))
    check(fn, *args)
    check(with_gradients(fn), *(random(x.shape, seed=2) for x in (args[0], *args)))


@pytest.mark.parametrize("shape", [(12,), (12, 12), (5, 13)])
def test_any_other_indices(fusion, shape):
    progressions = itertools.product([-13, -2, 0, 1, 2], [-2, 0, 1, 2, 3], [3, 4, 6])
    indices = [(first, step, count) for first, step, count in progressions][::3]

    def fn(x):
        each = [first + step * jnp.arange(count) for first, step, count in indices]
        each += [np.int32([0, 2, 4, 6, 8, 11]), np.int32([[0, 2, 4], [6, 8, 10]])]
        along_the_last = [(x[..., i], x.at[..., i].add(2 * x[..., i])) for i in each]
        return along_the_last, x.at[::2].add(1), x[:1, ...][..., jnp.arange(0, 12, 2)]

    check(fn, awkward(shape))
