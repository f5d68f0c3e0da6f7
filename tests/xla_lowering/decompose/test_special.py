"""The CHLO functions, exp2, log2 and fma."""

from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on

pytestmark = pytest.mark.usefixtures("fusion", "x64")
needs_fma = pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX does not emit the op")

INVERSES = [lax.acos, lax.acosh, lax.asin, lax.asinh, lax.atan, lax.atanh, lax.cosh, lax.sinh]
REAL = [lax.erf, lax.erfc, lax.erf_inv, lax.lgamma, lax.digamma, lax.bessel_i0e, lax.bessel_i1e]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
def test_real_functions(dtype):
    x = np.concatenate([[0, 1, -1, 1e-20, 1e20, 30, np.inf, -np.inf, np.nan], random(40)])
    tol = {np.float32: 1e-5, np.float64: 1e-12}.get(dtype)
    check(lambda x: [f(x) for f in INVERSES + REAL], x.astype(dtype), tol=tol)


def test_complex_functions():
    check(lambda z: [f(z) for f in INVERSES], random(40, np.complex64))


def test_functions_of_two_arguments():
    def program(a, x):
        return lax.nextafter(a, x), lax.zeta(a + 1, x), lax.igamma(a, x), lax.polygamma(2.0, x)

    check(program, *abs(random((2, 20), np.float64)), tol=1e-11)


@needs_fma
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_base_two(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp, info.maxexp).astype(dtype)
    powers, logs = run_on(npu(), lambda n: (lax.exp2(n), lax.log2(lax.exp2(n))), exponents)
    np.testing.assert_array_equal(powers, 2**exponents)
    np.testing.assert_array_equal(logs, exponents)
    x = np.concatenate([[0, -1, 1e9, -1e9, np.inf, -np.inf, np.nan], 30 * random(99)])
    check(lambda x: (lax.exp2(x), lax.log2(x)), x.astype(dtype))


@needs_fma
@pytest.mark.never_sampled
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_fma_rounds_once(dtype):
    info, rng = jnp.finfo(dtype), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        scales = 2.0 ** rng.integers(info.minexp // 2, info.maxexp // 2 + 1, (2, 1000))
        a, b = (rng.normal(size=(2, 1000)) * scales).astype(dtype)
        c = (-a * b * rng.choice([1, 0.999, 2.0**-info.nmant, -3, 300], 1000)).astype(dtype)
        # The product is just short of half a step of c, or just over.
        step = float(info.eps)
        ties = [(1 + step, step / 2 * (1 - step), 1 + step), (1 + step, step / 2, 1)]
        ties += [(info.max, 2, -info.max), (info.max, 1 - step, 1)]
        a, b, c = np.concatenate([[a, b, c], np.array(ties, dtype).T], axis=1)
        actual = run_on(npu(), lax.fma, a, b, c)
        neighbours = [np.nextafter(actual, dtype(to)) for to in (-np.inf, np.inf)]
    for row in zip(a, b, c, actual, *neighbours):
        if np.isfinite(np.float64(row)).all() and abs(row[3]) > info.tiny:
            x, y, z, *candidates = (Fraction(float(each)) for each in row)
            errors = [abs(x * y + z - each) for each in candidates]
            assert errors[0] == min(errors), row


@needs_fma
def test_fma_of_special_values():
    values = np.float32([0, -0.0, 1, -3e38, 3e38, np.inf, -np.inf, np.nan])
    with_sign = lambda y: (y, jnp.signbit(y) & (y == 0))
    check(lambda *xs: with_sign(lax.fma(*xs)), *np.meshgrid(values, values, values))
