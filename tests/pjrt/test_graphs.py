"""A program that is called again replays graphs, and gives what its launches would."""

import concurrent.futures
import ctypes
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import serialize_executable
from support import assert_same, npu, random, run_python
from support.declarations import OPERATORS
from support.faults import RUNNING_KERNEL, Failing, card_bytes_used, delayed, settle
from support.kernel_tally import cann_calls, tally
from support.meshes import mesh_of, spread

from jax_npu import explain
from jax_npu._src.driver import SIMULATOR

pytestmark = pytest.mark.usefixtures("on_npu")

REPLAY, CAPTURE = "aclmdlRIExecuteAsync", "aclmdlRICaptureBegin"
W = np.roll(np.eye(8, dtype=np.float32), 1, 1)


def turns(x, w=W, count=9):
    """A launch for each turn. With fusion, a loop of them may be one kernel."""
    for _ in range(count):
        x = x @ w
    return x


def turned(x, count=9):
    return np.roll(x, count, -1)


def rows(seed, count=2):
    return np.arange(8 * count, dtype=np.float32).reshape(-1, 8) + seed


def calls_of(fn, *args):
    with cann_calls() as calls:
        result = jax.block_until_ready(fn(*args))
    return result, calls


def decode(weights, cache, token, position, temperature):
    def layer(x, each):
        (a, b, gain), kept = each
        kept = lax.dynamic_update_slice(kept, x @ a, (position, 0))
        return x + gain * jnp.tanh(jax.nn.softmax(x @ kept.T) @ kept @ b), kept

    embedding, layers = weights
    x = embedding[token]
    if isinstance(layers, list):
        cache = list(cache)
        for i, each in enumerate(layers):
            x, cache[i] = layer(x, (each, cache[i]))
    else:
        x, cache = lax.scan(layer, x, (layers, cache))
    logits = x @ embedding.T / temperature
    return cache, logits.argmax(1), position + 1, logits


@pytest.mark.parametrize(("stacked", "depth", "delay"), [(False, 4, 0), (True, 32, 1)])
def test_a_decode_step_makes_ten_calls_at_most(fusion, stacked, depth, delay):
    layers = [random((depth, *s), seed=i) / 8 for i, s in enumerate([(64, 64), (64, 64), (64,)])]
    cache = np.zeros((depth, 16, 64), np.float32)
    weights = random((500, 64)), tuple(layers) if stacked else list(zip(*layers))

    def generate(device):
        step, outputs, counts = jax.jit(decode, donate_argnums=1), [], []
        start = weights, cache if stacked else list(cache), np.int32([3]), np.int32(0)
        held, state, token, position = jax.device_put(start, device)
        for i in range(8):
            temperature = jax.block_until_ready(jax.device_put(np.float32(1 + i), device))
            (state, token, position, logits), calls = calls_of(
                step, held, state, token, position, temperature
            )
            outputs.append((token, logits))
            counts.append(calls)
        return (outputs, state), counts

    with delayed(delay):
        results, counts = generate(npu())
    assert not any(name.startswith("aclmdl") for name in counts[0])
    assert all(calls[REPLAY] == 1 and calls.total() <= 10 for calls in counts[3:]), counts[3:]
    assert_same(results, generate(jax.devices("cpu")[0])[0], 1e-3)


def test_large_arguments_get_graphs_of_their_own_and_no_copies():
    fn = jax.jit(lambda x, w: turns(x, w[:8, :8] + w[-8:, -8:]))
    x, wide = jax.device_put(rows(0)), np.zeros((1024, 1024), np.float32)
    sets = []
    for scale in 1, 2, -1:
        wide[:8, :8] = scale * W
        sets.append((jax.device_put(wide), scale**9 * turned(rows(0))))
    for _ in range(4):
        outcomes = [calls_of(fn, x, w) for w, _ in sets]
        assert_same([y for y, _ in outcomes], [expected for _, expected in sets], 0)
    assert all(calls[REPLAY] == 1 and calls.total() <= 10 for _, calls in outcomes)


def test_runs_between_the_hosts_steps_are_replayed(unfused):
    inner = jax.jit(turns)

    @jax.jit
    def fn(x, n):
        x = jax.pure_callback(lambda x: np.asarray(inner(np.asarray(x))), x, turns(x))
        x = lax.fori_loop(0, n, lambda _, x: turns(x), x)
        return lax.cond(n > 3, turns, lambda x: -turns(x), x)

    for n in 1, 2, 3, 4, 5, 2, 5:
        y, calls = calls_of(fn, rows(n), n)
        np.testing.assert_array_equal(y, (1 if n > 3 else -1) * turned(rows(n), 9 * (n + 3)))
    assert calls[REPLAY] >= n + 2


def test_runs_between_collectives_are_replayed():
    mesh = mesh_of("npu", (4,))
    body = lambda x: turns(lax.psum(turns(x), "x") + lax.axis_index("x"))
    fn = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P("x")))
    for seed in range(5):
        y, calls = calls_of(fn, spread(rows(seed, 4), mesh, P("x")))
        np.testing.assert_array_equal(y, turned(rows(seed, 4).sum(0), 18) + np.c_[:4])
    assert (calls[REPLAY], calls["HcclAllReduce"], calls["aclnnMm"]) == (8, 4, 0)


@pytest.mark.parametrize(
    "call",
    [CAPTURE, "aclnnMm", "aclrtMemcpyAsyncWithOffset", "aclmdlRICaptureEnd", REPLAY],
)
def test_a_refusal_falls_back_to_launches(call):
    def use(fn, seeds):
        inputs = jax.device_put([rows(seed) for seed in seeds])
        assert_same([fn(x) for x in inputs], [turned(rows(seed)) for seed in seeds], 0)
        return inputs

    use(jax.jit(lambda x: turns(x)), range(3))  # The card has tried its indirect copies.
    fn = jax.jit(lambda x: turns(x), donate_argnums=0 if call == REPLAY else ())
    _first = use(fn, [0]), jax.device_put(rows(0))
    with Failing(call) as failing, cann_calls() as calls:
        use(fn, range(1, 6))
    assert failing.fired and calls[CAPTURE] == 1


def test_no_graph_is_made_while_the_card_saturates():
    fn, acl = jax.jit(lambda x: turns(x, 1e9 * W)), ctypes.CDLL(str(SIMULATOR))
    x = jax.device_put(np.ones((2, 8), np.float32))
    expected = np.asarray(fn(x))
    assert acl.aclrtSetDevice(0) == acl.aclrtSetDeviceSatMode(0) == 0
    try:
        np.testing.assert_array_equal([fn(x) for _ in range(3)], [expected] * 3)
    finally:
        acl.aclrtSetDeviceSatMode(1)
    assert not np.isfinite(expected).any()


def test_graphs_come_back_after_a_fault_and_after_memory_is_released():
    fn, x = jax.jit(lambda x: turns(x)).lower(rows(0)).compile(), jax.device_put(rows(0))

    def replays():
        for _ in range(4):
            y, calls = calls_of(fn, x)
            np.testing.assert_array_equal(y, turned(rows(0)))
        return calls[REPLAY] == 1

    settle()
    used = card_bytes_used()
    assert replays()
    with Failing(RUNNING_KERNEL, 5), pytest.raises(RuntimeError, match="injected failure"):
        fn(x).block_until_ready()
    assert replays()
    settle()
    assert card_bytes_used() <= used
    assert replays()


def test_graphs_are_bounded(unfused):
    def fn(x):
        for _ in range(60):
            x = lax.cond(x[0, 0] >= 0, lambda x: lax.fori_loop(0, 8, turn, x), jnp.negative, x)
        return x

    turn = lambda _, x: x @ W
    compiled = jax.jit(fn).lower(rows(0)).compile()
    stored = serialize_executable.serialize(compiled)
    copies = [serialize_executable.deserialize_and_load(*stored, "npu", [npu()]) for _ in range(6)]
    settle()
    x = jax.device_put(rows(0))
    with cann_calls() as calls:
        for each in copies + copies[:1]:
            for _ in range(2):
                np.testing.assert_array_equal(each(x), rows(0))
    assert 0 < calls["aclmdlRICaptureEnd"] - calls["aclmdlRIDestroy"] <= 256 < calls[CAPTURE]


def test_the_bound_counts_the_kernels_inside_a_call(unfused):
    def captures(trips):
        flip = lambda _, x: x.T[::2].sum(0, keepdims=True) + x  # The library copies that view.
        fn, x = jax.jit(lambda x: lax.fori_loop(0, trips, flip, x)), jnp.zeros((4, 4))
        _, calls = calls_of(fn, x)
        with tally() as kernels:
            fn(x).block_until_ready()
        launches = sum(n for name, n in calls.items() if name in OPERATORS)
        return launches, kernels.total(), calls_of(fn, x)[1][REPLAY]

    launches, kernels, replays = captures(100)
    assert kernels >= 1.5 * launches and replays == 1
    launches, kernels, replays = captures(100 * 16000 // launches)
    assert launches < 16384 < kernels and replays != 1


def test_a_running_graph_has_ended_before_its_memory_is_used_again():
    fn, x = jax.jit(lambda x: turns(x, count=40)), jax.device_put(rows(0))
    negate = jax.jit(jnp.negative)
    for _ in range(3):
        jax.block_until_ready([fn(x), negate(x)])
    with delayed(10_000), cann_calls() as calls:
        lost = fn(x)
        time.sleep(0.05)
        with Failing("aclrtRecordEvent"), pytest.raises(RuntimeError, match="injected failure"):
            jax.block_until_ready([negate(x), lost])
    assert calls[REPLAY] == calls["aclmdlRIAbort"] == 1
    np.testing.assert_array_equal(fn(x), turned(rows(0), 40))


def test_threads_share_the_stage():
    fns = [jax.jit(lambda x, k=k: turns(jnp.tile(x, (k, 1)))) for k in (1, 50, 400)]

    def work(k):
        results = [(fns[i % 3](jax.device_put(rows(i + k), npu())), i) for i in range(k, k + 30)]
        for y, i in results:
            np.testing.assert_array_equal(y[-2:], turned(rows(i + k)))

    with delayed(1), cann_calls() as calls, concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert calls[REPLAY] > 0


def test_a_slow_run_stays_open_to_ctrl_c():
    fn, arguments = jax.jit(turns), (np.ones((2, 512), np.float32), np.eye(512, dtype=np.float32))
    with delayed(150_000):
        fn(*arguments).block_until_ready()
    assert calls_of(fn, *arguments)[1][CAPTURE] == 0


@pytest.mark.parametrize("failure", ["aclrtMemcpyAsyncWithOffset", "a running indirect copy"])
def test_the_setting_and_a_cann_that_cannot_copy_indirectly(failure):
    code = f"""
        import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        import jax, numpy as np
        from support.faults import Failing
        from support.kernel_tally import cann_calls

        fn = jax.jit(lambda x: jax.lax.fori_loop(0, 9, lambda _, y: y @ x, x, unroll=True))
        with Failing({failure!r}):
            inputs = [jax.device_put(n * np.eye(4, dtype="f4")) for n in range(4)]
            results = [fn(x) for x in inputs[:3]]
        with cann_calls() as calls:
            results.append(fn(inputs[3]))
        print([int(y[0, 0]) for y in results], calls["{REPLAY}"], calls["aclrtMemcpyAsync"] >= 2)
    """
    on, off = (run_python(code, JAX_PLATFORMS="npu", JAX_NPU_GRAPHS=v) for v in ("", "off"))
    assert on.stdout == "[0, 1, 1024, 59049] 1 True\n", on.stderr
    assert off.stdout.startswith("[0, 1, 1024, 59049] 0"), off.stderr


def _counted(trips):
    return lambda x: lax.fori_loop(0, trips, lambda _, x: turns(x), x)


@pytest.mark.parametrize(
    "fn",
    [
        turns,
        lambda x: turns(x, count=7),
        _counted(5),
        _counted(2000),
        lambda x: turns(lax.cond(x[0, 0] < np.inf, turns, lambda x: x, turns(x))),
    ],
)
def test_explain_counts_the_graphs_that_are_replayed(fn):
    fn, x = jax.jit(fn), jax.device_put(rows(0))
    for _ in range(4):
        _, calls = calls_of(fn, x)
    assert calls[REPLAY] == explain(fn, x)._totals.launches.graphs
