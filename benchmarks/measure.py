"""Compiles a workload for each rival, checks their results, and times them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

import jax_npu
from benchmarks import timing
from benchmarks.workload import Builder, Workload
from jax_npu._src.settings import settings
from jax_npu._src.toolchain import toolchain

NPU, UNFUSED, XLA, TORCH = "NPU", "NPU, fusion off", "XLA:CPU", "torch"


@dataclasses.dataclass(frozen=True)
class Cost:
    """What the compiler knows of a program without running it."""

    compile_seconds: float
    temp_bytes: int
    launches: int | None = None
    bytes_moved: int | None = None


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: dict[str, float]
    costs: dict[str, Cost]

    def speedup(self, *peers: str) -> float:
        """The NPU's speed over that of the fastest of `peers`."""
        return min(self.seconds[peer] for peer in peers if peer in self.seconds) / self.seconds[NPU]


def device_of(rival: str) -> jax.Device:
    return jax.devices("cpu" if rival == XLA else "npu")[0]


@contextlib.contextmanager
def compiling_for(rival: str) -> Iterator[None]:
    """A process reads JAX_NPU_FUSION once, but both modes have to race in the same one."""
    with mock.patch.dict(os.environ, JAX_NPU_FUSION="off" if rival == UNFUSED else "on"):
        settings.cache_clear()
        toolchain.cache_clear()
        toolchain()  # As when the backend starts.
        with jax.default_device(device_of(rival)):
            yield


def load_compilers() -> None:
    """Each backend loads its compiler on first use, which is no part of a program's time."""
    for rival in (NPU, XLA):
        with compiling_for(rival):
            jax.jit(lambda x: x * x - x)(np.ones(3, np.float32))


def timed_compile(jitted: Any, *args: Any) -> tuple[Any, float]:
    """Tracing and lowering are JAX's work, and the same for both backends, so they are left out."""
    lowered = jitted.lower(*args)
    timing.wait_until_idle()
    start = time.perf_counter()
    return lowered.compile(), time.perf_counter() - start


def _in_jax(workload: Workload, rival: str) -> tuple[Callable[[], Any], Cost]:
    # A new function, and new arrays, so that no rival shares an executable or a donated buffer.
    jitted = jax.jit(lambda *args: workload.fn(*args), donate_argnums=[0] * workload.stateful)
    args = list(jax.device_put(jax.tree.map(np.array, workload.args), device_of(rival)))
    with compiling_for(rival):
        compiled, seconds = timed_compile(jitted, *args)
        temporaries = compiled.memory_analysis().temp_size_in_bytes  # Without a card's workspace.
        if rival == XLA:
            cost = Cost(seconds, temporaries)
        else:
            report = jax_npu.explain(jitted, *args)
            cost = Cost(seconds, temporaries, len(report.kernels), report.bytes_moved)

    def run() -> Any:
        result = compiled(*args)
        if workload.stateful:
            args[0], result = result
        return jax.block_until_ready(result)

    return run, cost


def _in_torch(workload: Workload) -> Callable[[], Any]:
    import torch

    tensors = [torch.tensor(arg) for arg in workload.args if isinstance(arg, np.ndarray)]
    return lambda: workload.torch(*tensors)


def check(rival: str, result: Any, expected: Any, tolerance: float) -> None:
    for got, want in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        bound = tolerance * np.abs(want).max() if want.dtype.kind in "fc" else 0
        if got.shape != want.shape or not np.abs(got - want).max() <= bound:
            raise AssertionError(f"{rival} gave\n{got}\nwhere {XLA} gave\n{want}")


def measure(build: Builder, rivals: tuple[str, ...] = (NPU, XLA, TORCH)) -> Measurement:
    with jax.default_device(device_of(XLA)):
        workload = build()
    runs, costs = {}, {}
    for rival in rivals:
        if rival != TORCH:
            runs[rival], costs[rival] = _in_jax(workload, rival)
        elif workload.torch:
            runs[rival] = _in_torch(workload)
    # The third result of a stateful workload also vouches for the state that the first two left.
    calls = 3 if workload.stateful else 1
    results = {rival: [run() for _ in range(calls)][-1] for rival, run in runs.items()}
    for rival, result in results.items():
        check(rival, *map(workload.comparable, (result, results[XLA])), workload.tolerance)
    return Measurement(timing.race(runs), costs)


def measure_cold(build: Builder) -> Measurement:
    """For a new process, where no earlier program has left kernels in a cache."""
    load_compilers()
    return measure(build, (NPU, XLA, UNFUSED, TORCH))
