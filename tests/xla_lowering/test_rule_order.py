"""Renaming a file changes the order in which it is loaded. That must change no plan."""

import pytest
from support import run_python

from xla_lowering.ir.value import Rules

SCRIPT = """
import os, pkgutil, sys

listed = pkgutil.iter_modules
pkgutil.iter_modules = lambda *path: list(listed(*path))[:: int(os.environ["DIRECTION"])]

import jax, jax.numpy as jnp, jax_npu
from xla_lowering import pipeline
from xla_lowering.ir.table import Table

for name, module in sorted(sys.modules.items()):
    for table in vars(module).values() if name.startswith("xla_lowering") else ():
        if isinstance(table, Table):
            for op in sorted(table):
                print(name, op, [getattr(rule, 'func', rule).__name__ for rule in table[op]])

def loss(w, x, labels):
    x = jax.nn.gelu(jax.nn.standardize(x @ w + w[0]))
    x = jax.nn.dot_product_attention(*[x.reshape(1, 8, 2, 4)] * 3, is_causal=True).reshape(8, 8)
    return (jax.nn.log_softmax(jnp.sin(x)) * jax.nn.one_hot(~labels % 8, 8)).sum()

x = jax.ShapeDtypeStruct((8, 8), "float32")
print(jax_npu.explain(jax.grad(loss), x, x, jax.ShapeDtypeStruct((8,), "int32")).listing())
"""


def test_loading_the_files_backwards_changes_no_table_and_no_plan():
    forwards, backwards = (
        run_python(SCRIPT, DIRECTION=direction, JAX_NPU_FUSION="off") for direction in ("1", "-1")
    )
    assert "blind_to_sign" in forwards.stdout and "aclnnAddmm" in forwards.stdout, forwards.stderr
    assert forwards.stdout == backwards.stdout


def rule_in(module):
    def rule(out, x):
        return None

    rule.__module__ = module
    return rule


def test_rules_of_two_files_need_priorities():
    rules, first, second = Rules(), rule_in("a"), rule_in("b")
    rules("negate")(first)
    with pytest.raises(ValueError, match="both take negate"):
        rules("negate")(rule_in("b"))
    rules("negate", priority=1)(second)
    assert rules["negate"] == [second, first]
