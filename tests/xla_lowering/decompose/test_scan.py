import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, check, npu, random, run_on

SCANS = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin]


def every_way(scans):
    return lambda x: [f(x, axis, rev) for f in scans for axis in (0, 1) for rev in (False, True)]


@pytest.mark.parametrize(
    ("dtype", "tol"),
    [("float32", 1e-5), ("float64", None), ("bfloat16", 1e-1), ("float16", 1e-2)]
    + [(name, None) for name in ("int8", "uint8", "int16", "int32", "uint32", "uint64")],
)
def test_types(fusion, x64, dtype, tol):
    check(every_way(SCANS), random((5, 11), dtype), tol=tol)


def test_complex(fusion):
    check(every_way([lax.cumsum, lax.cumprod]), random((3, 6), "complex64"), tol=1e-5)


def test_nan_and_infinity_are_carried_along(fusion):
    x = random((4, 9))
    x[0, 3], x[1, 0], x[2, 5], x[2, 7], x[3, 8] = np.nan, -np.inf, np.inf, -np.inf, np.nan
    check(every_way(SCANS), x, tol=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
def test_logsumexp(fusion, reverse):
    x = 30 * random((3, 13))
    x[0, :2], x[1, 6] = -np.inf, np.nan
    check(lambda x: lax.cumlogsumexp(x, 1, reverse), x)


@pytest.mark.parametrize("ufunc", [jnp.logical_or, jnp.logical_and, jnp.logical_xor])
def test_booleans(fusion, ufunc):
    def fn(x):
        return lax.reduce_window(x, ufunc.identity, ufunc, (1, 7), (1, 1), [(0, 0), (6, 0)])

    check(fn, random((9, 7), bool))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((300_003,), 0), ((70, 1003), 1), ((130, 4200), 0)])
def test_long_sums(shape, axis, reverse):
    x = random(shape, np.int32)
    order = (lambda a: np.flip(a, axis)) if reverse else (lambda a: a)
    for each in (x, (x >> 29).astype(np.float32)):
        expected = order(np.cumsum(order(each), axis, each.dtype))
        assert_same(run_on(npu(), lambda x: lax.cumsum(x, axis, reverse), each), expected, tol=0)


def test_a_long_sum_keeps_small_terms():
    x = np.full(2_000_000, 0.1, np.float32)
    assert_same(run_on(npu(), jnp.cumsum, x), np.cumsum(x, dtype=np.float64).astype(x.dtype), 1e-5)
