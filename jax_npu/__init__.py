"""Huawei's Ascend NPU as a JAX device. JAX finds it by itself; this package holds the extras."""

from jax_npu import ops, testing
from jax_npu._src.explain import explain

__all__ = ["explain", "ops", "testing"]
