"""What becomes of a program's collectives: fewer, smaller, and hidden behind arithmetic."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import NamedSharding
from support import assert_same, random
from support.faults import delayed
from support.meshes import check_mapped, mesh_of, spread

import jax_npu
from xla_lowering.plan import storage


def calls(fn, *args):
    return collections.Counter(name for name, _ in jax_npu.explain(fn, *args).collectives)


def scanned(ws, x):
    layer = jax.checkpoint(lambda x, w: (x + jnp.tanh(x @ w[0]) @ w[1], None))
    return jnp.square(lax.scan(layer, x, ws)[0]).mean()


def unrolled(ws, x):
    for up, down in ws:
        x = jax.checkpoint(lambda x, up, down: x + jnp.tanh(x @ up) @ down)(x, up, down)
    return jnp.square(x).mean()


@pytest.mark.parametrize(
    ("rows", "spec", "expected"),
    [
        (P(("x", "y")), P(("x", "y")), {"HcclReduceScatter": 1}),
        (P(("x", "y")), P(None, ("y", "x")), {"HcclReduceScatter": 1}),
        (P(("x", "y")), P("y", "x"), {"HcclReduceScatter": 1}),
        (P(("x", "y")), P("y"), {"HcclReduceScatter": 1, "HcclAllReduce": 1}),
        (P("x"), P("x", "y"), {"HcclReduceScatter": 1}),
        (P("x"), P("y"), {"HcclAllReduce": 1}),
    ],
)
def test_a_sum_that_is_sharded_is_scattered(rows, spec, expected):
    mesh, x = mesh_of("npu", (4, 2)), random((64, 16), np.int32) % 9
    gram = jax.jit(lambda x: x.T @ x[:, ::-1], out_shardings=NamedSharding(mesh, spec))
    assert calls(gram, spread(x, mesh, rows)) == expected
    assert_same(gram(spread(x, mesh, rows)), x.T @ x[:, ::-1])


def test_only_a_slice_of_ones_own_is_scattered():
    def slices(x):
        me, whole = lax.axis_index("x"), lambda n: lax.psum(x * n, "x")
        starts = [2 * me, 6 - 2 * me, me, 3 * me, me % 2 * 2, x[0, 0] % 4 * 2]
        parts = [lax.dynamic_slice_in_dim(whole(n), at, 2) for n, at in enumerate(starts, 1)]
        padded = jnp.pad(whole(7)[:7], ((0, 1), (0, 0))).astype(float)
        largest = jnp.pad(lax.pmax(-x, "x")[:7], ((0, 1), (0, 0)))
        return parts, [lax.dynamic_slice_in_dim(y, 2 * me, 2) for y in (padded, largest)]

    check_mapped(slices, random((4, 8, 3), np.int32) % 99, shape=(4,))


def test_only_sums_over_different_axes_are_joined():
    def sums(x):
        again = lambda y, axis: lax.psum(y + 0 * lax.axis_index(axis), axis)
        kept = lax.psum(3 * x, "x")
        joined, mixed = lax.psum(lax.psum(x, "x"), "y"), lax.pmax(lax.psum(2 * x, "x"), "y")
        return joined, mixed, kept, lax.psum(kept, "y"), again(lax.psum(4 * x, "x"), "x")

    check_mapped(sums, random((4, 3), np.int32) % 99)


def test_small_collectives_of_a_kind_go_as_one():
    def many(x):
        parts = [x, x[:, :2] + 1, x[:, 0] * 2]
        each = [
            lambda y: lax.psum(y, "x"),
            lambda y: lax.all_gather(y, "x", axis=y.ndim - 1, tiled=True),
            lambda y: lax.psum_scatter(y, "x", tiled=True),
            lambda y: lax.all_to_all(y, "x", 0, 0, tiled=True),
            lambda y: lax.ppermute(y, "x", [(0, 1), (1, 3)]),
        ]
        results = [collective(y) for y in parts for collective in each]
        # These need one of the others, or are of another kind.
        return results, lax.psum(results[0] * x, "x"), lax.all_gather(results[5], "x")

    x, mesh = random((4, 8, 3), np.int32) % 99, mesh_of("npu", (4,))
    check_mapped(many, x, shape=(4,))
    mapped = jax.shard_map(lambda x: many(x[0]), mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert sorted(calls(mapped, x).values()) == [1, 1, 1, 2, 2]


def test_a_data_parallel_step_makes_one_collective():
    mesh = mesh_of("npu", (4,))
    ws, x = spread(random((6, 2, 8, 8)), mesh, P()), spread(random((64, 8)), mesh, P("x"))
    assert calls(jax.value_and_grad(unrolled), list(ws), x) == {"HcclAllReduce": 1}


@pytest.mark.parametrize("layers", [2, 3])
def test_a_fully_sharded_scan_on_slow_streams(fusion, layers):
    mesh, ws, x = mesh_of("npu", (4,)), random((layers, 2, 16, 16)) / 4, random((256, 16))
    sharded = spread(ws, mesh, P(None, None, "x")), spread(x, mesh, P("x"))
    gradient = jax.jit(jax.grad(scanned), out_shardings=sharded[0].sharding)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(jax.grad(scanned))(ws, x)
    with delayed(200):
        assert_same(gradient(*sharded), expected, tol=1e-5)
    for _ in range(3):  # The launches between the collectives become graphs.
        assert_same(gradient(*sharded), expected, tol=1e-5)
    assert set(calls(gradient, *sharded)) == {"HcclAllGather", "HcclReduceScatter"}


@pytest.mark.parametrize("loss", [scanned, unrolled])
def test_large_layers_hide_their_collectives(unfused, loss):
    mesh, layers, width, tokens = mesh_of("npu", (8,)), 12, 4096, 8192

    def plan(cards):
        def array(spec, *shape):
            sharding = NamedSharding(mesh, spec) if cards > 1 else None
            return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding)

        ws = [[array(P("x"), width, width)] * 2] * layers
        ws = [array(P(None, "x"), layers, width, width)] * 2 if loss is scanned else ws
        step = jax.jit(jax.grad(loss), out_shardings=jax.tree.map(lambda w: w.sharding, ws))
        x = array(P("x"), cards * tokens, width)
        return jax_npu.explain(step, ws, x, target="Ascend910B")

    alone, sharded = plan(1), plan(8)
    in_a_row = sharded._totals.busy_seconds
    assert in_a_row > 1.15 * alone.device_seconds
    # A trip of a scan ends by waiting for its gradients, which are a third of the collectives.
    most = sharded._totals.side_seconds / 2 if loss is scanned else 0.06 * alone.device_seconds
    assert 0 < sharded.device_seconds - alone.device_seconds < most
    # Beside the activations it holds a few layers' weights, and not all of them.
    assert sharded.temp_bytes - alone.temp_bytes < 6 * 2 * width * width * 2


def test_the_verifier_and_the_simulator_both_find_a_missing_wait(monkeypatch):
    overlap, mesh = storage.overlap, mesh_of("npu", (4,))

    def waiting_last(*arguments):
        return sorted(overlap(*arguments), key=lambda step: step.op == "wait")

    monkeypatch.setattr(storage, "overlap", waiting_last)
    x = spread(np.ones((4, 4), np.float32), mesh, P("x"))
    with pytest.raises(RuntimeError, match="still does"):
        jax.jit(lambda x: x.sum(0) + 5)(x)
    monkeypatch.setattr("xla_lowering.pipeline.verify_plan", lambda plan: None)
    wrong = jax.jit(lambda x: x.sum(0) + 5).lower(x).compile()
    with delayed(20_000):
        assert (np.asarray(wrong(x)) != 9).all()


def ragged(groups=None):
    exchange = lambda *xs: lax.ragged_all_to_all(
        *(x[0] for x in xs), axis_name="x", axis_index_groups=groups
    )[None]
    mesh = mesh_of("npu", (4,))
    return jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P("x"), out_specs=P("x")))


@pytest.mark.parametrize(
    ("groups", "each", "dtype"),
    [(None, 1, np.float32), (None, 3, jnp.float8_e4m3fn), ([[3, 0], [1, 2]], 2, np.complex64)],
)
def test_ragged_all_to_all(groups, each, dtype):
    # XLA:CPU has no such collective, so NumPy answers.
    rng, teams = np.random.default_rng(0), groups or [range(4)]
    count = each * len(teams[0])
    x, expected = random((4, 9, 3), dtype), (target := random((4, 2 * count, 3), dtype, 1)).copy()
    starts, sizes = rng.integers(0, 8, (4, count)), rng.integers(0, 3, (4, count))
    places, received = np.zeros_like(sizes), np.zeros_like(sizes)
    for team in teams:
        for rank, sender in enumerate(team):
            for i in range(count):
                taker, slot, n = team[i // each], rank * each + i % each, sizes[sender, i]
                places[sender, i] = at = 2 * (count - 1 - slot)
                received[taker, slot] = n
                expected[taker, at : at + n] = x[sender, starts[sender, i] :][:n]
    assert_same(ragged(groups)(x, target, starts, sizes, places, received), expected, tol=0)


def test_ragged_all_to_all_checks_its_slices_and_has_a_gradient():
    x, exchange = random((4, 4, 2)), ragged()
    starts, ones = np.tile(np.arange(4), (4, 1)), np.ones((4, 4), int)
    for lists, message in [
        ((starts + 1, ones, starts.T, ones), "1 rows at offset 4, and its operand has 4"),
        ((starts, ones, starts.T - 1, ones), "1 rows at offset -1, and its output has 4"),
        ((starts, ones, starts.T, 0 * ones), "0 in recv_sizes where the sender has 1"),
    ]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            exchange(x, x, *lists).block_until_ready()
    weighed = lambda y: (exchange(y, 0 * x, starts, ones, starts.T, ones) * x).sum()
    assert_same(jax.jit(jax.grad(weighed))(x), x.swapaxes(0, 1))
