"""The rewrites that come before fusion, on the values and the shapes where they could go wrong."""

import random as generator

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on
from support.card_kernels import kernels_win

pytestmark = pytest.mark.usefixtures("fused")
WORDS = [0, 1, 2, 2**16, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1, 0x9E3779B9]
WIDE = [0, 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**63 - 1, 2**63, 2**64 - 1, 0xD2511F53CD9E8D57]


def wide_integer(draw, leaves, depth):
    """Some of these ops have no spelling in words."""
    if not depth:
        return draw.choice([*leaves, np.uint64(draw.choice(WIDE))])
    a, b = (jnp.asarray(wide_integer(draw, leaves, draw.randrange(depth))) for _ in range(2))
    count = np.uint64(draw.choice([0, 1, 31, 32, 33, 63, 64, 65, 2**32, 2**64 - 1]))
    signed = lax.shift_right_arithmetic(a.astype("int64"), count.astype("int64")).astype("uint64")
    return draw.choice(2 * [a + b, a * b, a >> count] + [a - b, a << count, signed])


@pytest.mark.parametrize("seed", range(60))
def test_integers_of_64_bits_as_words(x64, seed):
    def fn(a, b, few):
        draw = generator.Random(seed)
        narrow = [a, b, a.astype("int32"), b.astype("int8"), a > b, a.astype("float32") / 4]
        leaves = [x.astype("uint64") for x in (*narrow, jnp.arange(9), few[seed % 2])]
        x, y = (wide_integer(draw, leaves, 3) + leaves[0] for _ in range(2))
        halves = [each.astype("uint32") for each in (x, x >> np.uint64(32))]
        return *halves, y.astype("int16"), x < y, x >= y, x.astype("int64") < y.astype("int64")

    few = np.uint64(generator.Random(seed).sample(WIDE, 2))
    check(fn, *map(np.uint32, np.meshgrid(WORDS, WORDS)), few, tol=0)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize(
    ("stride", "step", "start"),
    [(7, 1, 0), (7, 1, 3), (8, 1, 0), (6, 1, 0), (1, 5, 0), (14, 2, 0), (0, 1, 0), (2**30, 1, 0)],
)
def test_only_a_row_major_position_is_one_count(dtype, stride, step, start):
    def fn(x):
        rows, columns = (lax.broadcasted_iota(dtype, (5, 7), axis) for axis in (0, 1))
        positions = rows * stride + (columns + start) * step
        return positions ^ x, (rows[::-1] * stride + columns) ^ x, (positions + rows) ^ x

    check(fn, random((5, 7), dtype), tol=0)


LONG_ROWS = [
    ((65_537,), 0),
    ((2 * 3 * 16_411,), 0),
    ((3, 40_009), 1),
    ((40_009, 3), 0),
    ((2, 20_011, 2), 1),
    ((211, 2, 331), (0, 2)),
]


def awkward(shape, seed):
    """Its extremes are tied, at the ends and anywhere between."""
    x, draw = np.rint(random(shape, seed=seed)), np.random.default_rng(seed)
    special = [9, -9, np.nan, np.inf, -np.inf][: 2 + seed]
    for value in special:
        x.flat[draw.choice([0, -1, *draw.integers(x.size, size=5)], 3)] = value
    return x


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "axes"), LONG_ROWS)
def test_long_rows_in_chunks(shape, axes, seed):
    """Chunks may overlap, so a term could count twice. These sums are exact."""

    def fn(x):
        x, signs = -x, jnp.where(x > 2, -1, 1)
        results = [x.sum(axes), signs.prod(axes), signs.sum(axes), (x > 8).any(axes)]
        if isinstance(axes, int):
            results += [x.argmax(axes), x.argmin(axes), lax.cummin(x, axes, reverse=seed % 2 == 1)]
            results.append(lax.cumsum(signs, axes, reverse=seed > 1))
        return results

    x = awkward(shape, seed)
    with kernels_win():
        check(fn, x, tol=0)
        # Over two axes, XLA:CPU's maximum can lose a NaN.
        np.testing.assert_array_equal(run_on(npu(), lambda x: (-x).max(axes), x), (-x).max(axes))
