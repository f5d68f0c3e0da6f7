"""Matrix products at the edges of their tiles and blocks, against float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float32
from support import random
from support.declarations import CONSTANTS
from support.operator_calls import assert_close, run
from support.simulator_abi import Scalar

ONE = Scalar(CONSTANTS["ACL_FLOAT"], float32(1).tobytes())

LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.mT.copy().mT,
    "sliced": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
}
SHAPES = [
    (5, 1, 5),
    (7, 3, 16),
    (8, 9, 23),
    (13, 257, 65),
    (16, 128, 136),
    (145, 31, 9),
    (301, 520, 49),
    (19, 270, 1100),
]


@pytest.mark.parametrize("of_b", LAYOUTS)
@pytest.mark.parametrize("of_a", ["dense", "transposed", "strided"])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_products(card, m, k, n, of_a, of_b):
    a, b = LAYOUTS[of_a](random((m, k))), LAYOUTS[of_b](random((k, n), seed=1))
    (c,) = run(card, "aclnnMm", a, b, np.zeros((m, n), float32), 0)
    assert_close(c, a.astype(float) @ b, ulps=4)


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("addend", [(83,), (1, 83), (151, 1), (151, 83), (1,)])
@pytest.mark.parametrize("k", [0, 5, 300])
def test_addends(card, k, addend, dtype):
    a, b, c = random((151, k), dtype), random((k, 83), dtype, 1), random(addend, dtype, 2)
    (y,) = card.call("aclnnAddmm", c, a, b, ONE, ONE, np.zeros((151, 83), dtype), 0)
    assert_close(y, a.astype(float) @ b.astype(float) + c.astype(float), ulps=4)


@pytest.mark.parametrize(("of_a", "of_b"), [(2, 2), (9, 9), (1, 5), (5, 1)])
def test_batches(card, of_a, of_b):
    a, b = random((of_a, 61, 70)), random((of_b, 70, 45), seed=1)
    (c,) = run(card, "aclnnBatchMatMul", a, b, np.zeros((max(of_a, of_b), 61, 45), float32), 0)
    assert_close(c, a.astype(float) @ b, ulps=4)


def test_nan_stays_in_its_row_and_column(card):
    a, b = random((15, 20)), random((20, 37), seed=1)
    a[14, 19], b[0, 36] = np.nan, np.nan
    (c,) = run(card, "aclnnMm", a, b, np.zeros((15, 37), float32), 0)
    np.testing.assert_array_equal(np.isnan(c), np.isnan(a @ b))
