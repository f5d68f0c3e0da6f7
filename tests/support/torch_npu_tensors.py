"""A stand-in for torch_npu's tensors: torch's own, in memory that the simulator has allocated.

See its DLConvertor.cpp and utils/dlpack.py. Like it, this gives a card DLPack's device type
kDLExtDev, refuses float8, passes no stream and waits for none.
"""

import ctypes
import functools

from support import npu
from support.simulator_abi import Acl

EXT_DEV = 12

_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_in(capsule):
    """Its type and its ordinal, which can be written."""
    return (ctypes.c_int32 * 2).from_address(_address(capsule, b"dltensor") + 8)


def relabelled(capsule, *device):
    device_in(capsule)[:] = device
    return capsule


@functools.cache
def _acl():
    npu()
    return Acl()


class Memory:
    """Bytes on a card, for `np.asarray`."""

    count = 0

    def __init__(self, size, ordinal):
        self.acl, self.address, self.ordinal = _acl(), ctypes.c_void_p(), ordinal
        self.acl.check(self.acl.aclrtSetDevice(ordinal))
        self.acl.check(self.acl.aclrtMalloc(ctypes.byref(self.address), size + 64, 0))
        data = self.address.value, False
        self.__array_interface__ = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}
        Memory.count += 1

    def __del__(self):
        self.acl.check(self.acl.aclrtSetDevice(self.ordinal))
        self.acl.check(self.acl.aclrtFree(self.address))
        Memory.count -= 1
