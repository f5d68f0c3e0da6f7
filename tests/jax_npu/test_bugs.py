"""A bug of the compiler says that it is ours. A fault of the user's does not."""

import jax
import jax.numpy as jnp
import pytest
from jax.errors import JaxRuntimeError
from jax.experimental.layout import Format, Layout
from support import npu

from jax_npu import explain
from jax_npu._src import jax_internals
from xla_lowering import pipeline
from xla_lowering.errors import InvalidInput, Unsupported
from xla_lowering.program import Program

pytestmark = pytest.mark.usefixtures("on_npu")

X = jax.ShapeDtypeStruct((2, 3), "float32")
WAYS = {
    "jit": lambda f: jax.jit(f).lower(X).compile(),
    "explain": lambda f: explain(f, X, target="Ascend910B3"),
}
OURS = r"(?s)^INTERNAL: .*a bug in jax-npu.*report it.*JAX_NPU_DUMP.*in fail\n.*"


def failure(way, monkeypatch, error, owner, name):
    def fail(*_):
        raise error

    monkeypatch.setattr(owner, name, fail)
    with pytest.raises(Exception) as caught:
        WAYS[way](lambda x: jnp.exp(x))
    return caught


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [ValueError, KeyError, AssertionError, RecursionError])
@pytest.mark.parametrize(
    "place", [(pipeline, "import_module"), (jax_internals, "make_row_major")], ids=lambda x: x[1]
)
def test_a_bug_says_that_it_is_ours(monkeypatch, way, kind, place):
    caught = failure(way, monkeypatch, kind("the detail"), *place)
    assert caught.type is JaxRuntimeError
    caught.match(f"{OURS}{kind.__name__}: '?the detail")


def test_so_does_one_in_writing_the_program(monkeypatch):
    failure("jit", monkeypatch, ValueError(), Program, "encode").match(OURS)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (Unsupported("this", "here"), "UNIMPLEMENTED"),
        (InvalidInput("wrong"), "INVALID_ARGUMENT"),
        (MemoryError("too much"), "RESOURCE_EXHAUSTED"),
    ],
)
def test_a_refusal_stays_as_it_is(monkeypatch, error, code):
    place = pipeline, "import_module"
    assert str(failure("jit", monkeypatch, error, *place).value) == f"{code}: {error}"
    assert failure("explain", monkeypatch, error, *place).value is error


def test_a_wrong_layout_is_the_users():
    wrong = Format(Layout((0, 0)), jax.sharding.make_single_device_sharding(npu()))
    with pytest.raises(JaxRuntimeError, match=r"^INVALID_ARGUMENT: a layout's major_to_minor"):
        jax.jit(jnp.exp, out_shardings=wrong).lower(X).compile()
