"""`jax.ffi`, with the handler of the manual and those of handlers.cc."""

import contextlib
import ctypes
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.errors import JaxRuntimeError
from jax.experimental import serialize_executable
from jax.ffi import ffi_call, pycapsule, register_ffi_target
from support import assert_same, npu, random, run_on
from support.faults import delayed, settle, slow_tiling
from support.manual import blocks
from support.meshes import mesh_of, spread

import jax_npu
from jax_npu._src.driver import SIMULATOR

pytestmark = pytest.mark.usefixtures("on_npu", "library")

X, Y = random((8, 6)), random((8, 6), seed=1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, (example,) = tmp_path_factory.mktemp("ffi"), blocks("kernels.md", "cpp")
    (folder / "join.cc").write_text(example + Path(__file__).with_name("handlers.cc").read_text())
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
    subprocess.run([*command, "join.cc", SIMULATOR, "-o", "join.so"], cwd=folder, check=True)
    with contextlib.chdir(folder), jax.default_device(npu()):
        exec(blocks("kernels.md", "python")[1], names := {"jax": jax, "jnp": jnp})
    assert names["joined"].tolist() == [*range(16), *range(0, -16, -1)]

    built = ctypes.CDLL(str(folder / "join.so"))
    for name in "describe", "swap", "append", "negate", "pooled", "numbered":
        register_ffi_target(name, pycapsule(built[name]), "npu")
    kind = ctypes.cast(ctypes.c_void_p.in_dll(built, "counter_id"), ctypes.CFUNCTYPE(None))
    parts = {"type_id": pycapsule(kind), "type_info": pycapsule(built.counter_info)}
    jax.ffi.register_ffi_type("counter", parts, "npu")
    stages = {"instantiate": pycapsule(built.start), "execute": pycapsule(built.count)}
    register_ffi_target("count", stages, "npu")
    return built


def join(a, b, **options):
    joined = jax.ShapeDtypeStruct((len(a) + len(b), *a.shape[1:]), a.dtype)
    return ffi_call("join", joined, **options)(a, b)


def swap(a, b):
    return tuple(ffi_call("swap", (a, b), input_output_aliases={0: 0, 1: 1})(a, b))


def append(digit):
    ffi_call("append", (), has_side_effect=True)(digit=digit)


# Each is a function of a way to swap. A row is 24 bytes, and the simulator refuses to copy one
# that is not aligned.
PROGRAMS = {
    "arguments": lambda swap, x, y: swap(x, y),
    "one array twice": lambda swap, x, y: (swap(z := x + y, z), z),
    "views": lambda swap, x, y: (swap(x.T, y.T), swap(x[1], y[3]), swap(x[0, 1], y[0, 0])),
    "constants": lambda swap, x, y: (swap(x, jnp.ones((8, 6))), y + jnp.ones((8, 6))),
    "scan": lambda swap, x, y: lax.scan(swap, y[0], x),
    "nested": lambda swap, x, y: lax.map(
        lambda r: lax.fori_loop(0, 3, lambda _, c: swap(*c), r), (x, y)
    ),
    "while": lambda swap, x, y: lax.while_loop(
        lambda c: c[0].sum() < 99, lambda c: swap(c[0], c[1] + 1), (x, y)
    ),
    "complex": lambda swap, x, y: swap(lax.complex(x, y), lax.complex(y, -x))[0] * 1j,
    "narrow": lambda swap, x, y: swap(x.astype(jnp.float8_e5m2), y.astype(jnp.float8_e5m2)),
    "many": lambda swap, x, y: lax.fori_loop(0, 9, lambda _, c: swap(-c[0], c[1]), (x, y)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_aliases_and_scratch_in_a_program(fusion, name):
    x, y = jax.device_put((X, Y), npu())
    ours = jax.jit(lambda x, y: PROGRAMS[name](swap, x, y))
    plain = lambda x, y: PROGRAMS[name](lambda a, b: (b, a), x, y)
    expected = run_on(jax.devices("cpu")[0], plain, X, Y)
    for delay in 0, 50, 0:
        with delayed(delay):
            assert_same((ours(x, y), x, y), (expected, X, Y))


@pytest.mark.parametrize(
    ("dtype", "code"),
    [("bool", 1), ("uint16", 7), ("bfloat16", 16), ("complex64", 15), ("float8_e4m3fn", 20)],
)
def test_attributes_and_context(dtype, code):
    attributes = {"real": np.float32(0.1), "count": -5, "flag": True, "text": "naïve"}
    attributes |= {"list": np.int32([3, 3, 4]), "nested": {"inner": 2.5}}
    x = jax.device_put(np.zeros((2, 3), jnp.dtype(dtype)), jax.devices("npu")[2])
    seen = ffi_call("describe", jax.ShapeDtypeStruct((11,), np.float32))(x, **attributes)
    assert_same(seen, np.float32([2, code, 3, 0.1, -5, 1, 6, 97, 3, 4, 2.5]))


def test_layouts():
    wide, columns = jax.ShapeDtypeStruct((8, 12), np.float32), (1, 0)
    call = ffi_call("join", wide, input_layouts=[columns, columns], output_layouts=columns)
    assert_same(call(X, Y), np.hstack([X, Y]))


def test_effects_keep_their_order(library):
    @jax.jit
    def f():
        append(1)
        lax.fori_loop(0, 3, lambda *_: (append(2), append(3))[0], None)
        append(1)

    digits = ctypes.c_int64.in_dll(library, "digits")
    for _ in range(2):
        digits.value = 0
        f()
        assert digits.value == 12323231


def test_a_state_lasts_as_long_as_its_executable(library):
    f = jax.jit(ffi_call("count", jax.ShapeDtypeStruct((), np.float32), has_side_effect=True))
    assert [float(f()) for _ in range(3)] == [1, 2, 3]
    assert ctypes.c_int64.in_dll(library, "counters").value == 1
    del f
    settle()
    settle()
    assert ctypes.c_int64.in_dll(library, "counters").value == 0


def test_handlers_tile_one_at_a_time_and_may_wait_behind_a_collective(unfused):
    def step(_, x):
        total = lax.psum(jnp.abs(x), "x")
        return ffi_call("negate", x, input_output_aliases={0: 0})(total)

    mesh, rows = mesh_of("npu", (4,)), P("x")
    twice = lambda x: lax.fori_loop(0, 2, step, x)
    mapped = jax.shard_map(twice, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    fn, x = jax.jit(mapped), spread(np.ones(4, np.float32), mesh, rows)
    with slow_tiling():
        assert [fn(x).tolist() for _ in range(3)] == [[-16] * 4] * 3


def test_sharded():
    mesh, spec = mesh_of("npu"), P("x", "y")
    mapped = jax.shard_map(swap, mesh=mesh, in_specs=spec, out_specs=spec)
    for f in mapped, swap:
        assert_same(jax.jit(f)(spread(X, mesh, spec), spread(Y, mesh, spec)), (Y, X))


def test_serialized_and_explained(unfused):
    args = jax.device_put((X, Y), npu())
    stored = serialize_executable.serialize(jax.jit(join).lower(*args).compile())
    loaded = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
    assert_same(loaded(*args), np.vstack([X, Y]))
    assert jax_npu.explain(join, X, Y, target="Ascend910B").bytes_moved == 4 * X.nbytes


effect = lambda name: ffi_call(name, (), has_side_effect=True)()
MISTAKES = {
    r"(?s)INVALID_ARGUMENT: join failed: a is no multiple.*test_ffi.py": lambda _: join(X[:1], Y),
    "OUT_OF_RANGE: append failed: no digit": lambda _: append(10),
    "Wrong number of arguments": lambda _: ffi_call("join", X)(X),
    "no handler for the FFI target 'absent'": lambda _: effect("absent"),
    "does not offer": lambda _: effect("numbered"),
    "with elements of int4": lambda _: join(*[jnp.ones(128, jnp.int4)] * 2),
    "custom_call to 'join'": lambda _: join(X, Y, custom_call_api_version=2),
    "another handler already": lambda f: register_ffi_target("join", f, "npu"),
    "needs api_version=1": lambda f: register_ffi_target("old", f, "npu", api_version=0),
    "must be a PyCapsule": lambda _: register_ffi_target("python", print, "npu"),
    "no stage 'execute'": lambda f: register_ffi_target("half", {"prepare": f}, "npu"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(library, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        jax.block_until_ready(MISTAKES[message](pycapsule(library.swap)))
    assert_same(swap(X, Y), (Y, X))


def test_a_thread_pools_task_runs_at_once():
    with pytest.raises(JaxRuntimeError, match="the task has run"):
        effect("pooled")
