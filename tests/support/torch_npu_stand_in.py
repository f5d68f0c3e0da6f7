"""Makes the calls to CANN that torch_npu makes as it starts, computes and exits.

See its npu_sys_ctrl.cpp, NPUFunctions.cpp and AclInterface.cpp. Like it, this registers an exit
handler on import, and trusts that nobody changes a thread's context.
"""

import atexit
import ctypes

import numpy as np

from jax_npu._src import driver
from support.declarations import CONSTANTS
from support.simulator_abi import Acl, Tensor

acl = Acl()
stream = ctypes.c_void_p()
_initialised_here = False


def init():
    global _initialised_here
    driver.load()  # Only to give the simulator its cards.
    _initialised_here = acl.aclInit(None) != CONSTANTS["ACL_ERROR_REPEAT_INITIALIZE"]
    if acl.aclrtGetDevice(ctypes.byref(ctypes.c_int32())):  # Or it adopts the context it finds.
        acl.check(acl.aclrtSetDevice(0))
    acl.check(acl.aclrtSetDeviceSatMode(CONSTANTS["ACL_RT_OVERFLOW_MODE_INFNAN"]))
    acl.check(acl.aclrtCreateStream(ctypes.byref(stream)))
    acl.check(acl.aclrtSetStreamFailureMode(stream, CONSTANTS["ACL_STOP_ON_FAILURE"]))


def negate(value):
    host, address = np.float32([value]), ctypes.c_void_p()
    acl.check(acl.aclrtMalloc(ctypes.byref(address), 4, 0))
    acl.check(acl.aclrtMemcpy(address, 4, host.ctypes.data, 4, 1))
    tensor = Tensor([1], CONSTANTS["ACL_FLOAT"], address=address.value)
    acl.check(acl.aclnnNeg(None, *acl.prepare("aclnnNeg", tensor, tensor), stream))
    acl.check(acl.aclrtSynchronizeStream(stream))
    acl.check(acl.aclrtMemcpy(host.ctypes.data, 4, address, 4, 2))
    return host[0]


@atexit.register
def _shutdown():
    acl.aclrtSynchronizeDevice()  # It goes on even if this fails.
    acl.check(acl.aclrtDestroyStreamForce(stream))
    acl.check(acl.aclrtResetDevice(0))
    if _initialised_here:
        acl.check(acl.aclFinalize())
