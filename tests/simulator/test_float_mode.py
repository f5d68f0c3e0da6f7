"""A card's arithmetic does not depend on the floating-point mode of the thread that drives it."""

import pytest
from support import run_python


@pytest.mark.parametrize("fusion", ["on", "off"])
def test_subnormals_outlive_a_caller_that_flushes_them(fusion):
    run = run_python(
        """
        import jax, numpy as np

        def flushed(count):
            bits = np.arange(1, count + 1, dtype=np.uint32)
            x = jax.device_put(bits.view(np.float32), jax.devices("npu")[0])
            return np.count_nonzero(np.asarray(x + x).view(np.uint32) != 2 * bits)

        def report():
            # A short task runs on this thread, and a long one on the stream's and the pool's.
            print(flushed(8), flushed(1 << 22), end=" ")
            print(int((np.uint32(1).view(np.float32) * 2).view(np.uint32)))

        jax.jit(lambda: jax.debug.callback(report))()  # On XLA:CPU, which flushes.
        jax.effects_barrier()
        report()
        """,
        JAX_NPU_FUSION=fusion,
    )
    assert run.stdout.splitlines() == ["0 0 0", "0 0 2"], run.stderr
