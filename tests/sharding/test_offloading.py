"""Values in the host's pinned memory, inside a program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import compute_on
from jax.sharding import NamedSharding, make_single_device_sharding
from support import assert_same, npu, random, run_on
from support.faults import delayed
from support.meshes import mesh_of, spread

import jax_npu

OFFLOAD = jax.checkpoint_policies.save_and_offload_only_these_names(
    names_which_can_be_saved=[],
    names_which_can_be_offloaded=["hidden"],
    offload_src="device",
    offload_dst="pinned_host",
)
KEEP = jax.checkpoint_policies.save_only_these_names("hidden")


def to_host(x):
    return jax.device_put(x, jax.memory.Space.Host)


def to_card(x):
    return jax.device_put(x, jax.memory.Space.Device)


def pinned(x):
    return jax.device_put(x, make_single_device_sharding(npu(), memory_kind="pinned_host"))


def gradient(policy, scans=True, **options):
    def layer(x, w):
        return x + jnp.tanh(checkpoint_name(x @ w, "hidden")) @ w.T, None

    def loss(ws, x):
        step = jax.checkpoint(layer, policy=policy)
        return lax.scan(step, x, ws, unroll=not scans)[0].sum()

    return jax.jit(jax.grad(loss), **options)


@pytest.mark.parametrize(("layers", "scans"), [(32, True), (16, False)])
def test_offloaded_residuals_leave_the_card(on_npu, layers, scans):
    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((layers, 16, 128), (4096, 16))]
    kept, offloaded = (
        gradient(policy, scans).lower(*shapes).compile().memory_analysis()
        for policy in (KEEP, OFFLOAD)
    )
    assert offloaded.temp_size_in_bytes < (0.4 if scans else 0.6) * kept.temp_size_in_bytes
    assert offloaded.host_temp_size_in_bytes >= layers * 4096 * 128 * 4
    assert kept.host_temp_size_in_bytes == 0


@pytest.mark.parametrize(("rows", "width"), [(16, 8), (3, 5)], ids=["aligned", "unaligned"])
def test_offloaded_residuals_come_back(fusion, rows, width):
    ws, x = random((3, 4, width)) / 2, random((rows, 4))
    expected = run_on(jax.devices("cpu")[0], gradient(KEEP), ws, x)
    with delayed(200):
        assert_same(run_on(npu(), gradient(OFFLOAD), ws, x), expected, tol=1e-5)


def test_sharded_residuals_are_offloaded_by_each_card():
    mesh, ws, x = mesh_of("npu", (4,)), random((3, 16, 16)) / 4, random((256, 16))
    sharded = spread(ws, mesh, P(None, "x")), spread(x, mesh, P("x"))
    compiled = gradient(OFFLOAD, out_shardings=sharded[0].sharding).lower(*sharded).compile()
    assert 3 * x.nbytes / 4 <= compiled.memory_analysis().host_temp_size_in_bytes < x.nbytes
    assert_same(compiled(*sharded), run_on(jax.devices("cpu")[0], gradient(KEEP), ws, x), 1e-4)


@pytest.mark.parametrize("cards", [1, 4])
def test_an_optimisers_state_stays_on_the_host(cards):
    def step(state, ws):
        moved = [0.5 * to_card(m) + w for m, w in zip(state, ws)]
        return to_host(moved), [w - m for w, m in zip(ws, moved)]

    mesh = jax.sharding.Mesh(jax.devices("npu")[:cards], "x")
    host, card = (NamedSharding(mesh, P("x"), memory_kind=k) for k in ("pinned_host", "device"))
    m = w = random((16, 64, 64))
    state, ws = jax.device_put(list(m), host), jax.device_put(list(w), card)
    step = jax.jit(step, out_shardings=(host, card), donate_argnums=(0, 1))
    compiled = step.lower(state, ws).compile()
    sizes, share = compiled.memory_analysis(), w.nbytes // cards
    for use in "argument", "output", "alias":
        assert getattr(sizes, f"{use}_size_in_bytes") == share
        assert getattr(sizes, f"host_{use}_size_in_bytes") == share
    assert sizes.temp_size_in_bytes < share / 2
    assert sizes.host_temp_size_in_bytes == 0
    address = state[0].addressable_data(0).unsafe_buffer_pointer()
    with delayed(50):
        for _ in range(3):
            state, ws = compiled(state, ws)
            m = 0.5 * m + w
            w = w - m
    assert state[0].addressable_data(0).unsafe_buffer_pointer() == address
    assert_same((state, ws), (list(m), list(w)))


def test_a_scan_streams_its_weights_from_the_host(on_npu):
    ws, x = random((8, 32, 32)) / 6, random((2, 32))
    run = jax.jit(lambda ws, x: lax.scan(lambda x, w: (x @ to_card(w), None), x, ws)[0])
    assert jax_npu.explain(run, pinned(ws), x).peak_bytes < ws.nbytes / 2
    assert_same(run(pinned(ws), x), np.linalg.multi_dot([x, *ws]), tol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_anything_may_read_the_hosts_memory(fusion, on_npu, dtype):
    def uses(h, x, i, to_host=to_host, to_card=to_card):
        swap = lambda n, pair: (pair[1], to_host(to_card(pair[0]) + x))
        return (
            (h, h, h.T, h[1], to_card(h[2]), to_card(h[:, 1]), to_card(to_host(x)) * 2),
            to_card(lax.dynamic_index_in_dim(h, i, allow_negative_indices=False)),
            [lax.fori_loop(0, n, swap, (h, to_host(x))) for n in (i, 3)],
            [lax.cond(p, lambda: h, lambda: to_host(-x)) for p in (i > 0, i < 0)],
            lax.scan(lambda _, row: (None, row), None, h, reverse=True)[1],
            to_host(jnp.ones(3)),
        )

    h, x, same = random((4, 5), dtype), random((4, 5), dtype, 1), lambda x: x
    expected = run_on(jax.devices("cpu")[0], lambda *xs: uses(*xs, same, same), h, x, 2)
    assert_same(jax.jit(uses)(pinned(h), x, 2), expected)


def test_compute_on_the_host_says_that_it_is_ignored(on_npu):
    on = getattr(compute_on, "compute_on2", compute_on.compute_on)  # JAX 0.12 has only this form.
    doubled = on(
        lambda x: x * 2, compute_type="device_host", out_memory_spaces=jax.memory.Space.Device
    )
    with pytest.warns(RuntimeWarning, match="compute_on.* is ignored"):
        assert jax.jit(lambda x: doubled(x) + 1)(3.0) == 7
