"""`explain` against the simulator, which counts a card's kernels by its own reading of CANN."""

import collections
import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_programs
from jax import lax
from support.kernel_tally import kernels_run

import jax_npu
from benchmarks import plans
from examples import cnn, nearest_centroid, transformer
from xla_lowering import program

pytestmark = pytest.mark.usefixtures("unfused")


def _depends_on_data(step):
    return isinstance(step, program.While | program.Case) or getattr(step, "count_is_span", False)


def assert_counts_agree(fn, *args):
    """A kernel that also occurs in a branch, or in a loop of unknown trips, has a least count."""
    args = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), args)
    certain, possible, guards = collections.Counter(), set(), []
    for row in jax_npu.explain(fn, *args, target="Ascend910B")._rows:
        guards[row.depth :] = [_depends_on_data(row.step)]
        names = [kernel.name.replace("memcpy", "Memcpy") for kernel in row.kernels]
        if row.kind == "call" and any(guards):
            possible.update(names)
        elif row.kind == "call":
            certain.update(names * row.trips)
    run = kernels_run(fn, *args)
    assert certain - run == {}, "explain lists these, and they did not run"
    assert set(run - certain) <= possible, f"{run - certain} ran, and explain does not list them"


f32, bf16, i32 = plans.f32, plans.bf16, plans.i32
EXAMPLES = {
    "gpt2": partial(plans.gpt2_step, 5, 8, width=128, layers=1),
    "resnet": partial(plans.resnet18, 2, side=32, width=4),
    "transformer": partial(
        plans.training_step, transformer, transformer.Transformer(16, 8, 16, 2, 1)
    ),
    "cnn": partial(plans.training_step, cnn, cnn.CNN(8, (4,), 8)),
    "nearest_centroid": lambda: (nearest_centroid.classify, f32(10, 64), f32(20, 64)),
    "its fit": lambda: (nearest_centroid.fit, f32(20, 64), i32(20)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    assert_counts_agree(*EXAMPLES[name]())


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(x64, seed):
    steps = random.Random(seed).sample(range(1 << 32), 12)
    with jax.default_device(jax.devices("cpu")[0]):
        jaxpr, arguments, _ = random_programs.build(seed, steps)
    assert_counts_agree(lambda *xs: jax.core.eval_jaxpr(jaxpr, xs), *arguments)


def _convolutions(dtype):
    def gradients(x, w, padding="SAME", **options):
        f = lambda x, w: lax.conv_general_dilated(x, w, (1,) * (x.ndim - 2), padding, **options)
        y, pull_back = jax.vjp(f, x, w)
        return y, pull_back(y)

    def all_of(x, w, volume):
        return (
            gradients(x, w),
            gradients(x, w[:, :2], feature_group_count=2),
            gradients(x[..., :3, :3], w, "VALID"),
            gradients(volume, volume[:, :, :1, :1, :1]),
            gradients(volume, volume[:, :, :2, :2, :2]),
        )

    return all_of, dtype(2, 4, 5, 5), dtype(6, 4, 3, 3), dtype(2, 4, 3, 3, 3)


def _products(dtype):
    def all_of(a, b, wide):
        row = a[:, :1] @ b[:1]
        return (
            a @ b,
            a @ wide,
            a @ b + b[0],
            b.T @ a.T + row.T,
            row,
            a[:, None, :1] @ a[:, None, :9],
        )

    return all_of, dtype(700, 100), dtype(100, 24), dtype(100, 256)


def _rows(dtype):
    def all_of(x, at):
        wide = jnp.tile(x, (1, 40))
        lookups = [jax.grad(lambda t: (t[at] ** 2).sum())(t) for t in (x, wide)]
        updates = x.at[at].add(x[:3]), x.at[:, at].add(x[:, :3]), x.at[:, at].set(1)
        joins = jnp.concatenate([x + i for i in range(34)]), jnp.stack([x[i] for i in range(40)], 1)
        along = jnp.sort(x), lax.cummin(x, 1), lax.cummax(x, 1), x.prod(0), jnp.argmax(x > 0, 0)
        return lookups, updates, joins, along

    return all_of, dtype(40, 16), i32(3)


@pytest.mark.parametrize("dtype", [f32, bf16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("family", [_convolutions, _products, _rows])
def test_operators_with_several_routes(family, dtype):
    assert_counts_agree(*family(dtype))
