"""Arrays stay off the AI CPU wherever an exact formula can keep them so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, check, npu, random, run_on

from jax_npu import explain

pytestmark = pytest.mark.usefixtures("unfused")
N = 1 << 16


def words(dtype):
    x, limits = random(N, dtype), np.iinfo(dtype)
    x[:4] = limits.min, limits.max, 0, 1
    return x


def on_fast_cores(fn, *args):
    assert not explain(fn, *args).ai_cpu_ops
    return run_on(npu(), fn, *args)


def test_shifts_by_every_constant():
    def shifts(x):
        kinds = lax.shift_right_logical, lax.shift_right_arithmetic
        return [[shift(x, k) for k in range(1, 32)] for shift in kinds]

    x = words("int32")
    logical = [(x.view("uint32") >> k).view("int32") for k in range(1, 32)]
    assert_same(on_fast_cores(shifts, x), [logical, [x >> k for k in range(1, 32)]])


def test_left_shifts_by_any_count():
    x, count = words("int32"), random(N, "int8").astype("int32") // 3
    expected = np.where((count >= 0) & (count < 32), x << count % 32, 0)
    assert_same(on_fast_cores(lax.shift_left, x, count), expected)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_comparisons(x64, dtype):
    a, b = words(dtype), np.concatenate([words(dtype)[:9], words(dtype)[:8:-1]])
    assert_same(on_fast_cores(lambda a, b: (a < b, a <= b), a, b), (a < b, a <= b))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("divisor", [1, 2, 64, 0.5, 3, -2])
def test_remainders_by_a_power_of_two_and_by_others(dtype, divisor):
    x = np.concatenate([random(999) * 10.0 ** (np.arange(999) % 9 - 3), [-0.0, -4, np.inf, np.nan]])
    with np.errstate(all="ignore"):
        x = x.astype(jnp.dtype(dtype))
        expected = np.fmod(x.astype(float), divisor).astype(x.dtype)
    remainder = lambda x: lax.rem(x, jnp.asarray(divisor, dtype))
    assert bool(explain(remainder, x).ai_cpu_ops) == (divisor not in (1, 2, 64))
    assert_same(actual := run_on(npu(), remainder, x), expected, tol=0)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_of_words_are_stable(dtype, descending):
    x = (words(dtype) & ~np.array(0x3FFC3FFC, dtype)).reshape(4, -1)
    order = np.argsort(~x if descending else x, kind="stable").astype("int32")
    both = lambda x: (jnp.sort(x, descending=descending), jnp.argsort(x, descending=descending))
    assert_same(on_fast_cores(both, x), (np.take_along_axis(x, order, 1), order))


SMALL = {
    "split": (jax.random.split, jax.ShapeDtypeStruct((2,), "uint32")),
    "argsort": (jnp.argsort, jax.ShapeDtypeStruct((100,), "int32")),
    "permutation": (lambda k: jax.random.permutation(k, 50), jax.ShapeDtypeStruct((2,), "uint32")),
    "nibbles": (lambda x: x >> 4, jax.ShapeDtypeStruct((64,), "uint8")),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_few_elements_do_not_wait_for_the_ai_cpu(name):
    assert not explain(*SMALL[name], target="Ascend910B3").ai_cpu_ops


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("size", [1, 300, 1 << 19])  # The cheapest way depends on it.
def test_every_shift_of_awkward_values_by_awkward_counts(x64, dtype, size):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, limits.max // 3, limits.min + 1], dtype)
    counts = np.array([*range(limits.bits + 2), 127, limits.max, limits.min], dtype)
    x, count = (np.resize(each, size) for each in np.meshgrid(values, counts))

    def shifts(x, count):
        kinds = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        known = (np.array(k, dtype) for k in (1, 7, limits.bits - 1, limits.bits))
        return [shift(x, k) for k in (count, *known) for shift in kinds]

    check(shifts, x, count)


@pytest.mark.parametrize("dtype", ["bfloat16", "uint16", "float64"])
def test_flips(x64, dtype):
    x = random((5, 7), dtype)
    assert_same(on_fast_cores(jnp.flip, x), np.flip(x), tol=0)
