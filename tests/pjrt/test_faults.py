"""CANN's calls fail, kernels fault and memory runs out. Nothing else may be lost."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from jax.experimental import serialize_executable
from support import npu, run_python
from support.faults import RUNNING_KERNEL, Failing, card_bytes_used, delayed, settle

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.arange(12, dtype=np.float32).reshape(3, 4)
EXPECTED = np.concatenate([(X + 2) @ X.T, 3 * (X + 2).sum(1, keepdims=True)], 1)

STARTING = [
    *("aclInit", "aclrtGetDeviceCount", "aclrtSetDevice", "aclrtCreateContext"),
    *("aclrtGetDeviceSatMode", "aclrtSetDeviceSatMode", "aclrtCreateStream"),
    *("aclrtSetStreamFailureMode", "aclrtGetMemInfo"),
]
RUNNING = [
    *("aclrtGetCurrentContext", "aclrtSetCurrentContext", "aclrtRecordEvent"),
    *("aclrtQueryEventStatus", "aclrtMalloc", "aclrtFree"),
    *("aclrtMallocHost", "aclrtFreeHost", "aclrtMemcpy", "aclrtMemcpyAsync", "aclCreateTensor"),
    *("aclnnMmGetWorkspaceSize", "aclnnMm"),
]
RUNNING_WITH_FUSION = {
    "on": [
        *("aclrtGetHardwareSyncAddr", "aclrtBinaryLoadFromData", "aclrtBinaryGetFunction"),
        "aclrtLaunchKernelWithHostArgs",
    ],
    "off": ["aclCreateScalar", "aclCreateIntArray", "aclCreateTensorList", "aclnnCat"],
}


def program(x):
    y = jax.lax.while_loop(lambda x: x[0, 0] < 2, lambda x: x + 1, x)
    return jnp.concatenate([y @ X.T, 3 * y.sum(1, keepdims=True)], 1)


def workload(stored):
    compiled = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
    pinned = jax.sharding.make_single_device_sharding(npu(), memory_kind="pinned_host")
    result = np.asarray(jax.device_put(compiled(jax.device_put(X)), pinned))
    jax.device_put(np.ones(1 << 20, np.int8)).block_until_ready()  # It needs a new segment.
    del compiled
    jax.clear_caches()
    return result


def test_each_call_fails_in_turn(fusion):
    stored = serialize_executable.serialize(jax.jit(program).lower(X).compile())
    bystander = jax.device_put(X)
    settle()
    before = card_bytes_used()
    for call in RUNNING + RUNNING_WITH_FUSION[fusion]:
        errors = 0
        for n in itertools.count(1):
            with Failing(call, n) as failing:
                try:
                    np.testing.assert_array_equal(workload(stored), EXPECTED)
                except RuntimeError as error:
                    assert re.search(f"{call} failed with CANN error.*injected", str(error))
                    errors += 1
            if not failing.fired:
                break
            jax.clear_caches()
        # Contexts are switched in destructors too, where a failure has nobody to tell.
        assert errors > 0 and (errors == n - 1 or call.endswith("CurrentContext")), call
    settle()
    assert card_bytes_used() == before
    np.testing.assert_array_equal(bystander, X)


def test_each_call_of_the_start_fails_in_turn():
    run = run_python(
        f"""
        import jax, jax.extend
        from jax_npu._src.driver import configure_simulator

        for call in {STARTING}:
            configure_simulator(fail_call=call, fail_in=1)
            try:
                jax.device_put(2, jax.devices("npu")[0])
            except RuntimeError as error:
                print(f"{{call}} failed with CANN error" in str(error))
            jax.extend.backend.clear_backends()
        # A card that cannot be opened troubles only those who use it.
        configure_simulator(fail_call="aclrtSetDevice", fail_in=2)
        for card in jax.devices("npu") * 2:
            try:
                print(jax.device_put(2, card) + 1)
            except RuntimeError as error:
                print("aclrtSetDevice failed" in str(error))
    """,
        JAX_NPU_SIM_DEVICES="2",
    )
    assert run.stdout.split() == ["True"] * len(STARTING) + ["3", "True", "3", "3"], run.stderr


def test_a_refused_launch_names_the_source_line(unfused):
    with Failing("aclnnExp"), pytest.raises(JaxRuntimeError, match=r"exp at .*test_faults.py:\d+"):
        jax.jit(lambda x: jnp.exp(x))(X).block_until_ready()


@pytest.mark.parametrize(
    ("call", "delay"),
    [(RUNNING_KERNEL, 0), (RUNNING_KERNEL, 2000), ("aclrtSynchronizeEvent", 20_000)],
)
def test_a_fault_spares_what_was_ready_and_what_comes_after(fusion, call, delay):
    double, x = jax.jit(lambda x: x * 2), jax.device_put(X)
    earlier = double(x).block_until_ready()
    with delayed(delay), Failing(call):
        faulty = double(x)
        with pytest.raises(JaxRuntimeError, match="injected failure"):
            np.asarray(faulty)
    with pytest.raises(JaxRuntimeError, match="injected failure"):
        np.asarray(double(faulty))
    np.testing.assert_array_equal([earlier, double(x)], [2 * X] * 2)


def test_a_fault_takes_the_work_behind_it(unfused):
    double, x = jax.jit(lambda x: x * 2), jax.device_put(X)
    double(x).block_until_ready()
    stored = serialize_executable.serialize(jax.jit(lambda x: x * X).lower(x).compile())
    with delayed(300_000), Failing(RUNNING_KERNEL):
        lost = [double(x), double(x), jax.device_put(X)]
        # Its constant is on the way to the card too, and must be sent again.
        square = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
        for array in lost:
            with pytest.raises(JaxRuntimeError, match=r"injected failure\nNPU 0 has dropped"):
                np.asarray(array)
    np.testing.assert_array_equal(square(x), X * X)


def test_out_of_memory():
    run = run_python(
        """
        import jax, jax.numpy as jnp

        mebibytes = lambda n: jnp.ones((n, 1 << 18))
        kept = mebibytes(100)
        mebibytes(120).block_until_ready()  # Its block is cached, and must be released for this:
        other = mebibytes(130)
        grow = jax.jit(lambda x: (x + 1, jnp.tile(x, 2)), donate_argnums=0)
        for attempt in lambda: mebibytes(64), lambda: grow(kept), lambda: mebibytes(1 << 30):
            try:
                attempt()
            except (RuntimeError, ValueError) as error:
                print(error)
        print(kept.min(), other.max())
        """,
        JAX_PLATFORMS="npu",
        JAX_NPU_SIM_MEMORY="256MiB",
    )
    *errors, survivors = run.stdout.splitlines()
    pattern = r"RESOURCE_EXHAUSTED: .*asked for (\d+) bytes, with (\d+) used and (\d+) free"
    figures = [[int(n) >> 20 for n in re.match(pattern, error).groups()] for error in errors]
    assert [asked for asked, _, _ in figures] == [64, 200, 1 << 30], run.stderr
    assert all(used >= 230 and used + free in (255, 256) for _, used, free in figures)
    assert survivors == "1.0 1.0"


def test_a_shape_beyond_any_address():
    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jnp.zeros((1 << 30, 1 << 30))
