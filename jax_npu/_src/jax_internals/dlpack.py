"""DLPack, for which jaxlib knows only its own platforms.

The rules are torch_npu's: a card is the device type kDLExtDev, and no stream is ever passed.
"""

from __future__ import annotations

import sys
from typing import Any

import jax
import numpy as np
from jax._src import array
from jax._src.lib import _jax

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src.backend import EXT_DEV
from jax_npu._src.jax_internals.replacement import Replacement, is_npu, is_on_npu

_CPU = 1  # DLDeviceType.
# DLDataTypeCode, by the name of a dtype less its width.
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_FLOAT8S = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"


def _wait_for_torch(ordinal: int) -> None:
    """torch_npu neither waits before it lends a tensor, nor before it gives one back."""
    if "torch_npu" in sys.modules and (npu := sys.modules["torch"].npu).is_initialized():
        npu.current_stream(ordinal).synchronize()


class _Borrower:
    """It is dropped just before lent memory can be used again."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def __del__(self) -> None:
        _wait_for_torch(self.ordinal)


def _type_code(dtype: np.dtype) -> int:
    if (kind := dtype.name.removeprefix("float8_")) in _FLOAT8S:
        return 7 + _FLOAT8S.index(kind)
    kind = dtype.name.removesuffix(str(8 * dtype.itemsize))
    if kind not in _CODES:  # DLPack packs what is narrower than a byte.
        raise BufferError(f"the NPU cannot share an array of {dtype} through DLPack")
    return _CODES[kind]


def _device_of(x: jax.Array) -> tuple[int, int]:
    (device,) = x.devices()
    return (EXT_DEV, device.local_hardware_id) if x.sharding.memory_kind == "device" else (_CPU, 0)


def _lend(x: Any) -> Any:
    strides, stride = [0] * x.ndim, 1
    for axis in reversed(x.format.layout.major_to_minor):
        strides[axis], stride = stride, stride * x.shape[axis]
    described = _device_of(x), _type_code(x.dtype), 8 * x.dtype.itemsize, x.shape, strides
    borrower = _Borrower(x.device.local_hardware_id)
    return _plugin.lend(x.block_until_ready().unsafe_buffer_pointer(), *described, borrower)


def _borrow(
    borrow: Any, capsule: Any, device: Any, stream: Any, copy: Any = None, *args: Any, **kwargs: Any
) -> Any:
    _wait_for_torch(device.local_hardware_id)
    # jaxlib's own copy reads on the host.
    x = borrow(capsule, device, stream, False, *args, **kwargs)
    is_shared = _plugin.is_borrowed(x.unsafe_buffer_pointer())
    if copy is False and x.size and not is_shared:
        raise ValueError(
            "the tensor's address is not a multiple of 64, which requires a copy on the NPU. "
            "However copy=False."
        )
    # The copy must be done before the lender can write again.
    return jax.device_put(x, may_alias=False).block_until_ready() if copy and is_shared else x


def _is_on_one_npu(x: Any) -> bool:
    return is_on_npu(x) and len(x.devices()) == 1


def replacements() -> list[Replacement]:
    describe = lambda _, x, *args, **kwargs: _device_of(x)
    lend = lambda _, x, *args, **kwargs: _lend(x)
    return [
        Replacement(array.ArrayImpl, "__dlpack_device__", _is_on_one_npu, describe),
        Replacement(_jax, "buffer_to_dlpack_managed_tensor", is_on_npu, lend),
        Replacement(_jax, "dlpack_managed_tensor_to_buffer", is_npu, _borrow),
    ]
