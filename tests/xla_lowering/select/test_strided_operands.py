"""Some operators refuse a strided input. A plan must copy it, whichever pass left it strided."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import check, random

from jax_npu import explain

# Each makes an array of the given shape, as a view of one that it describes.
VIEWS = {
    "the last position": (lambda n, m: (n, 3, m), lambda x, _: x[:, -1]),
    "some columns": (lambda n, m: (n, m + 7), lambda x, _: x[:, 7:]),
    "a transpose": (lambda n, m: (m, n), lambda x, _: x.T),
    # The layout of these is chosen after the operator is.
    "a transpose, then an op": (lambda n, m: (m, n), lambda x, _: -x.T),
    "a broadcast": (lambda n, m: (m,), jnp.broadcast_to),
    "a broadcast, then an op": (lambda n, m: (m,), lambda x, shape: -jnp.broadcast_to(x, shape)),
}


def loss(logits, labels):
    return nn.logsumexp(logits, -1) - logits[jnp.arange(len(labels)), labels[:, 1]]


def swiglu(x):
    return nn.silu(x[:, :32]) * x[:, 32:]


def swiglu_gradient(dy, x):
    return jax.vjp(swiglu, x)[1](dy)


def decode(q, k, v):
    return nn.dot_product_attention(q.reshape(4, 1, 1, 32), k, v)


def grouped_weights(scale, x, codes):
    return x @ (codes.astype(x.dtype).reshape(4, 32, 48) * scale[:, None]).reshape(128, 48)


def weights(codes, x, scale):
    return grouped_weights(scale, x, codes)


def experts(x, w):
    return lax.ragged_dot(x, w, jnp.array([5, 0, 7]))


HALF = jnp.bfloat16
LABELS = np.arange(12, dtype=np.int64).reshape(6, 2)
ROWS, CACHE = random((5, 128), HALF) / HALF(512), random((4, 9, 1, 32), HALF)
# The operator, a program, the shape and type of its first operand, and its others.
PROGRAMS = [
    ("CrossEntropyLoss", loss, (6, 40), "float32", [LABELS]),
    ("SwiGluGrad", swiglu_gradient, (6, 32), "float32", [random((6, 64))]),
    ("IncreFlashAttentionV4", decode, (4, 32), HALF, [CACHE, -CACHE]),
    ("WeightQuantBatchMatmulV2", grouped_weights, (4, 48), HALF, [ROWS, random((128, 48), "int8")]),
    ("WeightQuantBatchMatmulV2", weights, (128, 48), "int8", [ROWS, random((4, 48), HALF)]),
    ("GroupedMatmulV5", experts, (12, 16), "float32", [random((3, 16, 8))]),
]
# These are found only where the two halves are those of a whole array.
OF_WHOLE_ARRAYS = [
    ("SwiGlu", swiglu, (6, 64), "float32", []),
    ("SwiGluGrad", lambda x, dy: swiglu_gradient(dy, x), (6, 64), "float32", [random((6, 32))]),
]
CASES = [(program, view) for program in PROGRAMS for view in VIEWS]
CASES += [(program, "a transpose, then an op") for program in OF_WHOLE_ARRAYS]


@pytest.mark.parametrize("fusion", ["off"], indirect=True)
@pytest.mark.parametrize(("program", "view"), CASES, ids=[f"{x[0]}, {view}" for x, view in CASES])
def test_a_strided_operand(fusion, x64, program, view):
    (operator, function, shape, dtype, others), (stored, look) = program, VIEWS[view]
    arguments = random(stored(*shape), dtype), *others

    def on_a_view(x, *others):
        return function(look(x, shape), *others)

    check(on_a_view, *arguments)
    assert f"aclnn{operator}" in explain(on_a_view, *arguments).kernels
