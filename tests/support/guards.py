"""Tests of a finder's conditions. A formula has a keyword for each part that matters."""

import functools
import inspect

import jax
import numpy as np
import pytest

from jax_npu import explain
from support import check, random


def differentiated(fn, count=1):
    """Returns `fn` with the gradients of its first few arguments, for a cotangent that varies."""

    @functools.wraps(fn)
    def both(*args, **changes):
        y, pull_back = jax.vjp(lambda *xs: fn(*xs, *args[count:], **changes), *args[:count])
        dy = (jax.numpy.arange(y.size) % 5 - 1.5).reshape(y.shape).astype(y.dtype)
        return y, pull_back(dy)

    return both


def near_misses(formula, operators, arguments, changes, tol=2e-5):
    """Returns a test that `formula` runs on these operators, and with each change as on the CPU.

    An argument may be a shape. A change is a keyword of the formula, and what to pass for it.
    """
    arrays = [x if isinstance(x, np.ndarray | np.generic) else random(x, seed=i)
              for i, x in enumerate(arguments)]  # fmt: skip
    assert {name for change in changes for name in change} <= set(
        inspect.signature(formula).parameters
    )

    @functools.cache
    def unaltered():
        return {name.removeprefix("aclnn") for name in explain(formula, *arrays).kernels}

    @pytest.mark.parametrize("fusion", ["off"], indirect=True)
    @pytest.mark.parametrize("change", changes, ids=lambda change: "+".join(change))
    def test(fusion, change):
        assert set(operators.split()) <= unaltered(), f"unaltered, it runs on {unaltered()}"
        check(functools.partial(formula, **change), *arrays, tol=tol)

    return test


def each(**values):
    """Returns a change for each value of each keyword."""
    return [{name: value} for name in values for value in values[name]]


def same(x):
    return x
