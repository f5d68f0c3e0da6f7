"""Sorts of keys that are spread out and of keys that cluster, against NumPy."""

import numpy as np
import pytest
from numpy import float32, int32, int64
from support import random


def clustered(shape):
    """One outlier leaves the leading bits of all the others alike."""
    x = 1 + random(shape) / 10_000
    x[..., 0] = -1e30
    return x


KEYS = {
    "normal": random,
    "ties": lambda shape: random(shape).round(1) + 0,
    "near ties": lambda shape: random(shape).round(2) + random(shape, seed=1) / 1e6,
    "clustered": clustered,
    "mixed rows": lambda shape: np.where(
        random((shape[0], 1)) > 0, random(shape), clustered(shape)
    ),
    "infinities": lambda shape: random(shape) * float32([1, np.inf])[random(shape, bool, 1) * 1],
    "int32": lambda shape: random(shape, int32),
    "int64": lambda shape: random(shape, int64),
    "21 bits": lambda shape: random(shape, int32) >> 11 & 0x1FFFFF,
}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(3, 193), (131, 1001), (2, 8192), (2, 8193)])
@pytest.mark.parametrize("keys", KEYS)
def test_stable_sorts(card, keys, shape, descending):
    x = KEYS[keys](shape)
    values, order = card.call("aclnnSort", x, True, 1, descending, x, np.zeros(shape, int64))
    reverse = np.negative if x.dtype.kind == "f" else np.invert
    np.testing.assert_array_equal(order, np.argsort(reverse(x) if descending else x, stable=True))
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_bands_along_any_axis(card, axis):
    x = random((41, 250, 23))
    _, order = card.call("aclnnSort", x, True, axis, False, x, np.zeros(x.shape, int64))
    np.testing.assert_array_equal(order, np.argsort(x, axis, stable=True))
