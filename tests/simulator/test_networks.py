"""The operators of neural networks, and the vector mathematics under them."""

import math

import numpy as np
import pytest
from numpy import float16, float32, int32
from support.declarations import CONSTANTS
from support.simulator_abi import Refused, Scalar

ONE = Scalar(CONSTANTS["ACL_FLOAT"], float32(1).tobytes())


def zeros(*shape, dtype=float32):
    return np.zeros(shape, dtype)


X, ROW, COLUMN, HALF = zeros(2, 3), zeros(3), zeros(2, 1), zeros(2, 3, dtype=float16)
HALF_ROW, HALF_COLUMN = HALF[0], HALF[:, :1]

REFUSALS = {
    "float64 silu": ("aclnnSilu", *[zeros(2, dtype="float64")] * 2),
    "an unknown approximation": ("aclnnGeluV2", X, 2, X),
    "an unknown approximation's name": ("aclnnGeluBackwardV2", X, X, "erf", X),
    "softmax along a missing axis": ("aclnnSoftmax", X, 2, X),
    "a cotangent that would broadcast": ("aclnnSoftmaxBackward", ROW, X, 1, X),
    "a norm of the first axis": ("aclnnLayerNorm", X, [2], None, None, 0.0, X, None, None),
    "a norm of no axis": ("aclnnLayerNorm", X, [], None, None, 0.0, X, None, None),
    "a weight unlike the bias": ("aclnnLayerNorm", HALF, [3], ROW, HALF_ROW, 0.0, HALF, None, None),
    "a narrower weight": ("aclnnRmsNorm", X, HALF_ROW, 0.0, X, COLUMN),
    "a float16 rstd": ("aclnnRmsNorm", HALF, HALF_ROW, 0.0, HALF, HALF_COLUMN),
    "a float16 weight gradient": ("aclnnRmsNormGrad", HALF, HALF, COLUMN, HALF_ROW, HALF, HALF_ROW),
    "a bias of the wrong length": ("aclnnAddmm", zeros(2), X, zeros(3, 3), ONE, ONE, X, 0),
    "too few indices": ("aclnnEmbeddingDenseBackward", X, int32([0]), 2, -1, False, X),
}


@pytest.mark.parametrize("call", REFUSALS.values(), ids=REFUSALS)
def test_refusals(card, call):
    with pytest.raises(Refused, match=r"^161002: \w"):
        card.call(*call)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_embedding_index_out_of_range_is_a_fault(card, index):
    with pytest.raises(Refused, match=r"^507015: aclnnEmbeddingDenseBackward"):
        card.call("aclnnEmbeddingDenseBackward", X, int32([0, index]), 2, -1, False, X)


def test_the_padding_row_gets_no_gradient(card):
    (table,) = card.call("aclnnEmbeddingDenseBackward", X + 1, int32([0, 1]), 2, 1, False, X)
    assert table.tolist() == [[1, 1, 1], [0, 0, 0]]


def test_long_rows_and_many_rows_keep_their_accuracy(card):
    x = np.random.default_rng(0).normal(100, 1, (300, 5000)).astype(float32)
    column, row = zeros(300, 1), zeros(5000)
    y, mean, rstd = card.call("aclnnLayerNorm", x, [5000], None, None, 0.0, x, column, column)
    wide = x.astype("float64")
    unit = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    np.testing.assert_allclose(y, unit, atol=5e-5)
    inputs = y, x, [5000], mean, rstd, row + 1, None, [True] * 3
    dx, dweight, dbias = card.call("aclnnLayerNormBackward", *inputs, x, row, row)
    np.testing.assert_allclose(dx, 0, atol=1e-4)  # A norm does not change along its own result.
    np.testing.assert_allclose([dweight, dbias], [(y * unit).sum(0), y.sum(0)], atol=1e-3)


@pytest.mark.parametrize("length", [1, 31, 41, 64, 203])
def test_rows_with_tails(card, length):
    x = np.random.default_rng(0).normal(0, 30, (5, length)).astype(float32)
    x[1, -1] = np.nan
    wide, column = x.astype("float64"), zeros(5, 1)
    powers = np.exp(wide - wide.max(1, keepdims=True))
    (y,) = card.call("aclnnSoftmax", x, 1, x)
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), 2e-5, 1e-44)
    y, *_ = card.call("aclnnLayerNorm", x, [length], None, None, 1.0, x, column, column)
    unit = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1)
    np.testing.assert_allclose(y, unit, atol=1e-6)


FUNCTIONS = {
    "aclnnExp": np.exp,
    "aclnnSin": np.sin,
    "aclnnCos": np.cos,
    "aclnnExpm1": np.expm1,
    "aclnnLog1p": np.log1p,
    "aclnnErf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("operator", FUNCTIONS)
def test_float32_functions_are_within_three_units_in_the_last_place(card, operator):
    turns = np.pi / 2 * np.arange(1, 6e6, 601)
    x = float32([*np.geomspace(1e-44, 1e7, 20_000), *np.linspace(0, 5, 20_000), *turns, np.inf])
    x = np.concatenate([x, -x, float32([np.nan, -1])])
    (actual,) = card.call(operator, x, x)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[operator](x.astype("float64")).astype(float32)
    np.testing.assert_array_max_ulp(actual[expected == expected], expected[expected == expected], 3)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    np.testing.assert_array_equal(np.signbit(actual[x == 0]), np.signbit(expected[x == 0]))
