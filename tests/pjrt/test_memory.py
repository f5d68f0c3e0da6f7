import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import check, npu, random, run_python
from support.faults import card_bytes_used, settle

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.ones(1 << 20, np.float32)


def test_statistics_follow_an_array_and_clear_caches_gives_its_memory_back():
    settle()
    before, used = npu().memory_stats(), card_bytes_used()
    x = jax.device_put(X).block_until_ready()
    held = npu().memory_stats()
    assert held["bytes_in_use"] == before["bytes_in_use"] + X.nbytes <= held["peak_bytes_in_use"]
    assert held["num_allocs"] == before["num_allocs"] + 1
    x.delete()
    assert npu().memory_stats()["bytes_in_use"] == before["bytes_in_use"]
    assert npu().memory_stats()["pool_bytes"] == held["pool_bytes"]
    jax.clear_caches()
    assert card_bytes_used() == used


def test_training_loops_reserve_little_more_than_they_use():
    run = run_python(
        """
        import jax, jax.numpy as jnp, numpy as np

        def step(state, x):
            def loss(weights):
                y = x
                for w, b in weights:
                    y = jnp.tanh(y @ w + b)
                return y.mean()

            weights, momenta = state
            value, gradients = jax.value_and_grad(loss)(weights)
            momenta = jax.tree.map(lambda m, g: 0.9 * m + g, momenta, gradients)
            return (jax.tree.map(jnp.subtract, weights, momenta), momenta), value

        for card, donated in zip(jax.devices(), [(), (0,)]):
            widths = [768, 3072, 768, 500] * 3
            layers = [(np.zeros(s, "f4"), np.zeros(s[1], "f4")) for s in zip(widths, widths[1:])]
            with jax.default_device(card):
                state, losses = jax.device_put((layers, layers)), []
                train = jax.jit(step, donate_argnums=donated)
                for _ in range(4):
                    state, loss = train(state, np.ones((2, 768), "f4"))
                    losses.append(loss)
            stats = card.memory_stats()
            print(stats["peak_pool_bytes"] / stats["peak_bytes_in_use"])

        # The worst case: with its padding, each of these spills into another of CANN's pages.
        del state
        more = [jax.device_put(np.zeros(2 << 20, "i1"), card) for _ in range(400)]
        print(card.memory_stats()["pool_bytes"] / card.memory_stats()["bytes_in_use"])
        """,
        JAX_PLATFORMS="npu",
        JAX_NPU_SIM_DEVICES="2",
    )
    assert [float(ratio) <= 1.15 for ratio in run.stdout.split()] == [True] * 3, run


def test_blocks_keep_apart_and_the_pool_is_what_cann_has_given():
    settle()
    before, used = npu().memory_stats()["pool_bytes"], card_bytes_used()
    rng, live = np.random.default_rng(0), {}
    for i in range(300):
        size = int(2 ** rng.uniform(0, 21.5))
        live[rng.integers(40)] = i % 256, jax.device_put(np.full(size, i % 256, np.uint8))
    spans = sorted((x.unsafe_buffer_pointer(), x.size) for _, x in live.values())
    assert all(start % 64 == 0 for start, _ in spans)
    for (start, size), (following, _) in itertools.pairwise(spans):
        assert start + -(-size // 32) * 32 + 32 <= following
    assert all((np.asarray(x) == value).all() for value, x in live.values())
    assert card_bytes_used() - used == npu().memory_stats()["pool_bytes"] - before
    live.clear()
    settle()
    assert card_bytes_used() == used


def test_pinned_host_memory_takes_none_of_the_card():
    pinned = jax.sharding.make_single_device_sharding(npu(), memory_kind="pinned_host")
    settle()
    used = card_bytes_used()
    x = jax.device_put(X, pinned).block_until_ready()
    assert card_bytes_used() == used
    y = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) * 2, out_shardings=pinned)(x)
    assert y.sharding.memory_kind == "pinned_host"
    np.testing.assert_array_equal(y, 2 * X)


def test_a_training_step_updates_its_state_in_place(fusion):
    def step(state, x):
        params, momenta = state
        gradients = jax.grad(lambda p: jnp.tanh(jnp.tanh(x @ p[0]) @ p[1]).sum())(params)
        momenta = jax.tree.map(lambda m, g: 0.9 * m + g, momenta, gradients)
        return jax.tree.map(lambda p, m: p - m / 64, params, momenta), momenta

    addresses = lambda tree: [x.unsafe_buffer_pointer() for x in jax.tree.leaves(tree)]
    x, first = np.ones((4, 32), np.float32), [[np.eye(32, dtype=np.float32)] * 2] * 2
    state = jax.tree.map(jnp.array, first)
    before = addresses(state)
    after = jax.jit(step, donate_argnums=0)(state, x)
    assert addresses(after) == before
    np.testing.assert_array_equal(after, jax.jit(step)(first, x))


def test_temporaries_use_a_result_that_is_not_yet_written(fusion):
    def model(x, w, wide):
        for _ in range(4):
            x = jnp.tanh(x @ w) @ w.T + x
        return x @ wide

    args = random((32, 64)), random((64, 256)) / 16, random((64, 2000))
    compiled = jax.jit(model).lower(*jax.device_put(args, npu())).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * args[0].nbytes
    check(model, *args, tol=1e-4)
