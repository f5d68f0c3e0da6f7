"""Teaches JAX the NPU, in two steps: its lowering rules, and then all that its client needs."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from jax._src import source_info_util
from jax._src.interpreters import mlir

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src import tokamax
from jax_npu._src.backend import PLATFORM
from jax_npu._src.jax_internals import caches, callbacks, costs, dlpack, forking, hlo, transfers
from jax_npu._src.jax_internals.aclnn import register_aclnn
from jax_npu._src.jax_internals.arithmetic import register_arithmetic
from jax_npu._src.jax_internals.buffer_callbacks import register_buffer_callbacks
from jax_npu._src.jax_internals.collectives import register_collectives
from jax_npu._src.jax_internals.ffi import register_ffi
from jax_npu._src.jax_internals.linalg import register_linalg
from jax_npu._src.jax_internals.memories import register_memories
from jax_npu._src.jax_internals.pallas import register_pallas
from jax_npu._src.jax_internals.ragged import register_ragged_dot
from jax_npu._src.jax_internals.scaled_matmul import register_scaled_matmul


@functools.cache
def register_lowerings() -> None:
    """Registers every rule or none. JAX reads them only as it lowers for the NPU."""
    try:
        register_pallas(PLATFORM)
        register_arithmetic(PLATFORM)
        register_linalg(PLATFORM)
        register_ragged_dot(PLATFORM)
        register_scaled_matmul(PLATFORM)
        callbacks.register_callbacks(PLATFORM)
        register_collectives(PLATFORM)
        register_memories(PLATFORM)
        register_buffer_callbacks(PLATFORM)
        register_aclnn(PLATFORM)
        # A source line in a report or an error is the user's, never one of this package.
        source_info_util.register_exclusion(f"{Path(__file__).parents[2]}{os.sep}")
        mlir._platforms_with_donation.append(PLATFORM)
    except Exception:
        mlir._platform_specific_lowerings.pop(PLATFORM, None)
        raise


@functools.cache
def serve_client() -> None:
    """Replaces every function or none, and hands the plugin JAX's events."""
    modules = caches, callbacks, costs, dlpack, forking, hlo, transfers
    replacements = [each for module in modules for each in module.replacements()]
    register_ffi(PLATFORM)
    caches.on_clear_caches(_plugin.release_memory)
    forking.let_forked_children_exit()
    for each in replacements:
        each.apply()
    tokamax.explain_refusals()
