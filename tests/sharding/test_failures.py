"""When one card fails, the others must hear of it, and work afterwards."""

import concurrent.futures
import threading

import jax
import numpy as np
import pytest
from jax import P, lax
from support import run_python
from support.faults import RUNNING_KERNEL, Failing, delayed
from support.meshes import mesh_of, spread

X = np.arange(4, dtype=np.float32)
FAILURES = jax.errors.JaxRuntimeError, ValueError  # The second is from JAX's cached dispatch.


def mapped(fn):
    mesh = mesh_of("npu", (4,))
    return jax.jit(jax.shard_map(fn, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))


def total(x):
    return lax.psum(x, "x")


def until_large(x):
    return lax.while_loop(lambda x: total(x)[0] < 100, lambda x: x + 1, x)


def on_host(fn, x):
    return jax.pure_callback(fn, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def refuse_two(x):
    if x[0] == 2:
        raise ValueError("no twos")
    return x


@pytest.mark.parametrize("then", [total, until_large])
def test_a_callback_fails_on_one_card(then):
    program = mapped(lambda x: then(on_host(refuse_two, x)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no twos"):
        program(X).block_until_ready()
    np.testing.assert_array_equal(program(X + 100), mapped(then)(X + 100))


def test_a_failure_ends_the_loops_of_other_cards():
    endless = lambda x: lax.while_loop(lambda x: x[0] >= 0, lambda x: x + 1, on_host(refuse_two, x))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no twos"):
        mapped(endless)(X)


@pytest.mark.parametrize(
    "call", ["HcclAllReduce", "aclrtRecordEvent", "aclrtSynchronizeEvent", RUNNING_KERNEL]
)
def test_a_call_fails_on_one_card(call):
    """The others wait on their streams, where only an abort reaches them before half an hour."""
    program, x = mapped(lambda x: total(total(x) + x)), spread(X, mesh_of("npu", (4,)), P("x"))
    program(x).block_until_ready()
    with delayed(2000), Failing(call, 3), pytest.raises(FAILURES, match="injected"):
        np.asarray(program(x).addressable_data(0))
    np.testing.assert_array_equal(x + 1, X + 1)
    np.testing.assert_array_equal(program(x), [30] * 4)


def test_a_fault_on_one_card_renews_its_communicators():
    program, x = mapped(total), spread(X, mesh_of("npu", (4,)), P("x"))
    program(x).block_until_ready()
    with Failing(RUNNING_KERNEL), pytest.raises(FAILURES, match="injected"):
        np.asarray(x.addressable_data(2) * 3)
    np.testing.assert_array_equal(program(x), [6] * 4)


def test_cards_join_several_groups_and_keep_their_threads():
    cards = np.array(jax.devices("npu"))
    # Card 7 is the root of two new groups at once, and the cards come in three orders.
    for order in [7, 6, 5, 4], [4, 6, 7, 5], [7, 6, 5, 4]:
        mesh = jax.sharding.Mesh(cards[order].reshape(2, 2), ("a", "b"))
        spec = P(("a", "b"))
        sums = lambda x: lax.psum(lax.psum(x, "a"), "b")
        program = jax.shard_map(sums, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        np.testing.assert_array_equal(jax.jit(program)(X), [6] * 4)
    with Failing("HcclGetRootInfo"), pytest.raises(FAILURES, match="injected"):
        jax.pmap(total, "x", devices=list(cards[[5, 7, 4]]))(X[:3])


def test_without_an_abort_the_peers_wait_for_the_time_out(monkeypatch):
    monkeypatch.setenv("HCCL_EXEC_TIMEOUT", "1")
    program = jax.pmap(lambda x: total(on_host(fail_late, x)), "x", devices=jax.devices("npu")[6:])

    def fail_late(x):
        threading.Event().wait(0.1 if x == 2 else 0)
        return refuse_two(x[None])[0]

    program(X[:2]).block_until_ready()
    with Failing("aclrtStreamAbort"):
        with pytest.raises(FAILURES, match="no twos"):
            program(X[1:3])
        monkeypatch.undo()
        np.testing.assert_array_equal(program(X[:2]), [1, 1])


def test_earlier_programs_survive_a_failure():
    slow, failing = mapped(total), mapped(lambda x: total(x) + 1)
    x = spread(X, mesh_of("npu", (4,)), P("x"))
    jax.block_until_ready((slow(x), failing(x)))
    with delayed(20_000):
        earlier = slow(x)
        with Failing("HcclAllReduce"), pytest.raises(FAILURES, match="injected"):
            failing(x)
        np.testing.assert_array_equal(earlier, [6] * 4)


def test_one_card_is_out_of_memory():
    result = run_python(
        """
        import jax, jax.numpy as jnp, numpy as np
        cards = jax.devices("npu")
        rows = jax.NamedSharding(jax.sharding.Mesh(cards, "x"), jax.P("x"))
        x = jax.device_put(np.ones(2, np.float32), rows)
        grow = jax.jit(lambda x: x.sum() + jnp.zeros(1 << 20), donate_argnums=0, out_shardings=rows)
        hog = jax.device_put(np.ones(7 << 18, np.float32), cards[1])
        try:
            grow(x)
        except jax.errors.JaxRuntimeError as error:
            print(str(error).split(":")[1])
        del hog
        print(np.asarray(grow(x))[-1])
        """,
        JAX_NPU_SIM_DEVICES="2",
        JAX_NPU_SIM_MEMORY="8MiB",
    )
    assert result.stdout == " out of memory on NPU 1\n2.0\n", result.stderr


def test_threads_launch_in_one_order():
    programs = [mapped(total), mapped(lambda x: lax.pmax(x, "x")), mapped(until_large)]
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda i: np.asarray(programs[i % 3](X + 20))[0], range(60))
        assert list(results) == [86, 23, 24] * 20


def test_a_callback_cannot_start_collectives():
    inner = mapped(total)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot run a program with collectives"):
        mapped(lambda x: on_host(lambda y: np.asarray(inner(X))[:1], x))(X)


@pytest.mark.parametrize("count", ["0", "65", "two", "-1"])
def test_a_bad_number_of_cards(count, monkeypatch):
    from jax_npu._src.settings import settings

    monkeypatch.setenv("JAX_NPU_SIM_DEVICES", count)
    with pytest.raises(ValueError, match=f"JAX_NPU_SIM_DEVICES is '{count}'.*from 1 to 64"):
        settings.__wrapped__()


def test_ctrl_c_ends_a_loop_of_collectives():
    result = run_python(
        """
        import os, signal, threading, jax, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        total = lambda x: jax.lax.psum(x, "i")
        loop = lambda x: jax.lax.while_loop(lambda x: total(x) >= 0, lambda x: x + 1, x)
        endless = jax.pmap(loop, "i", backend="npu")
        endless(-np.ones(2))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            try:
                endless(np.ones(2))
            finally:
                threading.Event().wait(5)
        except KeyboardInterrupt:
            print(endless(-np.ones(2)))
        """,
        JAX_NPU_SIM_DEVICES="2",
    )
    assert result.stdout == "[-1. -1.]\n", result.stderr
