"""Cases for `check` that go wrong in each of the ways in which a card might."""

import os
import time

import jax.numpy as jnp
from jax import lax

from jax_npu._src import driver
from jax_npu._src.check.case import Case


def _when_unfused(mishap):
    def function(x):
        if os.environ["JAX_NPU_FUSION"] == "off":
            mishap()
        return jnp.exp(x)

    return function


def _fail_next_launch():
    driver.configure_simulator(fail_call="aclnnExp", fail_in=1)


def catalogue():
    functions = {
        "fault": _when_unfused(_fail_next_launch),
        "crash": _when_unfused(lambda: os._exit(9)),
        "hang": _when_unfused(lambda: time.sleep(600)),
        "wrong": lambda x: lax.platform_dependent(x, cpu=jnp.abs, default=jnp.negative),
        "right": jnp.exp,
    }
    return [Case(title, function, "float32", [(8,)]) for title, function in functions.items()]
