"""Arrays to and from torch. Each call copies, by way of the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:
    import torch


def to_numpy(x: Any) -> np.ndarray:
    """Takes torch's tensors of every type too, which `np.asarray` does not."""
    import torch

    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    dtype = jnp.dtype(str(x.dtype).removeprefix("torch."))
    flat = torch.empty(x.numel(), dtype=x.dtype).copy_(x.detach().reshape(-1))
    return flat.view(torch.uint8).numpy().view(dtype).reshape(x.shape)


def to_torch(x: Any) -> torch.Tensor:
    """A torch tensor on the CPU, with the type and the elements of a JAX or NumPy array."""
    import torch

    array = np.asarray(x)
    dtype = getattr(torch, array.dtype.name, None)
    if dtype is None or array.dtype.name.endswith(("int2", "int4")):
        raise TypeError(f"torch has no tensors of {array.dtype}")
    tensor = torch.empty(array.size, dtype=dtype)
    tensor.view(torch.uint8).numpy()[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return tensor.reshape(array.shape)
