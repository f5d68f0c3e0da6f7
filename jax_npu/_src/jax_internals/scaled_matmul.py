"""`jax.nn.scaled_matmul`, for which JAX has rules only on GPUs.

A 910B has no product of block-scaled numbers, so the operands are scaled first.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax._src.cudnn import scaled_matmul_stablehlo
from jax._src.interpreters import mlir


def _fits_bfloat16(values: jax.Array, scales: jax.Array) -> bool:
    """Whether it has the digits of each of their products, as it has for MXFP8 and NVFP4."""
    if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in (values, scales)):
        return False
    # A factor with no fraction is a power of two, and adds no digit.
    fractions = [jnp.finfo(x.dtype).nmant for x in (values, scales)]
    return sum(fractions) + all(fractions) <= jnp.finfo(jnp.bfloat16).nmant


def _scaled(values: jax.Array, scales: jax.Array, dtype: Any) -> jax.Array:
    depth, blocks = values.shape[-1], scales.shape[-1]
    if depth % max(blocks, 1) or (depth and not blocks):
        raise ValueError(f"scaled_matmul cannot divide rows of {depth} among {blocks} scales")
    in_blocks = values.astype(dtype).reshape(*scales.shape, depth // max(blocks, 1))
    return (in_blocks * scales.astype(dtype)[..., None]).reshape(values.shape)


def _scaled_matmul(*operands: jax.Array, preferred_element_type: Any) -> list[jax.Array]:
    a, b, a_scales, b_scales = operands
    is_narrow = _fits_bfloat16(a, a_scales) and _fits_bfloat16(b, b_scales)
    dtype = jnp.bfloat16 if is_narrow else jnp.float32
    a, b = _scaled(a, a_scales, dtype), _scaled(b, b_scales, dtype)
    product = jnp.einsum("bmk,bnk->bmn", a, b, preferred_element_type=jnp.float32)
    return [product.astype(preferred_element_type)]


def register_scaled_matmul(platform: str) -> None:
    # This primitive wraps another in a custom partitioning, which ordinary ops do not need.
    primitive = scaled_matmul_stablehlo._scaled_matmul_p_wrapper
    mlir.register_lowering(primitive, mlir.lower_fun(_scaled_matmul), platform)
