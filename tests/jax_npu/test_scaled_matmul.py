"""`jax.nn.scaled_matmul`, against NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, npu, random, run_on

# The types of the values and of the scales, and that of the product's operands.
FORMATS = [
    ("float8_e4m3fn", "float8_e8m0fnu", "bf16"),
    ("float8_e5m2", "float8_e8m0fnu", "bf16"),
    ("float4_e2m1fn", "float8_e4m3fn", "bf16"),
    ("float8_e4m3fn", "float8_e4m3fn", "bf16"),
    ("bfloat16", "float8_e5m2", "f32"),
    ("int8", "float32", "f32"),
]


def operands(values, scales):
    a, b = ((3 * random((2, rows, 64), seed=rows)).astype(jnp.dtype(values)) for rows in (5, 7))
    of_a, of_b = (np.exp(random((2, rows, 4))).astype(jnp.dtype(scales)) for rows in (5, 7))
    return a, b, of_a, of_b


def expected(a, b, of_a, of_b):
    a, b = (x.astype(float) * s.astype(float).repeat(16, -1) for x, s in ((a, of_a), (b, of_b)))
    return np.float32(a @ b.swapaxes(-1, -2))


@pytest.mark.parametrize(("values", "scales", "multiplied"), FORMATS)
def test_scaling_rounds_nothing(fusion, values, scales, multiplied):
    given = operands(values, scales)
    want = expected(*given)
    got = run_on(npu(), jax.nn.scaled_matmul, *given)
    np.testing.assert_allclose(got, want, atol=1e-6 * abs(want).max())
    text = jax.jit(jax.nn.scaled_matmul).lower(*jax.device_put(given, npu())).as_text()
    assert f"x{multiplied}>) -> tensor<2x5x7xf32>" in next(
        line for line in text.splitlines() if "stablehlo.dot_general" in line
    )


def test_a_batch_and_a_narrow_result():
    given = [x[:, None] for x in operands("float8_e4m3fn", "float8_e8m0fnu")]
    product = jax.vmap(partial(jax.nn.scaled_matmul, preferred_element_type=jnp.bfloat16))
    assert_same(run_on(npu(), product, *given), expected(*given).astype(jnp.bfloat16))


def test_blocks_must_be_whole():
    a, b, of_a, of_b = operands("float8_e4m3fn", "float8_e8m0fnu")
    with pytest.raises(ValueError, match="rows of 64 among 3 scales"):
        run_on(npu(), jax.nn.scaled_matmul, a, b, of_a[..., :3], of_b[..., :3])


@pytest.mark.parametrize(("mode", "error"), [("mxfp8", 0.06), ("nvfp4", 0.2)])
def test_scaled_dot_general_and_its_gradient(mode, error):
    def with_gradient(dot, a, b, dy):
        y, pull_back = jax.vjp(lambda a, b: dot(a, b, (((2,), (2,)), ((0,), (0,)))), a, b)
        return y, *pull_back(dy)

    def scaled(*args):
        config = jax.nn.get_scaled_dot_general_config(mode, jnp.ones(1))
        return jax.nn.scaled_dot_general(*args, configs=[config] * 3)

    given = [random((1, 32, 32), seed=seed) for seed in range(3)]
    exact = run_on(jax.devices("cpu")[0], partial(with_gradient, jax.lax.dot_general), *given)
    for got, want in zip(run_on(npu(), partial(with_gradient, scaled), *given), exact):
        assert np.linalg.norm(got - want) < error * np.linalg.norm(want)
