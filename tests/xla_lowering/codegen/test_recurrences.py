"""A loop whose state fits on the chip runs inside a kernel, in launches of a bounded length."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random
from support.fusible import LOOPS

from jax_npu import explain
from xla_lowering.codegen import recurrences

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


def too_large(x):
    start = jnp.tile(x.reshape(-1), 300)
    return lax.fori_loop(0, 5, lambda _, y: jnp.roll(y, 7) - y.mean(), start)


def too_long(x):
    def trip(_, y):
        for j in range(40):
            y = y.at[j].set(jnp.sin(y[j + 1]) / 2 + y[j - 1] % 16 / 64)
        return y

    return lax.fori_loop(0, 3, trip, abs(x[:5].reshape(-1)) + 20)


INSIDE = {
    "swapped": lambda x: lax.scan(lambda c, s: ((c[1], c[0] - s), c[0]), (0.0, 1.0), x[:, 0]),
    "rolled": over(lambda c, row: jnp.roll(c, 1) * 0.5 + jnp.tanh(row), 3),
    "bfloat16": lambda x: over(jnp.maximum, 2)(x.astype("bfloat16")),
    "lookups": lookups,
    "complex": lambda x: over(lambda c, row: jnp.exp(c / 9) + row, 4)(x * 1j),
    "a sum": over(lambda c, row: c / 2 + row.sum(), 3),
}
OUTSIDE = {
    "too long": too_long,
    "too large": too_large,
    "a sort": over(lambda c, row: jnp.sort(c / 2 + row), 9),
    "a power": over(lambda c, row: abs(c) ** 0.3 + row, 9),
}
EITHER = {
    "nested": nested,
    "twice": twice,
    "reads its update": reads_its_update,
    "unknown trips": lambda x: lax.fori_loop(0, (x > 0).sum(), lambda _, c: c / 2 + 1, 0.0),
}


def host_loops(fn, *arguments):
    return [row for row in explain(fn, *arguments)._rows if row.name in ("repeat", "while")]


@pytest.mark.parametrize("name", INSIDE | OUTSIDE | EITHER)
def test_loops(name):
    fn, x = (INSIDE | OUTSIDE | EITHER)[name], random((30, 12))
    check(fn, x, tol=1e-5)
    if name not in EITHER:
        assert bool(host_loops(fn, x)) == (name in OUTSIDE)


@pytest.mark.parametrize("seconds", [1e-9, 3e-6, 1e-5])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_in_several_launches(monkeypatch, name, seconds):
    monkeypatch.setattr(recurrences, "_LONGEST_LAUNCH", seconds)
    jax.clear_caches()
    check(*LOOPS[name])
    jax.clear_caches()


@pytest.mark.parametrize("trips", [10**8, 10**8 + 7, 2**31 - 1])
def test_no_launch_is_long(trips):
    report = explain(lambda x: lax.fori_loop(0, trips, lambda _, x: jnp.cos(x), x), random(64))
    launches = [row.seconds for row in report._rows if row.name.startswith("fused")]
    assert report.device_seconds > 10 and 0.004 < max(launches) < 0.011


def test_a_loop_that_may_never_end_returns_to_the_host():
    endless = lambda x: lax.while_loop(lambda x: x.sum() > 0, jnp.abs, x)
    assert [row.name for row in host_loops(endless, random(8))] == ["while"]
    assert explain(endless, random(8)).device_seconds < 1e-4  # The estimate is of one trip.


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("rows", [(), (5,), (35,)])
def test_segments_are_combined_without_a_sort(dtype, rows):
    x, labels = random((300, *rows), dtype), random(300, "int8").astype("int32") // 8
    x[7] = np.nan if dtype != "int8" else 0
    extremes = lambda *xs: (jax.ops.segment_max(*xs, 12), jax.ops.segment_min(*xs, 12))
    assert len(explain(extremes, x, labels).kernels) <= 8
    check(extremes, x, labels, tol=0)
