"""Arrays to and from torch: by way of the host, or through DLPack if torch_npu has them."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_npu._src.backend import EXT_DEV, PLATFORM

if TYPE_CHECKING:
    import torch

_PLAIN_FORMATS = 2, 0, 30, 47  # ND, NCHW, NCDHW and NCL: the aclFormats that only strides describe.


def _dtype_of(tensor: torch.Tensor) -> np.dtype:
    return jnp.dtype(str(tensor.dtype).removeprefix("torch."))


def to_numpy(x: Any) -> np.ndarray:
    """Takes torch's tensors of every type too, which `np.asarray` does not."""
    import torch

    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    flat = torch.empty(x.numel(), dtype=x.dtype, device="cpu").copy_(x.detach().reshape(-1))
    return flat.view(torch.uint8).numpy().view(_dtype_of(x)).reshape(x.shape)


@dataclasses.dataclass
class _Lent:
    """A torch_npu tensor as DLPack has it. torch's own methods do not know the device."""

    tensor: torch.Tensor

    def __dlpack_device__(self) -> tuple[int, int]:
        return EXT_DEV, self.tensor.device.index

    def __dlpack__(self, **_: Any) -> Any:
        import torch.utils.dlpack

        return torch.utils.dlpack.to_dlpack(self.tensor)  # torch_npu has replaced this.


def _from_card(tensor: torch.Tensor, copy: bool) -> jax.Array:
    """With the tensor's own type, on its own card."""
    import torch
    import torch_npu

    plain, dtype = tensor.detach(), _dtype_of(tensor)
    is_blocked = int(torch_npu.get_npu_format(plain)) not in _PLAIN_FORMATS
    if copy:
        plain = torch_npu.npu_format_cast(plain, _PLAIN_FORMATS[0]) if is_blocked else plain
        plain = plain.resolve_conj().resolve_neg().contiguous()
    elif is_blocked or plain.is_conj() or plain.is_neg():
        raise ValueError("copy=False, but the tensor's memory does not hold its elements as such")
    as_bytes = dtype.name.startswith("float8")  # torch_npu's DLPack refuses these.
    if as_bytes and not copy:
        raise ValueError(f"copy=False, but torch_npu cannot share a tensor of {dtype}")
    with jax.enable_x64():
        array = jnp.from_dlpack(_Lent(plain.view(torch.uint8) if as_bytes else plain), copy=copy)
        return array.view(dtype) if as_bytes else array


def _narrowed(array: Any) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with jax.enable_x64():
        narrow = array.astype(dtype)
        if dtype.kind in "iu" and (lost := narrow != array).any():
            raise OverflowError(f"{array[lost][0]} does not fit in {dtype}: set jax_enable_x64")
    return narrow


def from_torch(tensor: torch.Tensor, device: Any = None, *, copy: bool = True) -> jax.Array:
    """A copy of a torch tensor on the first NPU, or on `device`, which may also be a sharding.

    A torch_npu tensor is copied without the host. With `copy=False` the array shares its memory,
    on its card, and the tensor must not be changed while the array is in use.

    Unless `jax_enable_x64` is set, 64-bit types become 32-bit ones, as everywhere in JAX. An
    integer that this would change is an OverflowError.
    """
    import torch

    is_on_card = isinstance(tensor, torch.Tensor) and tensor.device.type == "npu"
    if copy:
        array = _from_card(tensor, copy=True) if is_on_card else to_numpy(tensor)
        return jax.device_put(_narrowed(array), device or jax.local_devices(backend=PLATFORM)[0])
    if not is_on_card:
        raise ValueError("copy=False, but only a torch_npu tensor can be shared with the NPU")
    if (dtype := _dtype_of(tensor)) != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError(f"copy=False, but an array of {dtype} needs jax_enable_x64")
    array = _from_card(tensor, copy=False)
    if device is not None and getattr(device, "device_set", {device}) != array.devices():
        raise ValueError(f"copy=False, but the tensor is on {tensor.device}, and not on {device}")
    return array if device is None else jax.device_put(array, device)


def _torch_dtype(dtype: Any) -> torch.dtype:
    import torch

    found = getattr(torch, dtype.name, None)
    if found is None or dtype.name.endswith(("int2", "int4")):
        raise TypeError(f"torch has no tensors of {dtype}")
    return found


def _to_card(x: Any, ordinal: int | None, copy: bool) -> torch.Tensor:
    import torch
    import torch_npu  # noqa: F401  (It teaches torch's `from_dlpack` the device.)

    cards = jax.local_devices(backend=PLATFORM)
    held = [card for card in cards if isinstance(x, jax.Array) and card in x.devices()]
    if ordinal is not None and ordinal >= len(cards):
        raise ValueError(f"there is no npu:{ordinal}: this process has {len(cards)} NPUs")
    card = (held or cards)[0] if ordinal is None else cards[ordinal]
    if not copy and not (held and x.devices() == {card} and x.sharding.memory_kind == "device"):
        raise ValueError(f"copy=False, but the array is not in the memory of {card} alone")
    with jax.enable_x64():
        place = jax.sharding.make_single_device_sharding(card, memory_kind="device")
        array = jax.device_put(x, place, may_alias=False) if copy else x
    dtype = _torch_dtype(array.dtype)
    if not array.dtype.name.startswith("float8"):
        return torch.from_dlpack(array)
    if not copy:
        raise ValueError(f"copy=False, but torch_npu cannot share an array of {array.dtype}")
    return torch.from_dlpack(array.view(np.uint8)).view(dtype)


def to_torch(x: Any, device: Any = "cpu", *, copy: bool = True) -> torch.Tensor:
    """A torch tensor with the type and the elements of a JAX or NumPy array.

    `device` is torch's: "cpu", "npu:1", or "npu" for the array's own card. A tensor on a card is
    made without the host. With `copy=False` it shares the array's memory, and must not be changed.
    """
    import torch

    if not (place := re.fullmatch(r"(cpu|npu)(?::(\d+))?", str(device))):
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'npu' or such as 'npu:1'")
    if place[1] == "npu":
        return _to_card(x, None if place[2] is None else int(place[2]), copy)
    if not copy:
        raise ValueError("copy=False, but only a tensor on the device 'npu' can share an array")
    array = np.asarray(x)
    tensor = torch.empty(array.size, dtype=_torch_dtype(array.dtype), device="cpu")
    tensor.view(torch.uint8).numpy()[:] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return tensor.reshape(array.shape)
