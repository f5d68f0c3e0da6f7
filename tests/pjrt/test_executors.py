"""An operator is prepared once and launched many times, unless CANN declines to repeat it.

The tests see whether a call is made by having the simulator fail it.
"""

import concurrent.futures
import contextlib
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, npu, random, run_on
from support.faults import slow_tiling
from support.meshes import check_mapped, mesh_of, spread

from jax_npu._src.driver import configure_simulator

pytestmark = pytest.mark.usefixtures("unfused")


@contextlib.contextmanager
def failing(call, nth=1):
    configure_simulator(fail_call=call, fail_in=nth)
    try:
        yield
    finally:
        configure_simulator(fail_in=0)


def assert_runs(fn, reference, seeds):
    """All arrays are alive at once, so each run has addresses of its own."""
    inputs = [random((4, 8), seed=seed) for seed in seeds]
    results = [fn(x) for x in jax.device_put(inputs, npu())]
    assert_same(results, list(map(reference, inputs)), 1e-5)


def test_later_runs_rebind_the_executor():
    fn = jax.jit(lambda x: jnp.exp(x[1:].T))
    with failing("aclnnExpGetWorkspaceSize", nth=2):
        assert_runs(fn, lambda x: np.exp(x[1:].T), range(4))


def test_absent_tensors_keep_their_places():
    def reference(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    with failing("aclnnLayerNormGetWorkspaceSize", nth=2):
        assert_runs(jax.jit(jax.nn.standardize), reference, range(3))


def test_a_declined_executor_is_prepared_for_each_run():
    fn = jax.jit(lambda x: jnp.exp(x))
    with failing("aclSetAclOpExecutorRepeatable"):
        assert_runs(fn, np.exp, range(3))
    with failing("aclnnExpGetWorkspaceSize"), pytest.raises(Exception, match="injected failure"):
        assert_runs(fn, np.exp, [3])
    assert_runs(fn, np.exp, [4])


def test_a_small_copy_which_cann_never_repeats():
    assert_runs(jax.jit(lambda x: x[1:]), lambda x: x[1:], range(3))


def test_a_failed_rebinding_leaves_no_stale_address():
    fn = jax.jit(lambda x: jnp.exp(x))
    with failing("aclSetTensorAddr", nth=2), pytest.raises(Exception, match="injected failure"):
        assert_runs(fn, np.exp, range(2))
    assert_runs(fn, np.exp, range(2, 5))


def test_a_tensor_list_is_prepared_again_only_when_it_moves():
    def rotate(_, x):
        return -jnp.concatenate([x[:, 1:], x[:, :1]], 1)

    fn = jax.jit(lambda x: lax.fori_loop(0, 7, rotate, x))
    with failing("aclnnCatGetWorkspaceSize", nth=4):
        assert_runs(fn, lambda x: -np.roll(x, -7, 1), [0])
    assert_runs(fn, lambda x: -np.roll(x, -7, 1), range(3))


@pytest.mark.parametrize("method", ["set", "add"])
def test_updates_in_place_which_cann_never_repeats(method):
    def update(x):
        rows = jnp.argsort(x[:, 0])[:2]
        return lax.fori_loop(0, 9, lambda _, x: getattr(x.at[rows], method)(x[:2] * 0.5), x)

    assert_runs(jax.jit(update), lambda x: run_on(jax.devices("cpu")[0], update, x), range(3))


def shuffled(x):
    """Has an operator that is kept, one with a tensor list, and one that CANN never repeats."""
    x = jnp.exp(jnp.concatenate([x[:, 1:], x[:, :1]], 1) / 8)
    return x.at[jnp.argsort(x[:, 0])[:2]].set(x[:2])


@pytest.mark.parametrize("between", [lambda x: x, lambda x: lax.psum(x, "x")], ids=["apart", "sum"])
def test_the_cards_of_a_program_tile_one_at_a_time(between):
    def fn(x):
        return lax.fori_loop(0, 2, lambda _, x: shuffled(between(x)), x)

    with slow_tiling():
        check_mapped(fn, random((4, 4, 8)), tol=1e-5)


def test_threads_on_different_cards_tile_one_at_a_time():
    cards, fn, x = jax.devices("npu")[:2], jax.jit(shuffled), random((4, 8))
    expected = [fn(jax.device_put(x, card)) for card in cards]
    with slow_tiling(), concurrent.futures.ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda card: fn(jax.device_put(x, card)), cards * 4))
    assert_same(results, expected * 4, 0)


def test_a_card_far_ahead_of_its_peer_leaves_it_the_lock(unfused):
    """Behind the sum, the other cards have more fresh executors to launch than a queue holds."""

    def late(card, x):
        time.sleep(nap if card == 1 else 0)
        return x

    def fn(x, ys):
        x = jax.pure_callback(late, x, lax.axis_index("x"), x)
        x = lax.psum(lax.scan(lambda x, y: (x + y, None), x, ys[:3])[0] - 2, "x")
        # No graph holds so many trips, and each slice is at another offset from an alignment.
        return lax.scan(lambda x, y: (x * y - y + y, None), x, ys)[0]

    mesh, rows = mesh_of("npu", (4,)), jax.P("x")
    mapped = jax.jit(jax.shard_map(fn, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False))
    arguments = [spread(x, mesh, rows) for x in (np.zeros(8, "f4"), np.ones((24000, 2), "f4"))]
    for nap in 0, 0.5:  # By the second, the steps are known to be quick.  # noqa: B007
        assert mapped(*arguments).tolist() == [4] * 8
