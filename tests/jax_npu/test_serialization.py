import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from jax.experimental import serialize_executable
from support import assert_same, npu, run_python

from jax_npu._src import serialization

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
EXPECTED = ((X + 3) @ X.T).sum(0)
# `program`, as each format's first release wrote it. These files never change.
STORED = Path(__file__).with_name("stored")


def program(x):
    return (jax.lax.fori_loop(0, 3, lambda _, y: y + 1, x) @ x.T).sum(0)


def compile_program():
    return jax.jit(program).lower(jax.device_put(X, npu())).compile()


def split():
    """JAX's own header, and our bytes."""
    data = compile_program().runtime_executable().serialize()
    at = data.index(serialization.MAGIC)
    return data[:at], data[at:]


def run(data):
    loaded = npu().client.deserialize_executable(split()[0] + data, [npu()])
    return np.asarray(loaded.execute([jax.device_put(X)])[0])


def test_what_a_compiled_program_tells(fusion):
    compiled = compile_program()
    assert " dot(" in compiled.as_text()
    assert 2 * 2 * 3 * 2 <= compiled.cost_analysis()["flops"] <= 50
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (24, 8)


@pytest.mark.parametrize("fn", [program, lambda x: jnp.linalg.eigvals(x @ x.T)])
def test_round_trip(fusion, fn):
    compiled = jax.jit(fn).lower(X).compile()
    stored = serialize_executable.serialize(compiled)
    assert_same(serialize_executable.deserialize_and_load(*stored, "npu", [npu()])(X), compiled(X))


def test_export():
    exported = jax.export.export(jax.jit(program), platforms=["npu"])(X)
    assert_same(exported.call(X), EXPECTED)


@pytest.mark.parametrize("version", range(1, serialization.VERSION + 1))
def test_every_format_still_opens(fusion, version):
    assert_same(run((STORED / f"format-{version}.bin").read_bytes()), EXPECTED)


@pytest.mark.parametrize(
    "origin",
    [{"driver": "CANN 9.0.0"}, {"cpu": ["avx1024"]}, {"chip": "Ascend910B4"}, {"compiler": "0"}],
    ids=str,
)
def test_one_from_elsewhere_is_compiled_anew(origin):
    sections = serialization.unpack(split()[1]) | {"program": b"not for this process"}
    with pytest.raises(JaxRuntimeError, match="NPU program"):  # One from here is used as it is.
        run(serialization.pack(sections))
    sections["origin"] = json.dumps(json.loads(sections["origin"]) | origin).encode()
    assert_same(run(serialization.pack(sections)), EXPECTED)


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(serialization, "VERSION", serialization.VERSION + 1)
        _, data = split()
    with pytest.raises(JaxRuntimeError, match="needs a newer jax-npu"):
        run(data)


def test_the_persistent_cache(tmp_path):
    def process(name):
        """Whether it compiled, and its warnings."""
        result = run_python(
            "import jax; print(jax.jit(lambda x: x * x + 1)(3))",
            JAX_PLATFORMS="npu",
            JAX_COMPILATION_CACHE_DIR=str(tmp_path / "cache"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
            JAX_NPU_DUMP=str(tmp_path / name),
        )
        assert result.stdout == "10\n", result.stderr
        return (tmp_path / name).exists(), result.stderr

    assert process("cold") == (True, "")
    (entry,) = (tmp_path / "cache").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:-20])
    compiled, warning = process("damaged")
    assert compiled and "Error reading persistent compilation cache entry" in warning
    assert process("replaced") == (False, "")
