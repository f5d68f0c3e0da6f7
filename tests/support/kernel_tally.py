"""The kernels that a card would have run, as the simulator counts them.

simulator/inner/kernels.h says how they are named. Every fused kernel is "Fused". Collectives and
the runtime's own copies are not counted, and a loop's kernels count on every trip.
"""

import collections
import contextlib
import ctypes

import jax

from jax_npu._src.driver import SIMULATOR
from support import npu


@contextlib.contextmanager
def tally(library=None, switch=b"tally"):
    """Gives a Counter, which at the end holds what all cards were given to run meanwhile."""
    library, counts = library or ctypes.CDLL(str(SIMULATOR)), collections.Counter()
    library.npusimTakeTally.restype = ctypes.c_char_p
    library.npusimConfigure(switch, b"1")
    try:
        yield counts
    finally:
        library.npusimConfigure(switch, b"0")
        lines = library.npusimTakeTally().decode().splitlines()
        counts.update({name: int(count) for name, count in map(str.split, lines)})


def cann_calls():
    """As `tally`, for the calls that any thread makes to CANN."""
    return tally(switch=b"tally_calls")


def kernels_run(fn, *args, **jit_options):
    """The kernels of one call of `jit(fn)` on the first card."""
    args = jax.block_until_ready(jax.device_put(args, npu()))
    with jax.default_device(npu()):
        compiled = jax.jit(fn, **jit_options).lower(*args).compile()
    with tally() as counts:
        jax.block_until_ready(compiled(*args))
    return counts
