import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, npu, random, run_on

Preset = lax.DotAlgorithmPreset


def hf32(x):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.trunc(fraction * 2**12 + np.copysign(0.5, x)), exponent - 12)


def rounded_to(dtype):
    return lambda x: x.astype(dtype).astype(np.float64)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("precision", "rounding"),
    [
        (None, rounded_to(np.float32)),
        ("highest", rounded_to(np.float32)),
        ("high", hf32),
        (("default", "high"), hf32),
        (("highest", "high"), rounded_to(np.float32)),
        (Preset.TF32_TF32_F32, hf32),
        (Preset.TF32_TF32_F32_X3, rounded_to(np.float32)),
        (Preset.BF16_BF16_F32, rounded_to(jnp.bfloat16)),
        (Preset.BF16_BF16_F32_X6, rounded_to(np.float32)),
        (Preset.F16_F16_F32, rounded_to(np.float16)),
        (Preset.F32_F32_F32, rounded_to(np.float32)),
    ],
)
def test_precision_chooses_how_operands_are_rounded(precision, rounding, batch):
    a, b = random((*batch, 9, 20)), random((*batch, 20, 7), seed=1)
    product = run_on(npu(), lambda a, b: jnp.matmul(a, b, precision=precision), a, b)
    assert_same(product, (rounding(a) @ rounding(b)).astype(np.float32))


def test_default_matmul_precision():
    a, b = random((9, 20)), random((20, 7), seed=1)
    with jax.default_matmul_precision("tensorfloat32"):
        assert_same(run_on(npu(), jnp.matmul, a, b), (hf32(a) @ hf32(b)).astype(np.float32))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_preferred_float32_is_the_sum_as_accumulated(dtype, batch):
    a, b = random((*batch, 9, 20), dtype), random((*batch, 20, 7), dtype, seed=1)
    product = run_on(npu(), lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"), a, b)
    assert_same(product, (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32))
