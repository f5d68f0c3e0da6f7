import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from support import check, npu, run_on

pytestmark = pytest.mark.usefixtures("fusion", "x64")

FLOATS = ["float8_" + kind for kind in ("e5m2", "e4m3fn", "e4m3b11fnuz", "e5m2fnuz", "e4m3fnuz")]
FLOATS += ["float8_e4m3", "float8_e3m4", "float8_e8m0fnu", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]


def every(name):
    dtype = jnp.dtype(name)
    info = ml_dtypes.finfo(dtype) if name in FLOATS else ml_dtypes.iinfo(dtype)
    return np.arange(1 << info.bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_every_value_moves_and_widens(name):
    x = every(name)
    moved, wide = run_on(npu(), lambda x: (jnp.concatenate([x[::-1], x]), x.astype("float32")), x)
    np.testing.assert_array_equal(moved.view(np.uint8), np.concatenate([x[::-1], x]).view(np.uint8))
    np.testing.assert_array_equal(wide, x.astype(np.float32))


@pytest.mark.parametrize("name", FLOATS)
def test_rounding_at_and_around_every_tie(name):
    values = np.unique(every(name).astype(np.float64))
    values = values[np.isfinite(values)]
    beyond = values[-1] * np.array([1.02, 1.0357143, 1.04, 1.07, 1.1, 1.2, 1.5, 2, np.inf, np.nan])
    with np.errstate(all="ignore"):
        x = np.float32(
            [*values, *(values[1:] + values[:-1]) / 2, *beyond, *-beyond, 0, -0.0, 1e-30]
        )
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
        x = x[(abs(x) >= np.finfo(np.float32).tiny) | (x == 0) | (x != x)]
        expected = x.astype(name).astype(np.float32)
    for actual in run_on(npu(), lambda x: [x.astype(t).astype(name) for t in "fd"], x):
        np.testing.assert_array_equal(actual.astype(np.float32), expected)
        numbers = ~np.isnan(expected) & ~np.isnan(x)
        assert (np.signbit(actual.astype(np.float32)) == np.signbit(expected))[numbers].all()


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz"])
def test_float_arithmetic(name):
    def program(x):
        y, small = x[::-1], x[40:56].reshape(4, 4)
        product = lax.dot(small, small, preferred_element_type=np.float32)
        looped = lax.fori_loop(0, 3, lambda _, s: s + small, small)
        results = [x + y, x * y, -x, x < y, jnp.maximum(x, y), small.max(0), product, looped]
        return [*results, x.astype(np.int8), jnp.sort(-small), small[jnp.argmin(small, 0)]]

    check(program, every(name), tol=0)


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_integer_arithmetic(name):
    functions = [lax.add, lax.sub, lax.mul, lax.max, lax.lt, lax.bitwise_xor, lax.shift_left]
    functions += [lax.shift_right_logical, lax.shift_right_arithmetic]
    x = every(name)
    check(lambda a, b: [f(a, b) for f in functions], np.repeat(x, 16), np.tile(x, 16))
    wide = np.float32([-100, -8.5, -1.5, 0.9, 7.5, 15, 300, np.nan, np.inf])
    check(lambda x: (x.astype(name), x.astype(np.int32).astype(name)), wide)


def test_transfer_of_a_strided_array():
    x = every("int4").reshape(4, 4).T[::-1]
    assert np.asarray(jax.device_put(x, npu())).tolist() == x.tolist()
