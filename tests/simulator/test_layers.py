"""The other large operators of a language model, against torch in float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float16, float32, int64
from support import random
from support.operator_calls import assert_close, call
from support.simulator_abi import Refused

torch = pytest.importorskip("torch")
functional = torch.nn.functional

floats = pytest.mark.parametrize("dtype", [float32, bfloat16, float16])


def wide(x):
    return torch.tensor(x.astype(float))


def value_and_gradient(function, x, dy):
    x = wide(x).requires_grad_()
    y = function(x)
    return y.detach(), torch.autograd.grad(y, x, wide(dy))[0]


def zeros(*shape, dtype=float32):
    return np.zeros(shape, dtype)


@floats
@pytest.mark.parametrize(
    ("mode", "table"),
    [(0, (1, 50, 1)), (0, (2, 50, 1)), (0, (2, 50, 3)), (1, (1, 50, 1)), (1, (1, 1, 3))],
)
def test_rotation(card, mode, table, dtype):
    x, dy = random((2, 2, 50, 3, 22), dtype)
    cos, sin = random((2, *table, 22), dtype, 1)

    def rotate(x):
        a, b = x.chunk(2, -1) if mode == 0 else (x[..., ::2], x[..., 1::2])
        turned = torch.stack([-b, a], mode - 2).flatten(-2)
        return x * wide(cos) + turned * wide(sin)

    y, dx = value_and_gradient(rotate, x, dy)
    assert_close(*call(card, "aclnnRotaryPositionEmbedding", x, cos, sin, mode, x), y)
    arguments = dy, cos, sin, None, mode, x, cos, sin
    ours, *unwritten = call(card, "aclnnRotaryPositionEmbeddingGrad", *arguments)
    assert_close(ours, dx)
    assert np.isnan(np.array(unwritten, float)).all()


@floats
@pytest.mark.parametrize(("axis", "half"), [(-1, (6, 5, 32)), (0, (3, 5, 64))])
def test_swiglu(card, axis, half, dtype):
    def gate(x):
        a, b = x.chunk(2, axis)
        return functional.silu(a) * b

    x, dy = random((6, 5, 64), dtype), random(half, dtype, 1)
    y, dx = value_and_gradient(gate, x, dy)
    assert_close(*call(card, "aclnnSwiGlu", x, axis, dy), y)
    assert_close(*call(card, "aclnnSwiGluGrad", dy, x, axis, x), dx)


@floats
@pytest.mark.parametrize("row", [(37,), (5, 37)])
def test_a_sum_and_its_norm(card, row, dtype):
    (a, b), weight = random((2, 300, 5, 37), dtype), random(row, dtype, 1)
    axes, total = list(range(-len(row), 0)), wide(a) + wide(b)
    rstd = (total.square().mean(axes, True) + 0.01).rsqrt()
    results = call(card, "aclnnAddRmsNorm", a, b, weight, 0.01, a, zeros(*rstd.shape), a)
    assert_close(results[0], functional.rms_norm(total, row, wide(weight), 0.01))
    assert_close(results[1], rstd, ulps=2**11 if dtype is float16 else 2)
    np.testing.assert_array_equal(results[2], a + b)


def cross_entropy(x, labels):
    loss, nothing = zeros(len(x), dtype=x.dtype), zeros(0, dtype=x.dtype)
    options = None, "none", -100, 0.0, 0.0, False
    return "aclnnCrossEntropyLoss", x, labels, *options, loss, x, nothing, nothing


@floats
def test_cross_entropy(card, dtype):
    x, dy = (3 * random((70, 1001))).astype(dtype), random(70, dtype, 1)
    labels = np.arange(70) * 14 + 1
    x[:, 0] = -np.inf
    theirs = lambda x: functional.cross_entropy(x, torch.tensor(labels), reduction="none")
    loss, dx = value_and_gradient(theirs, x, dy)
    ours, log_p, *_ = call(card, *cross_entropy(x, labels))
    assert_close(ours, loss)
    assert_close(log_p[:, 1:], wide(x).log_softmax(1)[:, 1:])
    options = None, None, None, "none", -100, 0.0, 0.0
    assert_close(*call(card, "aclnnCrossEntropyLossGrad", dy, log_p, labels, *options, x), dx, 4)


def adam_w(p, m, v, gradient, step):
    options = 0.125, 0.875, 0.75, 0.25, 2**-5, False, False
    return "aclnnApplyAdamWV2", p, m, v, None, gradient, step, *options


@pytest.mark.parametrize(
    ("dtype", "of_gradient", "of_step"),
    [(float32, float32, int64), (float32, bfloat16, float32), (bfloat16, bfloat16, int64)],
)
def test_adam_w(card, dtype, of_gradient, of_step):
    state = [random((9, 41), dtype), *[zeros(9, 41, dtype=dtype)] * 2]
    theirs = wide(state[0])
    optimiser = torch.optim.AdamW([theirs], 0.125, (0.875, 0.75), 2**-5, 0.25)
    for step in range(3):
        gradient = random((9, 41), of_gradient, 1 + step)
        state = call(card, *adam_w(*state, gradient, np.array(step, of_step)))
        theirs.grad = wide(gradient)
        optimiser.step()
    moments = optimiser.state[theirs]
    for ours, expected in zip(state, [theirs, moments["exp_avg"], moments["exp_avg_sq"]]):
        assert_close(ours, expected, ulps=3)


def top_k(x, k, axis=-1, largest=True):
    values = x.take(range(k), axis)
    return "aclnnTopk", x, k, axis, largest, True, values, np.zeros(values.shape, int64)


@floats
@pytest.mark.parametrize(("k", "axis"), [(0, 1), (1, 1), (7, -1), (50, 1), (900, 1), (3, 0)])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(card, k, axis, largest, dtype):
    x = random((5, 900), dtype)
    values, indices = call(card, *top_k(x, k, axis, largest))
    np.testing.assert_array_equal(values.astype(float), wide(x).topk(k, axis, largest).values)
    np.testing.assert_array_equal(np.take_along_axis(x, indices, axis), values)
    assert np.diff(np.sort(indices, axis), axis=axis).all()


def test_top_k_takes_the_last_of_equals_and_no_nan(card):
    _, indices = call(card, *top_k(float32([2, 1, np.nan, 2, 1, 0, 1]), 3))
    assert list(indices) == [3, 0, 6]


def rotation(shape, table, mode=0, dtype=float32):
    tables = [zeros(*table, dtype=dtype)] * 2
    return "aclnnRotaryPositionEmbedding", zeros(*shape), *tables, mode, zeros(*shape)


X, HALF = zeros(2, 6), zeros(2, 6, dtype=float16)
REFUSALS = {
    "tables of another type": (rotation((1, 2, 1, 4), (1, 2, 1, 4), 0, float16), "no kernel"),
    "half a table": (rotation((1, 2, 1, 4), (1, 2, 1, 2)), "last axes"),
    "pairs by batch": (rotation((2, 3, 4, 4), (2, 3, 1, 4), 1), "fit none"),
    "a large batch": (rotation((1000, 2, 2, 4), (1, 2, 1, 4)), "too many heads"),
    "few positions": (rotation((4, 8, 2, 16), (1, 1, 2, 16)), "for its positions"),
    "an odd gate": (("aclnnSwiGlu", zeros(2, 5), 1, zeros(2, 2)), "split in two"),
    "a strided gate": (("aclnnSwiGlu", X.T, 1, zeros(6, 1)), "not contiguous"),
    "a short gradient": (("aclnnSwiGluGrad", zeros(2, 3), X, 1, X), "64-byte"),
    "a wide weight": (("aclnnAddRmsNorm", HALF, HALF, X[0], 0.0, HALF, zeros(2, 1), HALF), "types"),
    "int32 labels": (cross_entropy(X, zeros(2, dtype=np.int32)), "no kernel"),
    "a label too large": (cross_entropy(X, int64([0, 6])), "^507015"),
    "an ignored label": (cross_entropy(X, int64([0, -100])), "^507015"),
    "an int32 step": (adam_w(X, X, X, X, zeros(1, dtype=np.int32)), "no kernel"),
    "narrow moments": (adam_w(X, HALF, HALF, X, zeros(1)), "types"),
    "the top of integers": (top_k(zeros(4, dtype=np.int32), 2), "no kernel"),
}


ROWS, COLUMN, WEIGHT = zeros(4, 32), zeros(4, 1), zeros(32)
# A call, and the arguments whose strides some release refuses or ignores.
CONTIGUOUS = [
    (cross_entropy(ROWS, zeros(4, dtype=int64)), [1, 2, 9, 10]),
    (("aclnnSwiGluGrad", zeros(4, 16), ROWS, 1, ROWS), [1, 2, 4]),
    (("aclnnRmsNorm", ROWS, WEIGHT, 0.01, ROWS, COLUMN), [4, 5]),
    (("aclnnAddRmsNorm", ROWS, ROWS, WEIGHT, 0.01, ROWS, COLUMN, ROWS), [5, 6, 7]),
    (("aclnnRmsNormGrad", ROWS, ROWS, COLUMN, WEIGHT, ROWS, WEIGHT), [5, 6]),
]


@pytest.mark.parametrize(("arguments", "positions"), CONTIGUOUS, ids=[x[0] for x, _ in CONTIGUOUS])
def test_generated_operators_and_strides(card, arguments, positions):
    call(card, *arguments)
    for i in positions:
        strided = np.repeat(arguments[i], 2, 0)[::2]
        with pytest.raises(Refused, match="not contiguous"):
            call(card, *arguments[:i], strided, *arguments[i + 1 :])


@pytest.mark.parametrize(("arguments", "complaint"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(card, arguments, complaint):
    with pytest.raises(Refused, match=complaint):
        call(card, *arguments)
