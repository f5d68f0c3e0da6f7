import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.lax import windowed_reductions
from support import assert_same, check, npu, random, run_on

import jax_npu

# The operand's shape, then the arguments of reduce_window from the window's on.
WINDOWS = {
    "nhwc": ((2, 8, 6, 9), (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
    "nchw": ((2, 3, 9, 22), (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]),
    "uneven": ((2, 8, 7, 3), (1, 3, 2, 1), (1, 2, 1, 1), "SAME"),
    "wide_padding": ((5, 6), (2, 3), (1, 2), [(3, 0), (2, 4)]),
    "gaps": ((3, 14), (1, 2), (2, 5), "VALID"),
    "every_axis": ((3, 4, 3, 5), (2, 2, 1, 3), (1, 2, 1, 1), "SAME"),
    "global": ((2, 7, 7, 3), (1, 7, 7, 1), (1, 1, 1, 1), "VALID"),
    "long": ((3, 150), (2, 45), (1, 2), "SAME"),
    "empty": ((3, 2), (1, 4), (1, 1), "VALID"),
}
DILATED = {
    "negative_padding": ((7, 9), (2, 3), (1, 2), [(-1, 2), (1, -2)]),
    "both_dilations": ((5, 6), (2, 3), (2, 1), [(1, 2), (0, 3)], (2, 3), (3, 2)),
    "long_dilated": ((2, 150), (1, 37), (1, 3), "VALID", (1, 2), (1, 3)),
}
POOLS = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)]


def with_gradient(fn):
    def both(x):
        y, pullback = jax.vjp(fn, x)
        return y, pullback((jnp.arange(y.size) % 7 + 1).reshape(y.shape).astype(y.dtype))

    return both


def pools(how):
    return [lambda x, pool=pool: lax.reduce_window(x, *pool, *how) for pool in POOLS]


def with_ties(shape):
    return np.asarray(random(shape, np.int8) // 32, np.float32)


@pytest.mark.parametrize("name", WINDOWS)
def test_pooling_and_its_gradient(fusion, name):
    shape, *how = WINDOWS[name]
    check(lambda x: [with_gradient(pool)(x) for pool in pools(how)], with_ties(shape), tol=0)


def test_a_scalar(fusion):
    for pool in pools(((), (), "VALID")):  # XLA:CPU aborts on this.
        assert run_on(npu(), with_gradient(pool), np.float32(3)) == (3, (1,))


@pytest.mark.parametrize("name", DILATED)
def test_dilated(fusion, name):
    shape, *how = DILATED[name]
    total, *extremes = pools(how)
    check(lambda x: [with_gradient(total)(x), *(f(x) for f in extremes)], with_ties(shape), tol=0)


@pytest.mark.parametrize("name", ["nhwc", "nchw", "uneven"])
def test_nan_and_infinity(fusion, name):
    shape, *how = WINDOWS[name]
    x = np.random.default_rng(0).choice(np.float32([np.nan, np.inf, -np.inf, 1, 2, 3, 4]), shape)
    check(lambda x: [with_gradient(pool)(x) for pool in pools(how)], x, tol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int8", "uint32", "int64", "complex64"])
def test_types(fusion, x64, dtype):
    shape, *how = WINDOWS["uneven"]
    ordered = [] if dtype == "complex64" else [(1, lax.max)]

    def fn(x):
        bodies = [(0, lax.add), (1, lax.mul), *ordered]
        return [lax.reduce_window(x, np.array(init, x.dtype), f, *how) for init, f in bodies]

    check(fn, random(shape, dtype), tol=4e-2 if dtype == "bfloat16" else None)


@pytest.mark.parametrize("name", ["nchw", "long", "both_dilations"])
def test_variadic(fusion, name):
    shape, *how = (WINDOWS | DILATED)[name]

    def first_greatest(a, b):
        return tuple(jnp.where(a[0] >= b[0], x, y) for x, y in zip(a, b))

    def fn(x, tags):
        return lax.reduce_window((x, tags), (-np.inf, np.int32(0)), first_greatest, *how)

    check(fn, with_ties(shape), random(shape, np.int32))


@pytest.mark.parametrize("name", ["wide_padding", "long", "both_dilations"])
def test_padding_takes_no_part(fusion, name):
    shape, *how = (WINDOWS | DILATED)[name]

    def fn(x, y):
        return lax.reduce_window((x, y), (1.0, 2.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), *how)

    check(fn, with_ties(shape), -with_ties(shape), tol=0)


@pytest.mark.parametrize("name", ["nhwc", "uneven", "gaps", "long"])
def test_select_and_scatter_with_any_bodies(fusion, name):
    shape, size, strides, padding = WINDOWS[name]
    padding = lax.padtype_to_pads(shape, size, strides, padding)
    pooled = lax.reduce_window_shape_tuple(shape, size, strides, padding)

    def fn(x, source):
        return windowed_reductions._select_and_scatter(
            x, lambda a, b: abs(a) <= abs(b), size, strides, padding, source, np.int32(0), lax.max
        )

    # XLA:CPU lets a window select its padding, so the reference is a plain loop.
    x, source = random(shape, np.int32) >> 28, random(pooled, np.int32)
    expected, lows = np.zeros_like(x), np.array(padding)[:, 0]
    for at in np.ndindex(pooled):
        first = np.multiply(at, strides) - lows
        window = tuple(map(slice, np.maximum(first, 0), first + size))
        chosen = np.unravel_index(abs(x[window]).argmin(), x[window].shape)
        expected[window][chosen] = max(expected[window][chosen], source[at])
    assert_same(run_on(npu(), fn, x, source), expected)


@pytest.mark.parametrize("name", ["nhwc", "nchw", "uneven"])
@pytest.mark.parametrize(("index", "operator"), [(0, "AvgPool3d"), (1, "MaxPool3dWithArgmax")])
def test_unfused_pooling_uses_the_library(unfused, name, index, operator):
    shape, *how = WINDOWS[name]
    report = jax_npu.explain(with_gradient(pools(how)[index]), random(shape))
    tiles = (name, index) == ("nhwc", 0)  # A sum of windows that tile the array is a reduction.
    forward = "aclnnReduceSum" if tiles else f"aclnn{operator}"
    assert {forward, f"aclnn{operator}Backward"} <= set(report.kernels)
