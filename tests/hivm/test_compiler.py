"""What the vendor's compiler gives for a kernel, and how each failure is reported."""

import dataclasses
import os

import pytest
from support.tiled_kernels import EXP_OF_PRODUCT, SUM

from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.bisheng import cache
from xla_lowering.codegen.bisheng.bishengir import Bishengir, NotInstalled
from xla_lowering.codegen.bisheng.entry import read_entry
from xla_lowering.codegen.refusal import Mishap, Refusal

WRITES_A_BINARY = "printf image > kernel.o"


def script(path, command):
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit\n{command}\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def with_hivmc(vendor, tmp_path):
    return lambda command: dataclasses.replace(vendor, hivmc=script(tmp_path / "hivmc", command))


@pytest.mark.parametrize(
    ("source", "uses_cube", "workspace"),
    [(SUM, False, 0), (EXP_OF_PRODUCT, True, 32 * 16 * 4)],
    ids=["vector", "mixed"],
)
def test_a_binary_is_compiled_once(with_hivmc, tmp_path, source, uses_cube, workspace):
    compiler = with_hivmc(f"echo >> {tmp_path}/runs; {WRITES_A_BINARY}")
    for _ in range(2):
        assert cache.compile_cached(compiler, source) == Binary(b"image", uses_cube, workspace)
    assert (tmp_path / "runs").read_text() == "\n"


def test_another_hivmc_compiles_anew(with_hivmc):
    cache.compile_cached(with_hivmc(WRITES_A_BINARY), SUM)
    assert cache.compile_cached(with_hivmc("printf new > kernel.o"), SUM).image == b"new"


def test_hivmc_sees_the_users_installation(with_hivmc, monkeypatch, tmp_path):
    monkeypatch.setenv("BISHENG_INSTALL_PATH", str(tmp_path))
    binary = with_hivmc('printf "$BISHENG_INSTALL_PATH" > kernel.o').compile(SUM)
    assert binary.image.decode() == str(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("64", "65536", r"ub overflow, requires \d+ bits"),
        ("arith.addf", "arith.other", "'arith.other' is unknown"),
        ("%nx: i32", "%scale: f32, %nx: i32", "does not take the arguments that the runtime packs"),
    ],
)
def test_a_refusal_gives_its_reason(with_hivmc, old, new, reason):
    with pytest.raises(Refusal, match=reason):
        with_hivmc(WRITES_A_BINARY).compile(SUM.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("reinterpret_cast %arg3", "reinterpret_cast %arg1", "uses the lock"),
        ("hivm.hir.pointer_cast(", "memref.alloc(", "without an address"),
        ("constant 10 : i8", "constant 31 : i8", "task type 31"),
        ("@kernel(", "@other(", "one kernel named kernel"),
    ],
)
def test_an_entry_that_cannot_be_launched(vendor, old, new, reason):
    with pytest.raises(Refusal, match=reason):
        read_entry(SUM, vendor.lower(SUM).replace(old, new))


def test_a_refusal_by_hivmc(with_hivmc):
    with pytest.raises(Refusal, match="hivmc refused it: no such routine"):
        with_hivmc(f"{WRITES_A_BINARY}; echo 'error: no such routine'; exit 1").compile(SUM)


@pytest.mark.parametrize(
    ("command", "kind", "reason"),
    [
        ("kill -SEGV $$", Refusal, "crashed"),
        ("kill -KILL $$", Mishap, "crashed"),
        ("sleep 60", Mishap, "took more than 1 s"),
    ],
)
def test_only_a_shortage_of_the_host_is_a_mishap(tmp_path, command, kind, reason):
    with pytest.raises(Refusal, match=reason) as caught:
        Bishengir(script(tmp_path / "compiler", command), patience=1).lower(SUM)
    assert caught.type is kind


def test_running_needs_hivmc(vendor, monkeypatch, tmp_path):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(vendor.program.parent)]))
    with pytest.raises(NotInstalled, match="hivmc"):
        Bishengir.find()
    hivmc = script(tmp_path / "hivmc", "")
    assert Bishengir.find().hivmc == hivmc
