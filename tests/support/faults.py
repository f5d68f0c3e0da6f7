"""Failures and delays, injected at the ABI of the simulator that JAX is using."""

import contextlib
import ctypes
import gc
import os

import jax

from jax_npu._src.driver import SIMULATOR, configure_simulator
from support import npu

RUNNING_KERNEL = "a running kernel"  # Fails on the stream, after its launch has succeeded.
USUAL_DELAY = int(os.environ.get("TEST_DELAY_US", 0))  # See conftest.py.


@contextlib.contextmanager
def delayed(microseconds):
    """Every task waits before it runs, so that a missing synchronisation shows."""
    configure_simulator(delay_us=microseconds)
    try:
        yield
    finally:
        configure_simulator(delay_us=USUAL_DELAY)


@contextlib.contextmanager
def slow_tiling():
    """An operator's tiling lasts long enough for the threads of all cards to meet in it."""
    configure_simulator(tiling_us=5000)
    try:
        yield
    finally:
        configure_simulator(tiling_us=0)


class Failing:
    """Makes the `n`th use of a call fail. Afterwards, `fired` says whether there was one."""

    def __init__(self, call, n=1):
        self.call, self.n, self.fired = call, n, False

    def __enter__(self):
        configure_simulator(fail_call=self.call, fail_in=self.n)
        return self

    def __exit__(self, *_):
        # What is left of the countdown runs out on a call that does nothing.
        configure_simulator(fail_call="aclrtGetDeviceCount")
        probe, count = ctypes.CDLL(str(SIMULATOR)).aclrtGetDeviceCount, ctypes.c_uint32()
        self.fired = not any(probe(ctypes.byref(count)) for _ in range(self.n))


def settle():
    """Waits for the card, and drops garbage, executables and cached memory."""
    gc.collect()
    jax.clear_caches()


def card_bytes_used():
    """As CANN sees it, whatever the plugin believes."""
    npu()
    simulator, free, total = ctypes.CDLL(str(SIMULATOR)), ctypes.c_size_t(), ctypes.c_size_t()
    assert simulator.aclrtSetDevice(0) == 0
    assert simulator.aclrtGetMemInfo(1, ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value
