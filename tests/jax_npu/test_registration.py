"""What a program sees that has not imported jax_npu, and the settings."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax.errors import JaxRuntimeError
from support import npu, run_python

from jax_npu._src.settings import settings

SHOW = """
    import sys, jax
    print(jax.default_backend(), jax.devices("npu")[0].device_kind, "llvmlite" in sys.modules)
"""


@pytest.fixture
def set_variable(monkeypatch):
    def set_variable(name, value):
        monkeypatch.setenv(name, value)
        settings.cache_clear()

    npu()
    yield set_variable
    settings.cache_clear()


@pytest.mark.parametrize(("env", "default"), [({}, "cpu"), ({"JAX_PLATFORMS": "npu,cpu"}, "npu")])
def test_the_simulator_is_the_default_only_when_asked(env, default):
    run = run_python(SHOW, **env)
    assert run.stdout.startswith(f"{default} Ascend910B")
    assert run.stdout.endswith(" (simulated) False\n") and not run.stderr


def test_cann_that_fails_to_load_is_an_error(tmp_path):
    run = run_python(SHOW, JAX_NPU_DRIVER="cann", ASCEND_HOME_PATH=str(tmp_path))
    assert run.returncode == 1 and str(tmp_path) in run.stderr


def test_the_simulator_reports_the_chip_that_is_set():
    run = run_python(
        "import jax; print(jax.devices('npu')[0].device_kind)", JAX_NPU_SIM_CHIP="Ascend910B4"
    )
    assert run.stdout.startswith("Ascend910B4")


def test_compiler_options_are_checked(on_npu):
    negate = lambda **options: jax.jit(jnp.negative, compiler_options=options)(1.0)
    assert negate(xla_embed_ir_in_executable=True) == -1
    with pytest.raises(JaxRuntimeError, match="No such compile option: 'xla_speed'"):
        negate(xla_speed=11)
    with pytest.raises(JaxRuntimeError, match="'maybe' is not a valid bool"):
        negate(xla_embed_ir_in_executable="maybe")


def test_dump(set_variable, tmp_path, on_npu):
    set_variable("JAX_NPU_DUMP", str(tmp_path))
    jax.jit(lambda x: jnp.exp(x))(1.0)
    (folder,) = tmp_path.glob("*lambda*")
    stages = {path.stem.partition("-")[2]: path.read_text() for path in folder.iterdir()}
    assert {"stablehlo", "import", "select", "plan"} <= stages.keys()
    assert "stablehlo.exponential" in stages["stablehlo"]


def test_an_unsupported_op_is_named_with_its_line(on_npu):
    foreign = lambda x: jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((), x.dtype))(x)
    with pytest.raises(JaxRuntimeError, match=r"(?s)UNIMPL.*my_kernel.*test_registration.py:\d+"):
        jax.jit(foreign)(1.0)
    assert jnp.add(1, 2) == 3


def test_info():
    command = [sys.executable, "-m", "jax_npu", "info"]
    assert "simulator (no hardware is used)" in subprocess.check_output(command, text=True)
