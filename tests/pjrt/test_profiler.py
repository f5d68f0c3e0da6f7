import gzip
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.faults import RUNNING_KERNEL, Failing, delayed
from support.meshes import mesh_of, spread

import jax_npu

pytestmark = pytest.mark.usefixtures("on_npu")


def timeline(folder, action):
    """The NPU's events and the host's, from the file that Perfetto opens."""
    with jax.profiler.trace(folder, create_perfetto_trace=True):
        jax.profiler.annotate_function(action, "action")()
    (path,) = folder.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    (pid,) = (e["pid"] for e in events if e.get("args", {}).get("name", "").endswith("NPU:0"))
    (span,) = (e for e in events if e.get("name") == "action")
    ours = [e for e in events if e.get("ph") == "X" and e["pid"] == pid]
    return sorted(ours, key=lambda e: e["ts"]), span


def test_every_kernel_and_copy_is_named_and_timed(fusion, tmp_path):
    @jax.jit
    def layer(x):
        with jax.named_scope("mix"):
            return jnp.tanh(x @ x)

    x = np.ones((4, 4), np.float32)
    layer(x).block_until_ready()
    with delayed(2000):
        events, span = timeline(tmp_path, lambda: np.asarray(layer(jax.device_put(x))))
    upload, *launches, download = events
    assert (upload["name"], download["name"]) == ("copy to device", "copy to host")
    assert len(launches) == len(jax_npu.explain(layer, x).kernels) == 2
    for launch, op in zip(launches, ["dot_general", "tanh"]):
        assert re.fullmatch(
            rf"\w+: jit\(layer\)/mix/{op} at .*test_profiler.py:\d+", launch["name"]
        )
        assert launch["dur"] >= 2000  # The card's time, and not that of queueing the launch.
        assert span["ts"] < launch["ts"] and launch["dur"] < span["dur"]


def test_every_trip_of_a_long_loop_is_there(unfused, tmp_path):
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 3000, lambda _, x: jnp.tanh(x), x))
    loop(1.0).block_until_ready()
    events, _ = timeline(tmp_path, lambda: loop(1.0))
    assert sum(e["name"].startswith("aclnnTanh") for e in events) == 3000


def test_profiling_hides_no_fault(tmp_path):
    def action():
        with Failing(RUNNING_KERNEL), pytest.raises(RuntimeError, match="injected failure"):
            jax.jit(lambda x: x * x)(3.0).block_until_ready()

    timeline(tmp_path, action)


def test_each_stream_has_a_line(tmp_path):
    @jax.jit
    def everything(x):
        there = jax.device_put(x.sum(0), jax.memory.Space.Host)
        return jax.device_put(there, jax.memory.Space.Device) + 1

    x = spread(np.ones((4, 4), np.float32), mesh_of("npu"), jax.P("x"))
    events, _ = timeline(tmp_path, lambda: everything(x).block_until_ready())
    lines = {e["name"].partition(":")[0]: e["tid"] for e in events}
    sides = [lines.pop(name) for name in ("HcclAllReduce", "copy to host", "copy to device")]
    assert len({*sides, *lines.values()}) == 4
