"""The cost of a call, and what GPT-2 launches and moves."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

import jax_npu
from benchmarks import measure, timing
from benchmarks.measure import NPU, XLA
from benchmarks.programs import CAPACITY, GPT2
from examples import gpt2


def call_seconds() -> dict[str, float]:
    add_one = jax.jit(lambda x: x + 1)
    runs, x = {}, np.arange(8, dtype=np.float32)
    for rival in (NPU, XLA):
        on_device = jax.device_put(x, measure.device_of(rival))
        with measure.compiling_for(rival):
            measure.check(rival, add_one(on_device), x + 1, tolerance=0)
        runs[rival] = lambda x=on_device: add_one(x).block_until_ready()
    return timing.race(runs)


def _caches(params: Any, capacity: int) -> Any:
    return jax.eval_shape(lambda: gpt2.empty_caches(params, capacity))


def cache_passes() -> float:
    """The bytes that a token moves for each byte of cache. Attention makes 1; a copy adds 2."""
    params, token = gpt2.load(GPT2), np.zeros(1, np.int32)
    small, large = _caches(params, CAPACITY), _caches(params, 2 * CAPACITY)
    with measure.compiling_for(NPU):
        less, more = (jax_npu.explain(gpt2.forward, params, token, c, 0) for c in (small, large))
    added = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(small))
    return (more.bytes_moved - less.bytes_moved) / added
