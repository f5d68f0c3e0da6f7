"""Copies, gathers and one-hot arrays, against NumPy."""

import numpy as np
import pytest
from numpy import float16, float32, int8, int32, int64
from support import random
from support.operator_calls import run
from support.simulator_abi import Refused

sizes = pytest.mark.parametrize("dtype", [int8, float16, float32, int64, np.complex128])


def assert_copied(card, view):
    (copy,) = run(card, "aclnnInplaceCopy", np.zeros(view.shape, view.dtype), view)
    np.testing.assert_array_equal(copy, view)


@sizes
@pytest.mark.parametrize("shape", [(3, 70), (70, 3), (5, 19), (9, 8), (17, 33), (3, 131, 517)])
def test_transposes(card, shape, dtype):
    assert_copied(card, random(shape, dtype).mT)


@sizes
@pytest.mark.parametrize("length", [1, 2, 3, 5, 9, 17, 31, 33, 65, 127, 129])
def test_short_rows(card, length, dtype):
    x = random((3, 70, 2 * length + 1), dtype)
    assert_copied(card, x[:, 1:, :length])
    assert_copied(card, x[:, 1:, 1::2])
    assert_copied(card, np.broadcast_to(x[:, :, :1], (3, 70, length)))


def test_long_rows(card):
    assert_copied(card, random((3, 70_001))[:, 2:])


def test_a_transpose_keeps_the_bits_of_nan(card):
    x = (random((19, 23), np.uint32) | 0x7F800001).view(float32).T
    (copy,) = run(card, "aclnnInplaceCopy", np.zeros(x.shape, float32), x)
    np.testing.assert_array_equal(copy.view(np.uint32), x.view(np.uint32))


@sizes
@pytest.mark.parametrize("of_index", [int32, int64])
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((300, 211), 1, 333), ((5, 3), 1, 70), ((999,), 0, 70_001), ((7, 9, 5), 1, 4), ((4, 5), 1, 0)],
)
def test_index_select(card, shape, axis, count, of_index, dtype):
    x, index = random(shape, dtype), random(count, of_index) % shape[axis]
    expected = x.take(index, axis)
    (y,) = run(card, "aclnnIndexSelect", x, axis, index, np.zeros_like(expected))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("stray", [int32(-1), int32(9), int64(1 << 32)])
def test_the_last_of_many_indices_is_checked(card, stray):
    index = np.zeros(100_003, stray.dtype)
    index[-1] = stray
    with pytest.raises(Refused, match=f"index {stray} is outside"):
        card.call("aclnnIndexSelect", random(9), 0, index, np.zeros(index.size, float32))


@pytest.mark.parametrize("off", [float32(0), float32(-0.0), float16(2), int64(0), int32(-3)])
@pytest.mark.parametrize(
    ("shape", "depth", "axis"),
    [((4001,), 37, 1), ((3, 5), 7, 1), ((301,), 450, 0), ((2,), 70_001, 1)],
)
def test_one_hot(card, shape, depth, axis, off):
    labels, on = random(shape, int32) % (depth + 2), off.dtype.type(5)
    expected = np.moveaxis(np.where(labels[..., None] == np.arange(depth), on, off), -1, axis)
    (y,) = card.call("aclnnOneHot", labels, depth, on, off, axis, np.ones_like(expected))
    assert y.tobytes() == expected.tobytes()
