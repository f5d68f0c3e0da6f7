"""A formula with one constant changed is another formula, in every mix of types."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import assert_same, npu, random, run_on
from support.formulas import UNFUSED

from jax_npu import explain

pytestmark = UNFUSED


def mean(x, count):
    return x.sum(-1, keepdims=True) / count


def softmax(x, c):
    e = jnp.exp(c(1) * (x - lax.stop_gradient(x.max(-1, keepdims=True))))
    return c(1) * e / (c(1) * e.sum(-1, keepdims=True))


def log_softmax(x, c):
    x = x - lax.stop_gradient(x.max(-1, keepdims=True))
    return c(1) * x - c(1) * jnp.log(jnp.exp(c(1) * x).sum(-1, keepdims=True))


def layer_norm(x, c):
    centred = c(1) * x - mean(x, c(WIDTH))
    return c(1) * centred * lax.rsqrt(mean(centred * centred, c(WIDTH)) + 1e-5)


# Each takes its constants from `c`.
FORMULAS = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "layer norm": layer_norm,
    "RMS norm": lambda x, c: x * c(1) * lax.rsqrt(mean(x * x, c(WIDTH)) + 1e-6),
    "silu": lambda x, c: x * c(1) * nn.sigmoid(c(1) * x),
    "sigmoid": lambda x, c: c(1) / (c(1) + jnp.exp(-(c(1) * x))),
    "gelu": lambda x, c: (
        c(0.5) * x * (c(1) + jnp.tanh(c(math.sqrt(2 / math.pi)) * (x + c(0.044715) * x**3)))
    ),
    "exact gelu": lambda x, c: x * (lax.erf(x * c(math.sqrt(0.5))) + c(1)) * c(0.5),
}
OPERATORS = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "silu": "Silu", "gelu": "GeluV2"}
OPERATORS |= {"layer norm": "LayerNorm", "RMS norm": "RmsNorm", "sigmoid": "Sigmoid"}
OPERATORS |= {"exact gelu": "GeluV2"}
WIDTH = 64
FLOATS = "float32", "bfloat16", "float16"


def altered(name, which, factor, stored, computed):
    def fn(x):
        count = iter(range(99))
        constant = lambda value: value * factor if next(count) == which else value
        return FORMULAS[name](x.astype(computed), constant)

    return lambda x: fn(x.astype(stored))


def constants_of(name):
    taken = []
    jax.eval_shape(lambda x: FORMULAS[name](x, lambda c: taken.append(c) or c), X)
    return len(taken)


X = random((512, WIDTH)) + 0.5
# Each constant takes its turn with another of these: the steps, and the two types.
CHANGES = itertools.cycle(zip([2, -3, 4, 20, -2], itertools.cycle(FLOATS), FLOATS[::-1] + FLOATS))
CASES = [
    (name, which, *change)
    for name in FORMULAS
    for which in range(constants_of(name))
    for change in ((4, "float32", "float32"), next(CHANGES))
]


@pytest.mark.parametrize(("name", "which", "steps", "stored", "computed"), CASES)
def test_a_changed_constant_counts(name, which, steps, stored, computed):
    """Rounding hides so small a change in any one element, but not in many."""
    unaltered = explain(altered(name, which, 1, stored, computed), X)
    assert f"aclnn{OPERATORS[name]}" in unaltered.kernels
    factor = 1 + steps * max(float(jnp.finfo(computed).eps), 1e-4)
    exact, changed = (
        run_on(jax.devices("cpu")[0], altered(name, which, each, stored, "float32"), X)
        for each in (1, factor)
    )
    ours = run_on(npu(), altered(name, which, factor, stored, computed), X).astype("float32")
    if np.abs(changed - exact).mean() > abs(factor - 1) * np.abs(exact).mean() / 5:
        assert np.vdot(ours - exact, changed - exact) > np.vdot(*[changed - exact] * 2) / 2
    else:  # The formula hardly depends on this constant.
        assert_same(ours, changed, 8 * float(jnp.finfo(computed).eps))


def rounded(x):
    return x.astype("bfloat16").astype("float32")


def unit(x):
    return x * lax.rsqrt(mean(x * x, WIDTH) + 1e-6)


def powers(x):
    return jnp.exp(x - x.max(-1, keepdims=True))


RESIDUES = {
    "of the powers": lambda x: powers(x) - rounded(powers(x)),
    "of the total": lambda x: (lambda t: (t - rounded(t)) * powers(x))(mean(powers(x), 1)),
    "of a norm": lambda x: unit(x) - rounded(unit(x)),
    "of a gate": lambda x: (lambda t: t - rounded(t))(1 + jnp.exp(-x)),
    "beside a softmax": lambda x: (
        (powers(x) + 100 * (powers(x) - rounded(powers(x)))) / mean(powers(x), 1)
    ),
}


def op_by_op(fn, x):
    """Under `jit`, XLA:CPU may skip a rounding."""
    return np.asarray(fn(jax.device_put(x, jax.devices("cpu")[0])))


@pytest.mark.parametrize("stored", ["float32", "float16"])
@pytest.mark.parametrize("name", RESIDUES)
def test_what_rounding_leaves_is_no_formula(name, stored):
    fn = lambda x: RESIDUES[name](x.astype("float32"))
    ours, theirs = run_on(npu(), fn, X.astype(stored)), op_by_op(fn, X.astype(stored))
    # A last bit can tip a rounding the other way, in a few elements.
    assert np.median(abs(ours - theirs)) < 1e-6 < np.median(abs(theirs))


def test_float32_that_is_rounded_inside_a_formula_stays_so():
    fn = lambda x: rounded(powers(x)) / mean(powers(x), 1)
    assert np.median(abs(run_on(npu(), fn, X) / op_by_op(fn, X) - 1)) < 1e-6
