"""On the simulator a counted loop over a few numbers is one kernel, and any other is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random

from jax_npu import explain

pytestmark = pytest.mark.usefixtures("fused")
TABLE = random(50, seed=3)


def nested(x):
    def row(total, samples):
        total, ys = lax.scan(lambda c, s: (0.5 * c + s, c), total, samples, reverse=True)
        return total / 2, ys[3] - ys[-1]

    return lax.scan(row, 1.0, x)


def twice(x):
    """Two inner loops have one body."""
    inner = lambda start, row: lax.scan(lambda c, s: (0.5 * c + s, None), start, row)[0]
    return lax.scan(lambda c, row: (inner(c, row) - inner(1.0, row[::-1]), c), 0.0, x)


def lookups(x):
    def trip(i, state):
        at, counts = state
        at = (at * 7 + (x[i, 0] > 0)) % 50
        return at, counts.at[at].add(jnp.asarray(TABLE)[at])

    return lax.fori_loop(0, len(x), trip, (1, jnp.zeros(50)))


def reads_its_update(x):
    def trip(i, y):
        y = y.at[i].set(y[i - 1] + 1)
        return y.at[i + 1].set(y[3] + y[i])

    return lax.fori_loop(1, 20, trip, x.reshape(-1))


def over(step, width):
    return lambda x: lax.scan(lambda c, row: (step(c, row[:width]), c), x[0, :width], x)


ONE_KERNEL = {
    "swapped": lambda x: lax.scan(lambda c, s: ((c[1], c[0] - s), c[0]), (0.0, 1.0), x[:, 0]),
    "rolled": over(lambda c, row: jnp.roll(c, 1) * 0.5 + jnp.tanh(row), 3),
    "bfloat16": lambda x: over(jnp.maximum, 2)(x.astype("bfloat16")),
    "nested": nested,
    "twice": twice,
    "lookups": lookups,
}
LAUNCHED = {
    "wide": over(lambda c, row: c / 2 + row, 9),
    "a sum": over(lambda c, row: c / 2 + row.sum(), 3),
    "reads its update": reads_its_update,
    "unknown trips": lambda x: lax.fori_loop(0, (x > 0).sum(), lambda _, c: c / 2 + 1, 0.0),
}


@pytest.mark.parametrize("name", ONE_KERNEL | LAUNCHED)
def test_loops(name):
    fn, x = (ONE_KERNEL | LAUNCHED)[name], random((30, 12))
    assert ("repeat" not in explain(fn, x).listing().split()) == (name in ONE_KERNEL)
    check(fn, x, tol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("rows", [(), (5,), (35,)])
def test_segments_are_combined_in_one_loop(dtype, rows):
    x, labels = random((300, *rows), dtype), random(300, "int8").astype("int32") // 8
    x[7] = np.nan if dtype != "int8" else 0
    extremes = lambda *xs: (jax.ops.segment_max(*xs, 12), jax.ops.segment_min(*xs, 12))
    assert explain(extremes, x, labels).kernels.count("fused_scatter") == 2
    check(extremes, x, labels, tol=0)
