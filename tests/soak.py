"""Runs and compiles for a long time, and fails if host or device memory grows."""

import argparse
import ctypes
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from support import npu
from support.faults import card_bytes_used, settle

ROUNDS = 10
# The heap's slack. Over the full run it is 10 bytes an execution, or 5 KB a compile.
MOST_HOST_GROWTH = 8 << 20


def host_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def execute(count):
    step = jax.jit(lambda x, y: jnp.concatenate([x[1:], x[:1]]) + y, donate_argnums=0)
    x = jax.device_put(np.zeros(8, np.int32), npu())
    for i in range(count):
        if i % 10 == 0:
            one = jax.device_put(np.ones(8, np.int32), npu())
            np.testing.assert_equal(np.asarray(x)[0], i)
        x = step(x, one)


def compile_distinct(numbers):
    for n in numbers:
        x = np.arange(16 * (1 + n % 7), dtype=np.int32).reshape(-1, 4)
        f = lambda x, n=n: (x * n + 1).max(axis=n % 2)
        np.testing.assert_array_equal(jax.jit(f)(jax.device_put(x, npu())), f(x))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--compiles", type=int, default=2_000)
    options = parser.parse_args(argv)
    readings = []
    for i in range(ROUNDS):
        execute(options.executions // ROUNDS)
        compile_distinct(range(i, options.compiles, ROUNDS))
        settle()
        readings.append((host_bytes(), card_bytes_used()))
        print(
            "round {}: host {:,} bytes, device {:,} bytes".format(i + 1, *readings[-1]), flush=True
        )
    host, device = np.subtract(readings[-1], readings[1])  # The first two rounds warm up.
    print(f"growth: host {host:,} bytes, device {device:,} bytes")
    return int(host > MOST_HOST_GROWTH or device > 0)


if __name__ == "__main__":
    sys.exit(main())
