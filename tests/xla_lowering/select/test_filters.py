"""Convolutions of very few channels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random
from support.indexing import awkward, pick, plan

from xla_lowering.select import filters

FILTERS = {
    "one channel": ((1, 1, 9000), (1, 1, 33), {"padding": [(32, 5)]}),
    "two by two, dilated": ((3, 2, 9000), (2, 2, 5), {"padding": [(-3, 2)], "rhs_dilation": [3]}),
    "an image": ((2, 1, 40, 200), (3, 1, 3, 4), {"padding": "SAME"}),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_of_few_channels(fused, name, dtype):
    shape, taps, options = FILTERS[name]
    fn = lambda x, k: lax.conv_general_dilated(x, k, (1,) * (x.ndim - 2), **options)
    args = (
        awkward(shape).astype(jnp.dtype(dtype)),
        (random(taps, seed=1) / 4).astype(jnp.dtype(dtype)),
    )
    check(fn, *args)
    assert "aclnnConvolution" not in plan(fn, *args).kernels


@pytest.mark.parametrize("seed", range(14))
def test_any_small_convolution_and_its_gradient(fused, monkeypatch, seed):
    monkeypatch.setattr(filters, "_SHORTEST_ROW", 1)
    monkeypatch.setattr(filters, "_FEWEST_PRODUCTS", 1)
    rng = np.random.default_rng(seed)
    miss = (None, None, None, "stride", "dilation", "groups", "integers")[seed % 7]
    rank, groups = pick(rng, 1, 1, 2), 1 + (miss == "groups")
    floats = "float32", "bfloat16", "float16"
    dtype = jnp.dtype("int32" if miss == "integers" else pick(rng, *floats))
    each_axis = lambda *choices: [pick(rng, *choices) for _ in range(rank)]
    how = {
        "window_strides": each_axis(1 + (miss == "stride")),
        "padding": each_axis((0, 0), (2, 3), (-1, 4)),
        "lhs_dilation": each_axis(1 + (miss == "dilation")),
        "rhs_dilation": each_axis(1, 2),
        "feature_group_count": groups,
    }
    inputs, outputs = pick(rng, 1, 2), pick(rng, groups, 2)
    shapes = (2, groups * inputs, *each_axis(7, 10)), (outputs, inputs, *each_axis(2, 3))

    def fn(x, k):
        y, pull = jax.vjp(functools.partial(lax.conv_general_dilated, **how), x, k)
        return y if dtype.kind == "i" else (y, pull(jnp.sign(y)))

    check(fn, *(rng.integers(-2, 3, shape).astype(dtype) for shape in shapes), tol=0)
