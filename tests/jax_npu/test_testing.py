"""`assert_parity`, and arrays to and from torch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import npu, random

import jax_npu
from jax_npu.testing import assert_parity

torch = pytest.importorskip("torch")

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8", "bool", "complex64"])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T[::2], lambda x: x[0, 0], lambda x: x[:0]]
)
def test_to_torch_and_back(dtype, view):
    x = random((3, 4), dtype)
    tensor = jax_npu.to_torch(jax.device_put(x, npu()))
    assert tensor.dtype == getattr(torch, dtype)
    back = jax_npu.from_torch(view(tensor))
    assert back.devices() == {npu()}
    np.testing.assert_array_equal(np.asarray(back), view(x), strict=True)


def test_an_integer_is_never_narrowed_in_silence():
    with pytest.raises(OverflowError, match="4294967296 does not fit in int32"):
        jax_npu.from_torch(torch.tensor([1, 1 << 32]))


def test_pytrees_and_gradients():
    args = {"w": random((3, 2)), "x": [X, 2.0]}
    model = lambda tanh: lambda a: {"y": tanh(a["x"][0] @ a["w"]) * a["x"][1]}
    assert_parity(model(jnp.tanh), model(torch.tanh), args, grad=True)


@pytest.mark.parametrize(
    ("ours", "theirs", "options", "message"),
    [
        (
            lambda x: x.at[1, 1:].add(jnp.array([1, 3])),
            lambda x: x,
            {},
            r"2 of 6 elements differ .* index \(1, 2\): the NPU gave 8.0, and torch 5.0",
        ),
        (
            lambda x: x.astype(int) + 10**9,
            lambda x: x.int() + 10**9 + 1,
            {"rtol": 1, "atol": 1},
            "compared exactly",
        ),
        (lambda x: x / x, lambda x: x * 0 + 1, {}, "the NPU gave nan"),
        (lambda x: x.T, lambda x: x, {}, r"the shape \(3, 2\)"),
        (lambda x: x.astype("float16"), lambda x: x, {}, "the type float16"),
        (jax.lax.stop_gradient, lambda x: x * 1, {"grad": True}, "the gradient of args"),
        (lambda x: jax.device_put(x, jax.devices("cpu")[0]), lambda x: x, {}, "not computed on"),
    ],
)
def test_a_mismatch(ours, theirs, options, message):
    with pytest.raises(AssertionError, match=message):
        assert_parity(ours, theirs, X, **options)
