"""Arrays, threads and processes that come and go while work is in flight."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soak
from support import npu, run_python
from support.faults import delayed

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.arange(100, dtype=np.float32)


@pytest.mark.parametrize("end", [lambda x: x.delete(), jax.jit(jnp.negative, donate_argnums=0)])
@pytest.mark.parametrize(
    "use", [np.asarray, jax.block_until_ready, jnp.square, lambda x: jax.device_put(x.copy())]
)
def test_an_array_is_used_after_its_end(end, use):
    x = jax.device_put(X)
    jnp.square(x)
    end(x)
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        use(x)


def test_an_array_is_donated_and_passed_again():
    x = jax.device_put(X)
    with pytest.raises((RuntimeError, ValueError), match="donate"):
        jax.jit(jnp.add, donate_argnums=0)(x, x)
    np.testing.assert_array_equal(x, X)


def test_an_array_is_donated_while_it_is_copied_to_the_host():
    double, negate = jax.jit(lambda x: x * 2), jax.jit(jnp.negative, donate_argnums=0)
    negate(double(X))
    with delayed(1000):
        x = double(X)
        x.copy_to_host_async()
        np.testing.assert_array_equal(negate(x), -2 * X)


def test_arrays_and_executables_are_dropped_in_flight(fusion):
    with delayed(300):
        results = []
        for i in range(4):
            x = jax.device_put(X + i)
            results.append(jax.jit(lambda x: x[::-1] * X)(x))
            x.delete()
        for i, result in enumerate(results):
            np.testing.assert_array_equal(result, (X + i)[::-1] * X)


@pytest.mark.parametrize("delay", [0, 1000])
def test_the_host_array_changes_right_after_device_put(delay):
    host, copies = X.copy(), []
    with delayed(delay):
        for _ in range(4):
            copies.append(jax.device_put(host))
            host += 1
        np.testing.assert_array_equal(copies, [X + i for i in range(4)])


def test_eight_threads(fusion):
    shared, step = jax.device_put(X), jax.jit(lambda x, y: x + y, donate_argnums=0)
    pinned = jax.sharding.make_single_device_sharding(npu(), memory_kind="pinned_host")

    def work(k):
        def own(x):
            x = jax.lax.while_loop(lambda x: x[0] < k + 2, lambda x: x + 1, x)
            return jax.pure_callback(np.negative, x, x) * (k + 1)

        for _ in range(2):
            x = jax.device_put(X + k, npu())
            for i in range(10):
                x = step(x, shared)
                np.testing.assert_array_equal(jax.device_put(x, pinned), (i + 2) * X + k)
            np.testing.assert_array_equal(jax.jit(own)(x), -(11 * X + k + 2) * (k + 1))
            if k == 0:
                jax.clear_caches()

    with delayed(20), concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_short_soak():
    assert soak.main(["--executions", "4000", "--compiles", "10"]) == 0


def test_ctrl_c_then_fork_then_exit_with_work_pending():
    run = run_python(
        """
        import atexit, os, signal, sys, threading, warnings
        import jax, jax.numpy as jnp, numpy as np
        from jax_npu._src.driver import configure_simulator

        at_exit = atexit.register(lambda: print("at exit", jax.jit(lambda x: x - 5)(x)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = jnp.int32(1)
        spin = lambda x: jax.lax.while_loop(lambda x: x != 0, lambda x: x | 2, x)
        # Options are checked by a private client, which a forked child must not destroy either.
        spin = jax.jit(spin).lower(x).compile({"xla_embed_ir_in_executable": True})
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            spin(x).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted", x + 1, flush=True)

        warnings.simplefilter("ignore")
        unread = x + 1
        if os.fork() == 0:
            for use in (lambda: x + 1, lambda: x * x, unread.__array__, lambda: jax.device_put(2)):
                try:
                    use()
                except RuntimeError as error:
                    print("child", "cannot be used after fork()" in str(error), flush=True)
            atexit.unregister(at_exit)
            sys.exit(3)
        print("parent", os.waitstatus_to_exitcode(os.wait()[1]), unread)

        def endless(x):
            jax.debug.callback(started.set)
            return jax.lax.while_loop(lambda x: x != 0, lambda x: x | 2, x)

        started = threading.Event()
        threading.Thread(target=jax.jit(endless), args=[x], daemon=True).start()
        started.wait()
        configure_simulator(delay_us=2000)
        pending = [x + 1 for _ in range(20)]
        """,
        JAX_PLATFORMS="npu,cpu",
    )
    expected = ["interrupted 2", *["child True"] * 4, "parent 3 2", "at exit -4"]
    assert (run.stdout.splitlines(), run.returncode) == (expected, 0), run.stderr


def test_a_small_compile_leaves_no_cycle():
    """One would keep the program's graph until the next collection."""
    code = """
        import gc, jax

        x = jax.device_put(1.0, jax.devices("npu")[0])
        for _ in range(2):
            gc.collect()
            jax.jit(lambda x: x.sum())(x)
        print(gc.collect())
    """
    assert run_python(code).stdout == "0\n"
