"""No pass recurses on a program's length, or takes more than linear time over it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir
from support import check, random

from xla_lowering.pipeline import Options, compile_module
from xla_lowering.target import Target

LINKS = {
    "roll": lambda x: jnp.roll(x, 1, 1),
    "append": lambda x: jnp.append(x[1:], x[:1] + 1, 0),
    "reshape_and_transpose": lambda x: x.reshape(6, 4).T,
    "pad": lambda x: jnp.pad(x[1:], ((0, 1), (0, 0))),
    "reverse": lambda x: x[::-1] + x,
    "arithmetic": lambda x: x * x,
    "convert": lambda x: x.astype("int32").astype("float32"),
    "reduce": lambda x: jnp.broadcast_to(x.sum(0), x.shape),
    "product": lambda x: x @ jnp.ones((6, 6)),
    "update": lambda x: lax.dynamic_update_slice(x, x[:1, :2], (1, 2)),
    "gather": lambda x: x[np.int32([2, 0, 3, 1])],
}


def chain(link, ops):
    """Tracing that many would take longer than compiling them."""
    one = jax.jit(link).lower(jax.ShapeDtypeStruct((4, 6), "float32")).as_text()
    length = -(-ops // one.count("stablehlo."))
    array = "tensor<4x6xf32>"
    calls = "\n".join(
        f"%x{i + 1} = call @link(%x{i}) : ({array}) -> {array}" for i in range(length)
    )
    main = f"func.func @main(%x0: {array}) -> {array} {{ {calls}\n return %x{length} : {array} }}"
    text = re.sub(r"func.func public @main", f"{main}\nfunc.func private @link", one)
    return mlir.ir.Module.parse(text, mlir.make_ir_context())


@pytest.mark.parametrize("name", LINKS)
def test_ten_thousand_ops_compile(fusion, name):
    target = Target(fuses=fusion == "on")
    assert compile_module(chain(LINKS[name], 10_000), Options(target)).program.steps


def test_a_chain_of_all_kinds_is_right(fusion):
    def fn(x):
        for link in list(LINKS.values()) * 10:
            x = link(x) % 5
        return x

    check(fn, random((4, 6), "int8").astype("float32"))
