"""One program for each thing that depends on the host's processor. .ci/aarch64 runs them too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, npu, random, run_on

X, Y = random((33, 47)), random((47, 21), seed=1)
WORDS = random((33, 47), np.int32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def halves(dtype):
    x = X.astype(dtype)
    return lambda x: x * x, x, (x.astype(np.float32) ** 2).astype(dtype)


# The function, its argument, and NumPy's answer.
CASES = {
    "constants in a kernel": (lambda x: jax.nn.softmax(jnp.tanh(x)), X, softmax(np.tanh(X))),
    "calls out of a kernel": (lambda x: lax.rem(abs(x), 0.3), X, np.fmod(abs(X), np.float32(0.3))),
    "float16": halves(np.float16),
    "bfloat16": halves(jnp.bfloat16),
    "the sign of char": (lambda w: w.astype("int8") // 3, WORDS, WORDS.astype(np.int8) // 3),
    "saturation": (
        lambda x: (x * 200).astype("uint8"),
        X,
        np.clip(X * 200, 0, 255).astype(np.uint8),
    ),
    "matmul": (lambda x: x @ Y, X, X @ Y),
    "skinny matmul": (lambda x: x[:2] @ Y, X, X[:2] @ Y),
    "a wide matmul": (lambda x: x[:5] @ jnp.tile(Y, 600), X, X[:5] @ np.tile(Y, 600)),
    "LAPACK": (jnp.linalg.svdvals, X, np.linalg.svdvals(X)),
    "threads": (lambda w: jnp.tile(w, (99, 1)).max(0), WORDS, WORDS.max(0)),
    "a loop": (
        lambda x: lax.while_loop(lambda x: x.min() < 0, lambda x: x + 8, x),
        X,
        X + 8,
    ),
}


@pytest.mark.parametrize(("fn", "x", "expected"), CASES.values(), ids=CASES)
def test_program(fusion, fn, x, expected):
    assert_same(run_on(npu(), fn, x), expected, tol=1e-5)
