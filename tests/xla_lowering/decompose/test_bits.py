import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on

pytestmark = pytest.mark.usefixtures("fusion", "x64")


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_counts_and_high_products(dtype):
    powers = dtype(1) << np.arange(np.iinfo(dtype).bits, dtype=dtype)
    x = np.concatenate([powers, powers - 1, ~powers, random(20, dtype)])
    check(lambda x: (lax.population_count(x), lax.clz(x), lax.mulhi(x, x[::-1])), x)


def test_counts_of_a_narrow_type():
    x = np.arange(-8, 8).astype(jnp.int4)
    ones, zeros = run_on(npu(), lambda x: (lax.population_count(x), lax.clz(x)), x)
    assert ones.tolist() == [(n & 15).bit_count() for n in range(-8, 8)]
    assert zeros.tolist() == [4 - (n & 15).bit_length() for n in range(-8, 8)]


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_reduce_precision(careful_cpu, dtype):
    special = [0, np.inf, np.nan, 1.5, 2.5, 1.125, 1.375, 65504, 240, 248, 2.0**-6, 0.0155, 1e-4]
    x = np.concatenate([special, np.negative(special), random(50) * 100]).astype(dtype)
    formats = [(1, 3), (4, 3), (5, 0), (5, 2), (8, 7), (11, 52)]
    check(lambda x: [lax.reduce_precision(x, *each) for each in formats], x, tol=0)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [*itertools.product([jnp.int4, jnp.float4_e2m1fn], [np.uint8, np.int32]), (jnp.uint4, "int64")],
)
def test_bitcast_below_a_byte(careful_cpu, narrow, wide):
    def there_and_back(x):
        pieces = lax.bitcast_convert_type(x, narrow)
        return pieces.astype(np.float32), lax.bitcast_convert_type(pieces[:, ::-1], wide)

    check(there_and_back, random(7, wide))


def test_shifts_of_a_scalar():
    shifts = lambda x, n: (lax.shift_right_logical(x, n), lax.shift_right_arithmetic(x, n))
    check(shifts, np.int32(-77), np.int32(3))
