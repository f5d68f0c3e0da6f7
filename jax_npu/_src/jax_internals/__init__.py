"""Every use of a private name of JAX."""

from jax_npu._src.jax_internals import hlo, memories
from jax_npu._src.jax_internals.aclnn import bind_aclnn
from jax_npu._src.jax_internals.caches import on_clear_caches
from jax_npu._src.jax_internals.compilation import (
    bytecode,
    check_compiler_options,
    load_executable,
    mlir_context,
    options_for_one,
    placement_of,
    portable_artifact,
)
from jax_npu._src.jax_internals.dlpack import EXT_DEV
from jax_npu._src.jax_internals.entry import Entry
from jax_npu._src.jax_internals.forking import guard_forked_children
from jax_npu._src.jax_internals.layouts import Layouts, layouts_of, make_row_major
from jax_npu._src.jax_internals.partitioner import default_options, partition
from jax_npu._src.jax_internals.plugin import PLATFORM, register_plugin

__all__ = [
    "EXT_DEV",
    "PLATFORM",
    "Entry",
    "Layouts",
    "bind_aclnn",
    "bytecode",
    "check_compiler_options",
    "default_options",
    "guard_forked_children",
    "hlo",
    "layouts_of",
    "load_executable",
    "make_row_major",
    "memories",
    "mlir_context",
    "on_clear_caches",
    "options_for_one",
    "partition",
    "placement_of",
    "portable_artifact",
    "register_plugin",
]
