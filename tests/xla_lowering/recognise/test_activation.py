"""Any arithmetic that is silu or gelu is that operator, and so is its gradient."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from jax.scipy import special, stats
from support import assert_same, check, npu, random, run_on
from support.formulas import UNFUSED, launches, with_gradients

pytestmark = UNFUSED


def cubic(x):
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


def by_branches(x, negative=lambda x: jnp.exp(x) / (1 + jnp.exp(x)), at=0):
    return x * jnp.where(x >= at, 1 / (1 + jnp.exp(-x)), negative(x))


def in_float32(gate):
    return lambda x: (x.astype("float32") * gate(x.astype("float32"))).astype(x.dtype)


SILU = {
    "a quotient": lambda x: x / (1 + jnp.exp(-x)),
    "a difference": lambda x: x - x / (1 + jnp.exp(x)),
    "two powers": lambda x: x * jnp.exp(x) / (1 + jnp.exp(x)),
    "a negative power": lambda x: x * (1 + jnp.exp(-x)) ** -1.0,
    "base two": lambda x: x / (1 + jnp.exp2(x * -math.log2(math.e))),
    "tanh": lambda x: (half := x / 2) + half * jnp.tanh(half),
    "branches": by_branches,
    "expit in float32": in_float32(special.expit),
}
GELU = {
    "a sigmoid": lambda x: x * nn.sigmoid(2 * cubic(x)),
    "an exponential": lambda x: x * (1 - 1 / (1 + jnp.exp(2 * cubic(x)))),
    "folded": lambda x: x / 2 + x / 2 * jnp.tanh(0.7978845608 * x + 0.0356774081 * x * x * x),
    "erfc": lambda x: x - x * lax.erfc(x * math.sqrt(0.5)) / 2,
    "ndtr": in_float32(special.ndtr),
    "the normal distribution": in_float32(stats.norm.cdf),
}
X, DY = random((6, 40)) * 3, random((6, 40), seed=1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", SILU | GELU)
def test_spellings(name, dtype):
    fn, args = (SILU | GELU)[name], (DY.astype(dtype), X.astype(dtype))
    exact = run_on(jax.devices("cpu")[0], with_gradients(fn), *(x.astype("float32") for x in args))
    expected = jax.tree.map(lambda x: x.astype(dtype), exact)
    assert_same(run_on(npu(), with_gradients(fn), *args), expected, max(1e-4, jnp.finfo(dtype).eps))
    if jax.__version_info__ >= (0, 12) and name in ("ndtr", "the normal distribution"):
        pytest.xfail("JAX 0.12 writes ndtr as polynomials")
    if jax.__version_info__ >= (0, 12) and (name, dtype) == ("erfc", "float32"):
        pytest.xfail("in float32, JAX 0.12 takes exp(-x^2) apart bit by bit")
    operators = ["Silu", "SiluBackward"] if name in SILU else ["GeluV2", "GeluBackwardV2"]
    assert launches(with_gradients(fn), *args) == operators


OTHERS = {
    "another branch": lambda x: by_branches(x, jnp.exp),
    "another branch, further out": lambda x: by_branches(x, jnp.exp, -2),
    "zero on one side": lambda x: by_branches(x, jnp.zeros_like),
    "a frozen branch": lambda x: by_branches(x, lambda x: lax.stop_gradient(nn.sigmoid(x)), 1),
    "a frozen gate": lambda x: x * lax.stop_gradient(nn.sigmoid(x)),
    "a residual": lambda x: x / 2 + GELU["folded"](x),
    "two gates": lambda x: nn.silu(x) * nn.sigmoid(x),
    "a steeper gate": lambda x: x * nn.sigmoid(1.702 * x),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name):
    x = X.copy()
    x[0, :5] = 0, -0.0, 1, -2, np.nan
    check(with_gradients(OTHERS[name]), DY, x, tol=1e-5)
