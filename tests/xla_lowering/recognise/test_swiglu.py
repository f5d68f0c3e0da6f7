"""SwiGLU of the two halves of an array."""

import jax.numpy as jnp
import pytest
from jax import nn
from support import check, random
from support.formulas import UNFUSED, launches, with_first_gradient

pytestmark = UNFUSED
SHAPE = 2, 5, 3, 64


GATES = {
    "split": (lambda x: (lambda gate, up: nn.silu(gate) * up)(*jnp.split(x, 2, -1)), True),
    "sliced": (lambda x: x[..., 32:] * nn.silu(x[..., :32]), True),
    "the other way": (lambda x: nn.silu(x[..., 32:]) * x[..., :32], False),
    "in pairs": (lambda x: nn.silu(x[..., ::2]) * x[..., 1::2], False),
    "overlapping": (lambda x: nn.silu(x[..., :32]) * x[..., 16:48], False),
    "gelu": (lambda x: nn.gelu(x[..., :32]) * x[..., 32:], False),
}


@pytest.mark.parametrize("name", GATES)
def test_swiglu(name):
    (fn, is_swiglu), args = GATES[name], (random((2, 5, 3, 32), seed=1), random(SHAPE))
    found = launches(with_first_gradient(fn), *args)
    assert found == ["SwiGlu", "SwiGluGrad"] if is_swiglu else "SwiGlu" not in found
    check(with_first_gradient(fn), *args, tol=1e-5)


@pytest.mark.parametrize(("start", "width"), [(0, 16), (32, 16), (0, 8), (8, 24)])
def test_the_halves_of_a_part_of_each_row(start, width):
    fn = lambda x: GATES["split"][0](x[..., start : start + 2 * width])
    check(with_first_gradient(fn), random((*SHAPE[:-1], width), seed=1), random(SHAPE), tol=1e-5)


def test_swiglu_of_a_strided_array():
    check(lambda x: GATES["split"][0](x.swapaxes(0, 1)[::2, 0]), random(SHAPE), tol=1e-5)


def test_without_the_operators(without):
    without("SwiGlu", "SwiGluGrad")
    x = random(SHAPE)
    check(with_first_gradient(GATES["split"][0]), x[..., :32], x, tol=1e-5)
