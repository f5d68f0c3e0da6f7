"""What happens when the vendor's compiler is absent, refuses, crashes or hangs, and its cache."""

import dataclasses
import importlib.metadata
import os
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from support import check, random, run_python
from support.mock_cann import SPLIT, install

from jax_npu import explain
from jax_npu._src import compiler
from xla_lowering.codegen.fusion.group import Code
from xla_lowering.codegen.hfusion.bishengir import Bishengir
from xla_lowering.codegen.hfusion.cache import compile_cached
from xla_lowering.target import DEFAULT_CHIP

X = random((9, 20))
SOURCE = "func.func @kernel(%arg0: tensor<8xf32>) -> (tensor<8xf32>)"
HIVM = (
    "func.func @kernel(%a {input_idx<0>}, %b {output_idx<0>}) "
    "attributes {hacc.block_dim = 7 : i64, hacc.entry, core_type<AIV>}"
)
SUCCEEDS = f"echo '{HIVM}' > module.hivm.opt.mlir; echo code > kernel.o"


def swish(x):
    return x / (1 + jnp.exp(-2 * x))


def fake(folder, script):
    path = folder / "bishengir-compile"
    path.write_text(f"#!/bin/sh\necho >> {folder}/runs\n{script}\n")
    path.chmod(0o755)
    return Bishengir(path, hivmc=path, patience=1 if "sleep" in script else 60)


def runs(folder):
    return len((folder / "runs").read_text())


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'k.mlir:1: error: no such op'; exit 1", "bishengir-compile refused it: no such op"),
        ("echo 'error: ub overflow! (why)'; exit 1", "bishengir-compile refused it: ub overflow"),
        ("kill -KILL $$", "bishengir-compile crashed: Killed"),
        ("sleep 600", "bishengir-compile took more than 1 s"),
        (f"{SUCCEEDS}; echo 'error: bad link'; exit 1", "hivmc refused it: bad link"),
        (SUCCEEDS.replace("%b", "%workspace, %b"), "did not make it one vector kernel"),
    ],
)
def test_the_group_runs_unfused_and_explain_says_why(fused, monkeypatch, tmp_path, script, reason):
    broken, lower = fake(tmp_path, script), compiler._lower
    monkeypatch.setattr(Bishengir, "find", lambda _: broken)
    report = explain(swish, X, target="Ascend910B")
    (line,) = [line for line in report.listing().splitlines() if line.startswith("not fused: ")]
    assert reason in line and __file__ in line
    assert all(kernel.startswith("aclnn") for kernel in report.kernels)
    monkeypatch.setattr(compiler, "_lower", lambda *args: lower(*args[:2], card=DEFAULT_CHIP))
    check(swish, X)


def test_the_cache(tmp_path):
    working = fake(tmp_path, SUCCEEDS)
    for _ in range(2):
        assert compile_cached(working, SOURCE) == Code(b"code\n", "kernel", 7)
    assert runs(tmp_path) == 1

    (entry,) = (tmp_path / "cache/jax-npu/kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-2])
    assert compile_cached(working, SOURCE).binary == b"code\n"
    assert compile_cached(dataclasses.replace(working, hivmc=None), SOURCE).binary == b""
    upgraded = fake(tmp_path, SUCCEEDS.replace("code", "better"))
    assert compile_cached(upgraded, SOURCE).binary == b"better\n"


def test_a_cache_that_cannot_be_written(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert compile_cached(fake(tmp_path, SUCCEEDS), SOURCE).binary == b"code\n"


def test_without_the_extra(fused, monkeypatch, tmp_path):
    explain(swish, X)
    absent = mock.Mock(side_effect=importlib.metadata.PackageNotFoundError)
    monkeypatch.setattr(importlib.metadata, "distribution", absent)
    with pytest.raises(RuntimeError, match=r"pip install 'jax-npu\[ascend\]'"):
        explain(swish, X, target="Ascend910B")
    (canns := tmp_path / "tools/bishengir/bin").mkdir(parents=True)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    assert fake(canns, SUCCEEDS).program == Bishengir.find(for_running=False).program


def test_without_hivmc_a_plan_can_be_shown_but_not_run(vendor, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    (kernel,) = explain(swish, X, target="Ascend910B").kernels
    assert kernel.startswith("fused")
    with pytest.raises(RuntimeError, match="hivmc, which is not on PATH"):
        Bishengir.find(for_running=True)


def test_the_library_keeps_what_the_compiler_is_bad_at(vendor):
    def fn(x, i):
        return jnp.argmin(swish(x), 0), x[i], swish(x).sum(0), i // 3

    report = explain(fn, X, jax.ShapeDtypeStruct((4,), "int32"), target="Ascend910B")
    library = {"aclnnMinDim", "aclnnIndexSelect", "aclnnReduceSum", "aclnnFloorDivide"}
    assert library < set(report.kernels) and "not fused" not in report.listing()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_of_full_size_fits_on_the_chip(vendor, dtype):
    def fn(x):
        return jax.nn.softmax(jnp.where(jnp.tri(1024, dtype=bool), x / 8, -1e9))

    report = explain(fn, jax.ShapeDtypeStruct((96, 1024, 1024), dtype), target="Ascend910B")
    assert report.kernels[-1].startswith("fused") and report.temp_bytes < 1 << 21


@pytest.mark.parametrize(
    ("fn", "columns", "operator"),
    [
        (jax.nn.silu, 512, "aclnnSilu"),
        (jax.nn.softmax, 512, "aclnnSoftmax"),
        (lambda x: jax.nn.softmax(x * x + 1), 128_256, "aclnnSoftmax"),
        (lambda x: jax.nn.standardize(x * x + 1, algorithm="stable"), 512, "aclnnLayerNorm"),
    ],
)
def test_the_library_keeps_what_it_does_better(vendor, fn, columns, operator):
    x = jax.ShapeDtypeStruct((64, columns), "float32")
    assert operator in explain(fn, x, target="Ascend910B").kernels


def test_a_refused_group_has_the_librarys_composites(fused, monkeypatch, tmp_path):
    monkeypatch.setattr(Bishengir, "find", lambda _: fake(tmp_path, "exit 1"))
    report = explain(lambda x: jax.nn.softmax(jax.nn.silu(x)), X, target="Ascend910B")
    assert report.kernels == ["aclnnSilu", "aclnnSoftmax"] and "not fused" in report.listing()


def test_a_target_is_unfused_by_default():
    assert explain(swish, X).kernels[0].startswith("fused")
    assert explain(swish, X, target="Ascend910B").kernels[0].startswith("aclnn")


def test_an_unknown_target():
    with pytest.raises(ValueError, match="target is 'Ascend310'; it must be one of 'Ascend910B'"):
        explain(swish, X, target="Ascend310")


@pytest.mark.parametrize(("mode", "entries"), [("on", [".o"]), ("auto", [".o", ".verdict"])])
def test_kernels_load_and_launch_through_an_installation(hivmc, tmp_path, mode, entries):
    result = run_python(
        f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        import jax, jax_npu, support
        from jax_npu._src import driver

        driver._start_simulator()
        x = support.random((9, 20))
        fn = lambda x: jax.nn.softmax(x * 2)
        support.check(fn, x)
        print(*jax_npu.explain(fn, x).kernels)
        """,
        JAX_NPU_DRIVER="cann",
        JAX_NPU_FUSION=mode,
        ASCEND_HOME_PATH=str(install(tmp_path / "cann", "9.0.0", SPLIT, delay_us=300)),
    )
    assert result.returncode == 0, result.stderr
    (kernel,) = result.stdout.split()
    assert kernel.startswith("fused")
    assert sorted(x.suffix for x in (tmp_path / "cache/jax-npu/kernels").iterdir()) == entries
