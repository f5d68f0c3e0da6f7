"""Huawei's Ascend NPU as a JAX device. JAX finds it by itself; this package holds the extras."""

import jax_npu_plugin

# The compiled libraries are installed under another name, which a clone's source cannot hide.
__path__[:0] = jax_npu_plugin.__path__

from jax_npu import ops, testing
from jax_npu._src.backend import recognise_dlpack_device as _recognise_dlpack_device
from jax_npu._src.explain import explain
from jax_npu._src.interop import from_torch, to_torch

__all__ = ["explain", "from_torch", "ops", "testing", "to_torch"]

_recognise_dlpack_device()
