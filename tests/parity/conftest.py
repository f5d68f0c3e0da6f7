import jax
import pytest


@pytest.fixture(params=["eager", "jitted"])
def staged(request, fusion):
    """Wraps a function, so that a test runs eager and jitted in both fusion modes."""
    return jax.jit if request.param == "jitted" else lambda fn: fn
