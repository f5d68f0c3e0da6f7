"""The kernels' programs on the simulator, and what a card would launch and move for some."""

import jax
import jax.numpy as jnp
import pytest
from support import check, npu, random
from support.card_kernels import kernels_win
from support.fusible import PROGRAMS

from benchmarks import kernels
from jax_npu import explain
from jax_npu._src.settings import settings
from xla_lowering.codegen import fusion

pytestmark = pytest.mark.usefixtures("fused")


@pytest.mark.parametrize("name", PROGRAMS)
def test_values(name):
    fn, *arguments = PROGRAMS[name]
    with kernels_win():
        assert any(x.startswith("fused") for x in explain(fn, *arguments).kernels)
        check(fn, *arguments)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_simulator_runs_the_plan_of_its_card(name):
    fn, *arguments = PROGRAMS[name]
    own = explain(fn, *arguments)
    compiled = jax.jit(fn).lower(*jax.device_put(arguments, npu())).compile()
    assert own.listing() == explain(fn, *arguments, target="Ascend910B1").listing()
    assert own.temp_bytes == compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("name", kernels.FUNCTIONS)
def test_kernels_and_bytes(name):
    (section,) = kernels.sections(name.__eq__)
    (target,) = section.targets
    assert target.met, target


@pytest.mark.parametrize(
    ("fn", "columns", "operator"),
    [
        (jax.nn.silu, 512, "aclnnSilu"),
        (jax.nn.softmax, 512, "aclnnSoftmax"),
        (lambda x: jax.nn.standardize(x * x + 1, algorithm="stable"), 512, "aclnnLayerNorm"),
        (jnp.flip, 512, "aclnnFlip"),
    ],
)
def test_the_library_keeps_what_it_does_as_well(fn, columns, operator):
    assert operator in explain(fn, jax.ShapeDtypeStruct((4096, columns), "float32")).kernels


def test_a_kernel_that_copies_single_elements_says_so():
    report = explain(lambda x, i: x[i] * 2 + 1, random(100_000), random(64, "int32"))
    assert any("copies single elements" in note for note in report.notes)


def test_a_bug_in_the_writer_costs_only_speed(monkeypatch):
    fn, x = lambda x: jax.nn.softmax(x * x) + 1, random((5, 321))
    monkeypatch.setattr(fusion, "fuse", lambda *_: 1 / 0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        explain(fn, x)
    monkeypatch.setenv("JAX_NPU_VERIFY", "off")
    settings.cache_clear()
    check(fn, x)
    assert any("a bug of ours" in note for note in explain(fn, x).notes)
