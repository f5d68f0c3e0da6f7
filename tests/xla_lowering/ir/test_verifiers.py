"""The verifiers of graphs and of memory plans refuse what is wrong."""

import jax
import jax.numpy as jnp
import pytest

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.graph import Graph, parameter
from xla_lowering.ir.spec import Level
from xla_lowering.ir.value import Type, Value
from xla_lowering.ir.verify import BadGraph, verify
from xla_lowering.pipeline import Options, compile_module
from xla_lowering.plan import storage
from xla_lowering.plan.verify import BadPlan

X, OTHER = (parameter(Type(F32, (3, 4))) for _ in range(2))
BAD_NODES = {
    "has the wrong type": Value("add", (X, X), I32, (3, 4), {}),
    "is malformed": Value("add", (), F32, (3, 4), {}),
    "cannot have axes": Value("reduce", (X,), F32, (4,), {"kind": "add", "axes": "rows"}),
    "is no op of the level": Value("softmax", (X,), F32, (3, 4), {"axes": (1,)}),
    "of another graph": Value("add", (X, OTHER), F32, (3, 4), {}),
}


@pytest.mark.parametrize("message", BAD_NODES)
def test_a_bad_graph(message):
    with pytest.raises(BadGraph, match=message):
        verify(Graph((X,), (BAD_NODES[message],)), Level.PRIMITIVE)


def compile_verified():
    def fn(x):
        y = x @ x
        return jnp.exp(y) @ (y @ x) + y

    module = jax.jit(fn).lower(jax.ShapeDtypeStruct((8, 8), "float32")).compiler_ir()
    return compile_module(module, Options(verifies=True))


def test_buffers_that_are_merged_while_both_are_needed(monkeypatch):
    compile_verified()
    monkeypatch.setattr(storage.Plan, "_precedes", lambda *_: True)
    with pytest.raises(BadPlan, match="wants"):
        compile_verified()


def test_buffers_that_overlap_in_the_arena(monkeypatch):
    monkeypatch.setattr(storage.arena, "pack", lambda blocks: ([0] * len(blocks), 1024))
    with pytest.raises(BadPlan):
        compile_verified()


@pytest.mark.parametrize("order", [(1, 0), (0, 0, 1), (0, 1, 3), (0, 1, 2, 3)])
def test_a_transpose_needs_a_permutation(order):
    x = ops.full((2, 3, 4), 0, F32)
    with pytest.raises(ValueError, match="no permutation"):
        x.transpose(order)
