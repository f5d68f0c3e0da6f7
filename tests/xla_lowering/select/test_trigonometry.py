import jax.numpy as jnp
import numpy as np
import pytest
from support import check, npu, random, run_on

# Every exponent, with both signs.
ANGLES = np.float32(np.ldexp(random((8, 140)).clip(-1.9, 1.9), np.arange(-12, 128)))
ANGLES[0, :7] = np.nan, np.inf, -np.inf, -0.0, 1e7, 65504, np.finfo(np.float32).max


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("function", [jnp.sin, jnp.cos])
def test_angles_of_every_size(fusion, function, dtype):
    check(function, ANGLES.astype(dtype))


def test_tangents_of_every_size(fusion):
    # Near a pole the last bit of the reduced angle counts, so compare the angles.
    with np.errstate(invalid="ignore"):
        expected = np.arctan(np.tan(np.float64(ANGLES)))
    np.testing.assert_allclose(np.arctan(run_on(npu(), jnp.tan, ANGLES)), expected, atol=4e-7)


def test_logarithm_of_a_view_with_short_last_axes(unfused):
    check(lambda x: jnp.log(x[:, :2, :2]), np.full((250_001, 3, 3), 2, np.float32))
