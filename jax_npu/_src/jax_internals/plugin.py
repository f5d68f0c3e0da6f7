"""Makes the NPU one of JAX's platforms."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from jax._src import source_info_util, xla_bridge
from jax._src.interpreters import mlir

from jax_npu._src.jax_internals.aclnn import register_aclnn
from jax_npu._src.jax_internals.arithmetic import register_arithmetic
from jax_npu._src.jax_internals.buffer_callbacks import register_buffer_callbacks
from jax_npu._src.jax_internals.caches import allow_persistent_cache, drop_unreadable_entries
from jax_npu._src.jax_internals.callbacks import register_callbacks
from jax_npu._src.jax_internals.collectives import register_collectives
from jax_npu._src.jax_internals.costs import allow_cost_analysis
from jax_npu._src.jax_internals.dlpack import recognise_dlpack_device, register_dlpack
from jax_npu._src.jax_internals.ffi import register_ffi
from jax_npu._src.jax_internals.hlo import notice_readers
from jax_npu._src.jax_internals.linalg import register_linalg
from jax_npu._src.jax_internals.memories import register_memories
from jax_npu._src.jax_internals.pallas import register_pallas
from jax_npu._src.jax_internals.ragged import register_ragged_dot
from jax_npu._src.jax_internals.transfers import allow_transfers_between_processes

PLATFORM = "npu"
recognise_dlpack_device(PLATFORM)


def register_plugin(library: str, priority: int, options: Callable[[], Mapping[str, str]]) -> None:
    # Otherwise every JAX program on the machine would print that the platform is experimental.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, priority=priority, library_path=library, options=options)
    mlir._platforms_with_donation.append(PLATFORM)
    register_arithmetic(PLATFORM)
    register_linalg(PLATFORM)
    register_ragged_dot(PLATFORM)
    register_callbacks(PLATFORM)
    register_collectives(PLATFORM)
    register_memories(PLATFORM)
    allow_transfers_between_processes(PLATFORM)
    register_buffer_callbacks(PLATFORM)
    register_aclnn(PLATFORM)
    register_ffi(PLATFORM)
    register_pallas(PLATFORM)
    register_dlpack(PLATFORM)
    allow_cost_analysis(PLATFORM)
    allow_persistent_cache(PLATFORM)
    drop_unreadable_entries(PLATFORM)
    notice_readers()
    # A source line in a report or an error is the user's, never one of this package.
    source_info_util.register_exclusion(f"{Path(__file__).parents[2]}{os.sep}")
