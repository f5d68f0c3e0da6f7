"""A kernel that the vendor's compiler refuses runs as its twin, and one that it takes is tried."""

import importlib.metadata
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from support import check, npu, random, run_python
from support.card_kernels import kernels_win, program
from support.fusible import PROGRAMS
from support.hivm import stand_in
from support.mock_cann import SPLIT, install

from jax_npu import explain
from jax_npu._src import compiler
from xla_lowering.codegen import recurrences
from xla_lowering.codegen.bisheng.bishengir import Bishengir, NotInstalled
from xla_lowering.codegen.refusal import Refusal

X = random((9, 20))


@pytest.fixture
def refusing(fused, monkeypatch):
    refuse = mock.Mock(side_effect=lambda kernels: [Refusal("no such op")] * len(kernels))
    monkeypatch.setattr(compiler, "_for_the_simulator", refuse)
    yield
    assert refuse.called


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_twin_computes_the_same(refusing, name):
    with kernels_win():
        check(*PROGRAMS[name])


def test_a_twin_has_the_librarys_composites(refusing):
    fn = jax.jit(lambda x: jax.nn.softmax(jax.nn.silu(x)))
    with mock.patch.object(compiler, "_announce_host_steps") as announce:
        fn(jax.device_put(X, npu()))
    (report,) = announce.call_args.args
    assert report.kernels == ["aclnnSilu", "aclnnSoftmax"]
    assert any(x.startswith("not fused") and x.endswith("no such op") for x in report.notes)


def test_a_plan_needs_no_compiler(fused, monkeypatch):
    absent = mock.Mock(side_effect=importlib.metadata.PackageNotFoundError)
    explain(jnp.exp, X)
    monkeypatch.setattr(importlib.metadata, "distribution", absent)
    with pytest.raises(NotInstalled, match=r"pip install 'jax-npu\[ascend\]'"):
        Bishengir.find()
    (kernel,) = explain(lambda x: abs(x) * x, X, target="Ascend910B").kernels
    assert kernel.startswith("fused")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_trial_finds_a_right_kernel_right(card, monkeypatch, name):
    monkeypatch.setattr(recurrences, "_LONGEST_LAUNCH", 1e-4)  # On any input, a solver may not end.
    fn, *arguments = PROGRAMS[name]
    jax.jit(fn).lower(*jax.device_put(arguments, npu())).compile()
    assert [card.objection(kernel) for kernel in card.kernels] == [None] * len(card.kernels)


def test_a_kernel_loads_and_launches_through_an_installation(vendor, tmp_path):
    home = install(tmp_path / "cann", "9.0.0", SPLIT, delay_us=300)
    (tools := home / "tools/bishengir/bin").mkdir(parents=True)
    stand_in.install(tools, program())
    result = run_python(
        f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        import jax, jax_npu, support
        from jax_npu._src import driver
        from support.hivm import stand_in

        driver._start_simulator()
        stand_in.attach()
        x, fn = support.random((9, 20)), lambda x: jax.nn.softmax(x * 2)
        support.check(fn, x)
        print(*jax_npu.explain(fn, x).kernels, len(stand_in.take_tallies()))
        """,
        JAX_NPU_DRIVER="cann",
        JAX_NPU_FUSION="on",
        ASCEND_HOME_PATH=str(home),
    )
    assert result.returncode == 0, result.stderr
    kernel, launches = result.stdout.split()
    assert kernel.startswith("fused") and int(launches) > 0
