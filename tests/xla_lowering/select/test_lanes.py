"""A long batch of small arrays, put last."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import check, random
from support.indexing import awkward, pick, plan

from xla_lowering import pipeline
from xla_lowering.select import lanes


def rigid_body(rotation, position, joints):
    arms = position[np.array([2, 0, 0, 1])] - joints
    for _ in range(3):
        arms = jnp.cross(arms @ rotation, joints) / (1 + jnp.square(arms).sum(-1, keepdims=True))
    total = jnp.zeros((2, 3)).at[np.array([0, 1, 1, 0])].add(arms)
    return total, position.at[np.array([2, 0])].set(total), jnp.append(arms.max(0), arms[1:, 1])


def test_a_batch_of_small_arrays_goes_on_the_lanes(fused):
    args = [
        random((16_390, *shape), seed=i) / 2 for i, shape in enumerate([(3, 3), (3, 3), (4, 3)])
    ]
    check(jax.vmap(rigid_body), *args)
    assert "aclnnBatchMatMul" not in plan(jax.vmap(rigid_body), *args).kernels


def test_ops_along_the_batch_stay(fused):
    def fn(rotation, position, joints):
        total, moved, _ = jax.vmap(rigid_body)(rotation, position, joints)
        others = jnp.concatenate([total[::-1], total]).reshape(-1, 3)
        return moved.sum(0) / 16_390, moved[jnp.arange(16_390) ** 2 % 16_390], others @ rotation[0]

    check(fn, *(random((16_390, *shape)) / 2 for shape in [(3, 3), (3, 3), (4, 3)]))


MEMBER_OPS = [
    lambda x, y: jnp.where(x > y, x, -y),
    lambda x, y: x.T,
    lambda x, y: x @ y,
    lambda x, y: x + y.sum(0),
    lambda x, y: jnp.maximum(x, y.max(1, keepdims=True)),
    lambda x, y: jnp.where((x > 0).all(0), y, y.min()),
    lambda x, y: jnp.concatenate([x[2:], y[:2]]),
    lambda x, y: jnp.concatenate([x[:, ::2], y[:, 1:2]], 1),
    lambda x, y: x[np.array([2, 2, 0])],
    lambda x, y: x[(y[0] * 3).astype(int)],
    lambda x, y: x.at[:, np.array([2, 0, 2])].add(y),
    lambda x, y: x.at[np.array([2, -3, 7])].set(y),
    lambda x, y: x.at[np.array([1, 1, 0])].max(y),
    lambda x, y: jnp.cumsum(x, 1),
]
BATCH_OPS = [
    lambda x, y: x + y.max(0),
    lambda x, y: jnp.concatenate([x[2:], y[:2]]),
    lambda x, y: x[np.array([5, 0, 0, 1, 4, 3])],
    lambda x, y: x.at[np.array([5, 0, 0, 1, 4, 3])].add(y),
    lambda x, y: (x.reshape(-1, 3) @ y[1]).reshape(x.shape),
    lambda x, y: x.reshape(3, 6, 3).swapaxes(0, 1) + y,
]


@pytest.mark.parametrize("seed", range(len(MEMBER_OPS + BATCH_OPS)))
def test_any_program_can_be_turned(fused, monkeypatch, seed):
    """The numbers are small and whole, so that every order of a sum gives the same."""
    rng = np.random.default_rng(seed)
    choices = [*BATCH_OPS, *map(jax.vmap, MEMBER_OPS)]
    batch = 3 if seed < len(BATCH_OPS) else pick(rng, 6, 6, 3, 2)  # Any axis can pass for three.
    dtype = pick(rng, "float32", "float32", "bfloat16", "int8")
    monkeypatch.setattr(pipeline, "batch_on_lanes", lambda graph, _: lanes._turned(graph, batch))
    steps = [choices[seed % len(choices)], *(pick(rng, *choices) for _ in range(3))]

    def fn(*values):
        for step in steps:
            values = *values, jnp.clip(step(values[-1], values[-2]), -3, 3)
        return values

    x, y = (np.clip(np.round(awkward((6, 3, 3), seed=seed + i)), -3, 3) for i in (0, 99))
    x, y = (np.nan_to_num(each) if dtype == "int8" else each for each in (x, y))
    check(fn, x.astype(jnp.dtype(dtype)), y.astype(jnp.dtype(dtype)), tol=0)


def test_a_few_short_rows_in_a_large_program_are_not_tried(fused, monkeypatch):
    def fn(x, gates):
        for _ in range(5):
            x = x / x.sum(0) - x.max(1, keepdims=True) * x.min(0) * gates.sum(1, keepdims=True)
            gates = jnp.sin(gates)
        return x

    turned = []
    monkeypatch.setattr(lanes, "_turned", lambda graph, _: turned.append(graph) or graph)
    plan(fn, random((512, 100)), random((512, 8)))
    assert not turned
