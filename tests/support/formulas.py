"""What the tests of formulas share."""

import jax
import pytest

from jax_npu import explain

# With fusion on, a generated kernel may take a small formula with its neighbours.
UNFUSED = [
    pytest.mark.parametrize("fusion", ["off"], indirect=True),
    pytest.mark.usefixtures("fusion"),
]


def launches(fn, *args):
    return [name.removeprefix("aclnn") for name in explain(fn, *args).kernels]


def with_gradients(fn):
    """Returns a function of a cotangent and the arguments."""

    def both(cotangent, *args):
        result, pull_back = jax.vjp(fn, *args)
        return result, pull_back(cotangent)

    return both


def with_first_gradient(fn):
    return lambda cotangent, x, *rest: with_gradients(lambda x: fn(x, *rest))(cotangent, x)
