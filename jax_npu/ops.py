"""Operators that plain JAX has no way to ask for."""

from __future__ import annotations

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp

from jax_npu._src.aclnn import aclnn

__all__ = ["aclnn", "dot_product_attention", "npu_one_hot"]


def npu_one_hot(
    x: jax.typing.ArrayLike,
    num_classes: int = -1,
    depth: int = 1,
    on_value: jax.typing.ArrayLike = 1,
    off_value: jax.typing.ArrayLike = 0,
) -> jax.Array:
    """The one-hot encoding of `x` in float32, with the meaning of `torch_npu.npu_one_hot`.

    Args:
      x: The labels. They are cast to int32. One outside [0, depth) has no hot element.
      num_classes: Despite its name, the axis of the result along which the classes lie.
      depth: The number of classes.
      on_value: The value at each label's class.
      off_value: The value elsewhere.
    """
    labels = jnp.asarray(x).astype(jnp.int32)
    if operator.index(depth) < 0:
        raise ValueError(f"npu_one_hot: depth must not be negative, but it is {depth}")
    if not -labels.ndim - 1 <= operator.index(num_classes) <= labels.ndim:
        raise ValueError(
            f"npu_one_hot: num_classes is the axis of the classes, so for labels of rank "
            f"{labels.ndim} it lies in [{-labels.ndim - 1}, {labels.ndim}], but it is "
            f"{num_classes}. The number of classes is `depth`."
        )
    hot = jax.nn.one_hot(labels, depth, dtype=jnp.bool_, axis=num_classes)
    return jnp.where(hot, jnp.asarray(on_value, jnp.float32), jnp.asarray(off_value, jnp.float32))


@functools.wraps(jax.nn.dot_product_attention, assigned=())
def dot_product_attention(query: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
    """`jax.nn.dot_product_attention`, whose gradient keeps no array of queries by keys.

    It takes the same arguments, and gives the same results on every backend. Differentiation saves
    only its operands. So on the NPU it is the library's attention and that operator's gradient,
    even under `scan`, where JAX would otherwise save every layer's weights.
    """

    def attend(query: Any, key: Any, value: Any) -> Any:
        return jax.nn.dot_product_attention(query, key, value, *arguments, **options)

    # Outside a loop the compiler may share what is recomputed, which is then the operator's own.
    return jax.checkpoint(attend, prevent_cse=False)(query, key, value)
