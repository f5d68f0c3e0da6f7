"""Ctrl-C is prompt because little work is queued ahead. These count launches, not seconds."""

import jax
import numpy as np
import pytest
from support import run_python
from support.faults import RUNNING_KERNEL, Failing, delayed

pytestmark = pytest.mark.usefixtures("on_npu")

EYE = np.eye(512, dtype=np.float32)


def test_calls_keep_to_the_pace_of_the_card():
    square = jax.jit(lambda x: x @ x)
    with delayed(50_000):  # A quarter of a second is five launches.
        results = [square(EYE).block_until_ready()]
        for _ in range(16):
            results.append(square(results[-1]))
        pending = sum(not x.is_ready() for x in results)
    assert pending <= 10
    np.testing.assert_array_equal(results[-1], EYE)


@pytest.mark.parametrize("unroll", [1, 100])
def test_ctrl_c_stops_a_program_that_would_fit_in_the_queue(unroll):
    run = run_python(
        f"""
        import os, signal, threading, jax, numpy as np
        from jax_npu._src.driver import configure_simulator

        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = jax.device_put(np.eye(512, dtype=np.float32))
        power = lambda x: jax.lax.fori_loop(0, 100, lambda i, y: abs(y @ x) * x, x, unroll={unroll})
        power = jax.jit(power).lower(x).compile()
        configure_simulator(delay_us=50_000)
        threading.Timer(0.6, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            power(x)  # It returns only when nearly all of its work is done.
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
        del power  # Its kernels must stay loaded for the launches that are still queued.
        jax.clear_caches()
        print(interrupted, np.trace(x + x))
        """,
        JAX_PLATFORMS="npu",
    )
    assert run.stdout == "True 1024.0\n", run.stderr


def test_a_fault_ends_a_counted_loop():
    spin = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda i, y: y @ x, x))
    x = jax.device_put(EYE)
    with Failing(RUNNING_KERNEL, 20), pytest.raises(RuntimeError, match="injected failure"):
        spin(x, 2**31 - 1)
