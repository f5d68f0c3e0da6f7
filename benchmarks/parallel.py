"""The transformer's data-parallel step, on several NPUs and on as many of XLA's CPU devices."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jax_npu
from benchmarks import timing
from benchmarks.measure import NPU, XLA, check, compiling_for, device_of, timed_compile
from examples import training, transformer
from examples.sharded_transformer import STRATEGIES

DEVICE_COUNTS = 4, 8
ROWS_ON_A_DEVICE = 4


def _step(rival: str, count: int) -> tuple[Callable[[], Any], float, int]:
    """A function that takes a step, its compile time, and the collectives in it on the NPU."""
    model, devices = transformer.Transformer(), jax.devices(device_of(rival).platform)[:count]
    with jax.default_device(device_of(XLA)):
        state = jax.tree.map(np.array, training.initial_state(transformer.initial_params(model)))
    batch = next(transformer.batches(model, 1, count * ROWS_ON_A_DEVICE))
    shardings = STRATEGIES["data parallel"].shardings(state, devices)
    args = list(jax.device_put((state, batch), shardings))
    step = partial(training.step, partial(transformer.loss, model))
    jitted = jax.jit(step, out_shardings=(shardings[0], None), donate_argnums=0)
    with compiling_for(rival):
        compiled, seconds = timed_compile(jitted, *args)
        collectives = len(jax_npu.explain(jitted, *args).collectives) if rival == NPU else 0

    def run() -> Any:
        args[0], loss = jax.block_until_ready(compiled(*args))
        return loss

    return run, seconds, collectives


def measure(count: int) -> tuple[dict[str, float], dict[str, float], int]:
    """Seconds a step and to compile, by rival, and the NPU's collectives. For a new process."""
    os.environ["JAX_NPU_SIM_DEVICES"] = str(count)
    jax.config.update("jax_num_cpu_devices", count)
    steps = {rival: _step(rival, count) for rival in (NPU, XLA)}
    runs = {rival: run for rival, (run, _, _) in steps.items()}
    third_losses = [[run() for _ in range(3)][-1] for run in runs.values()]
    check(NPU, *third_losses, tolerance=1e-3)
    return timing.race(runs), {rival: step[1] for rival, step in steps.items()}, steps[NPU][2]
