"""The emitter's arithmetic, against NumPy in higher precision and against XLA:CPU."""

import math
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on
from support.card_kernels import kernels_win

from xla_lowering.codegen import llvm
from xla_lowering.codegen.fusion.group import SCATTERS

pytestmark = pytest.mark.usefixtures("fused")

UNARY = {
    lax.exp: np.exp,
    lax.expm1: np.expm1,
    lax.log: np.log,
    lax.log1p: np.log1p,
    lax.tanh: np.tanh,
    lax.sin: np.sin,
    lax.cos: np.cos,
    lax.cbrt: np.cbrt,
    lax.erf: np.vectorize(math.erf),
}
SPECIALS = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30]


def everywhere(dtype, seed=0):
    """Floats of every exponent, and many of moderate size."""
    bits = random(20_000, f"u{np.dtype(dtype).itemsize}", seed).view(dtype)
    moderate = [random(10_000, dtype, seed) * scale for scale in (1, 4, 60, 1e4)]
    return np.concatenate([np.array(SPECIALS, dtype), bits, *moderate])


def assert_within_ulps(actual, exact, most):
    expected = exact.astype(actual.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    actual, exact, expected = actual[finite], exact[finite], expected[finite]
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
    assert np.max(abs(actual - exact) / np.spacing(abs(expected))) <= most


@pytest.mark.parametrize("dtype, wide", [(np.float32, np.float64), (np.float64, np.longdouble)])
@pytest.mark.parametrize("fn", UNARY, ids=lambda fn: fn.__name__)
def test_functions_of_one_float(fn, dtype, wide, x64):
    x = everywhere(dtype)
    with np.errstate(all="ignore"):
        assert_within_ulps(run_on(npu(), fn, x), UNARY[fn](x.astype(wide)), 4)


@np.errstate(all="ignore")
def test_a_tangent_keeps_its_digits_near_a_pole():
    """The reduced angle has three roundings, which tan grows by pi / 2. It adds two of its own."""
    x = everywhere(np.float32)
    assert_within_ulps(run_on(npu(), lax.tan, x), np.tan(np.float64(x)), 3 * math.pi / 2 + 2)


@pytest.mark.parametrize("fn, exact", [(lax.pow, np.power), (lax.atan2, np.arctan2)])
def test_functions_of_two_floats(fn, exact):
    pairs = [a.ravel() for a in np.meshgrid(*[np.float32(SPECIALS)] * 2)]
    x, y = (np.append(a, everywhere(np.float32, seed)) for seed, a in enumerate(pairs))
    with np.errstate(all="ignore"):
        assert_within_ulps(run_on(npu(), fn, x, y), exact(np.float64(x), np.float64(y)), 4)


INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edges(dtype, x64):
    limits = np.iinfo(dtype)
    edges = np.array([0, 1, 3, limits.bits - 1, limits.bits, limits.min, limits.max], dtype)
    x, y = np.meshgrid(*[np.concatenate([edges, ~edges, random(5, dtype)])] * 2)
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    by_constants = lambda x: [lax.div(x, ~x.dtype.type(0)), x // 7, x % 7, x << 3, x >> 3]
    check(lambda x, y: [f(x, y) for f in (lax.div, lax.rem, *shifts)] + by_constants(x), x, y)


@pytest.mark.parametrize("source", ["bool", "float16", "bfloat16", "float32", "float64", *INTEGERS])
def test_conversions(source, x64):
    x = random(100, source)
    if jnp.issubdtype(x.dtype, jnp.floating):
        with np.errstate(over="ignore"):
            x = np.concatenate([x * x.dtype.type(200), np.array(SPECIALS).astype(x.dtype)])
    targets = ["bool", "float16", "bfloat16", "float32", "float64", *INTEGERS]
    check(lambda x: [x.astype(dtype) for dtype in targets], x, tol=0)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_every_length_of_a_last_vector(dtype, x64):
    def fn(pairs):
        return [jnp.where((u[:, 0] != 0).all(), x, 7) + x[::-1] for u, x in pairs]

    pairs = [(np.ones((n, 4), dtype), np.arange(n).astype(dtype)) for n in range(17, 32)]
    check(fn, pairs, tol=0)
    check(lambda pairs: [jnp.where((u[:, 0] != 0).all(), x, 7) for u, x in pairs], pairs, tol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("reduce", [jnp.sum, jnp.prod, jnp.max, jnp.argmin, jnp.any])
def test_the_spare_lanes_of_a_last_vector_reach_no_reduction(reduce, dtype, x64):
    """They hold zeros, of which many functions make a NaN or an infinity."""
    binary = jnp.divide, jnp.fmod, jnp.power, jnp.arctan2, jnp.multiply
    unary = lax.log, lax.rsqrt, lax.tanh, lax.cos

    def fn(pairs):
        return [reduce(f(x, y), -1) for x, y in pairs for f in binary] + [
            reduce(f(x) / y, -1) for x, y in pairs for f in unary
        ]

    shapes = [(3, 6), (9, 3), (5, 40)]
    positive = lambda shape, seed: 1 + abs(random(shape, dtype, seed)) / 8
    check(fn, [(positive((2, *shape), 0), positive(shape, 1)) for shape in shapes])


@pytest.mark.parametrize("kind", ["add", "max"])
@pytest.mark.parametrize(
    "width, threads", [((1,), 1), ((100,), 1), ((128,), 2), ((200,), 3), ((4, 64), 4)]
)
def test_threads_share_a_scatter_only_by_columns(monkeypatch, kind, width, threads):
    """Every update meets thousands of others, so two threads in one column would lose some."""
    rows, rng = (1 << 20) // math.prod(width), np.random.default_rng(0)
    at, updates = rng.integers(-4, 5, rows, "i4"), rng.integers(-9, 9, (rows, *width)).astype("f4")
    fn = lambda x, at, updates: getattr(x.at[at], kind)(updates * 2)
    monkeypatch.setattr(llvm, "write_group", write := mock.Mock(wraps=llvm.write_group))
    llvm._of_group.cache_clear()
    with kernels_win():
        check(fn, np.zeros((3, *width), "f4"), at, updates, tol=0)
    groups = [call.args[0] for call in write.call_args_list]
    (scatter,) = (x for x in groups if x.graph.ops & SCATTERS.keys())
    assert f"@kernel_parts() nounwind {{ ret i64 {threads} }}" in write(scatter)
