"""What is taken out of a loop, and what must stay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on
from support.indexing import awkward, pick

import jax_npu
from xla_lowering.codegen.recurrences import fission

pytestmark = pytest.mark.usefixtures("fused")
X, COUNTS = random((300, 3)), random(300, "uint8").astype("int32")


def loops_in(fn, *args):
    """Returns how many loops are kernels, and how many have a known number of launched trips."""
    plan = jax_npu.explain(fn, *args, target="Ascend910B3")
    return plan.kernels.count("fused_loop"), plan.listing().count(" trips")


def collatz(n):
    step = lambda c: (jnp.where(c[0] % 2, 3 * c[0] + 1, c[0] // 2), c[1] + 1)
    return lax.while_loop(lambda c: c[0] > 1, step, (n, 0))[1]


def halvings(x):
    """Its test is a reduction, and some members take no trip."""
    return lax.while_loop(lambda y: abs(y).max() > 0.7, lambda y: y[::-1] / 2, x)


MAPS = {
    "a while": (lambda n: lax.map(collatz, n), COUNTS),
    "a while on vectors": (lambda x: lax.map(halvings, x), X),
    "moves": (lambda x: lax.map(lambda r: jnp.append(r[::-1] * x[0], r.sum()), x), X),
    "backwards, with the last value": (
        lambda x: lax.scan(lambda _, r: (r + 1, (r * 2, 7)), x[0], x, reverse=True),
        X,
    ),
    "with its counter": (
        lambda x: lax.fori_loop(0, 300, lambda i, y: y.at[i].set(x[i] * i), jnp.zeros_like(x)),
        X,
    ),
}


@pytest.mark.parametrize("name", MAPS)
def test_independent_trips_run_together(name):
    check(*MAPS[name])
    assert loops_in(*MAPS[name])[1] == 0


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: lax.fori_loop(0, 200, lambda i, y: y.at[i].set(x[i] * 2), x + 1),
        lambda x: lax.fori_loop(0, 150, lambda i, y: y.at[2 * i].set(x[i] * 2), x + 1),
        lambda x: lax.fori_loop(0, 299, lambda i, y: y.at[i + 1].set(y[i] / 2 + x[i]), x),
        lambda x: lax.fori_loop(0, 300, lambda i, y: y.at[i].multiply(x[i]), x + 1),
        lambda x: lax.scan(lambda c, r: (r, c), x[5], x),
        lambda x: lax.scan(lambda c, r: (jnp.maximum(c, halvings(r)), c), x[5], x),
    ],
)
def test_trips_that_meet_or_leave_gaps(fn):
    check(fn, X)


def test_an_inner_loop_never_runs_on_a_state_that_is_done():
    def odd_part(n):  # Of zero it would never be found.
        return lax.while_loop(lambda k: k % 2 == 0, lambda k: k // 2, n)

    def steps(n):
        step = lambda c: (odd_part(c[0]) - 1, c[1] + 1)
        return lax.while_loop(lambda c: c[0] > 0, step, (n, 0))[1]

    fn = lambda n: lax.map(steps, n)
    assert loops_in(fn, COUNTS)[1] == 1
    check(fn, COUNTS)


def test_random_numbers_are_drawn_before_the_loop():
    def walk(key):
        step = lambda x, key: (jnp.tanh(x) + jax.random.uniform(key, (3,)),) * 2
        return lax.scan(step, jnp.zeros(3), jax.random.split(key, 100))

    check(walk, np.uint32([1, 2]))
    kernels = jax_npu.explain(walk, np.uint32([1, 2]), target="Ascend910B3").kernels
    assert kernels[-1] == "fused_loop"
    assert any("xor" in name for name in kernels[1:-1])


def filtered(step, reverse=False):
    return lambda h, x: lax.scan(
        lambda h, r: (step(h, r), h - 2 * step(h, r)), h, x, reverse=reverse
    )


@pytest.mark.parametrize(
    ("step", "reverse"),
    [
        (lambda h, r: jnp.sin(r) - h * 0.5, False),
        (lambda h, r: h + 0.1 * (r - h), True),
        (lambda h, r: (h + r) * 0.01, False),
    ],
)
def test_a_state_that_decays_leaves_no_loop(step, reverse):
    check(filtered(step, reverse), X[0], X, tol=1e-5)
    assert loops_in(filtered(step, reverse), X[0], X) == (0, 0)


@pytest.mark.parametrize(("a", "has_outputs"), [(-0.5, True), (0.5, False), (-0.97, False)])
def test_decay_of_awkward_values(a, has_outputs):
    def fn(h, x):
        return lax.scan(lambda h, r: (a * h + r, h if has_outputs else None), h, x)

    given = np.float32([1e38, np.inf, np.nan, 0]), np.zeros((601, 4), np.float32)
    given[1][400, 3] = -1e37
    got, want = (run_on(device, fn, *given) for device in (npu(), jax.devices("cpu")[0]))
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-36)


@pytest.mark.parametrize(
    "step",
    [
        lambda h, r: h + r,
        lambda h, r: 1.01 * h + r,
        lambda h, r: 0.5 * h * r + r,
        lambda h, r: 0.5 * h + jnp.tanh(h) / 4 + r,
        lambda h, r: 0.5 * h[::-1] + r,
        lambda h, r: 0.5 * h[0] + r,
        lambda h, r: 0.5 * abs(h) + r,
        lambda h, r: 0.5 * h.astype(jnp.bfloat16).astype(h.dtype) + r,
    ],
)
def test_any_other_state_keeps_its_order(step):
    assert loops_in(filtered(step), X[0], X)[0] == 1
    check(filtered(step), X[0], X, tol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_any_scan(monkeypatch, seed):
    """Each value is made of earlier ones, so only some of them depend on the state."""
    for name in ("_FEWEST_TRIPS", "_FEWEST_TO_DOUBLE", "_WORTH_A_LAUNCH", "_WORTH_A_LOAD"):
        monkeypatch.setattr(fission, name, 1)
    rng = np.random.default_rng(seed)
    ops = [
        lambda a, b: a / 2 + b,
        lambda a, b: b - a * 0.25,
        lambda a, b: jnp.where(a > b, a, -b),
        lambda a, b: jnp.append(a[1:], b.max()),
        lambda a, b: a[::-1] * jnp.arange(3) + b[0],
        lambda a, b: (a.astype(jnp.bfloat16) > b.astype(jnp.bfloat16)) * 1.0,
        lambda a, b: halvings(jnp.where(jnp.isfinite(a), a, 3)),
        lambda a, b: a[(b * 2).astype(int)],
    ]
    steps = [(pick(rng, *ops), *rng.integers(n, size=2)) for n in range(4, 8)]
    (kept, given), count = rng.integers(3, 8, 2), pick(rng, 2, 17, 32)

    def fn(h, outer, xs, ys):
        def step(h, rows):
            values = [h, outer, *rows]
            for op, a, b in steps:
                values.append(op(values[a], values[b]))
            return values[kept], (values[given], values[-1][1])

        return lax.scan(step, h, (xs, ys[::2]), reverse=seed % 2 == 1)

    check(fn, X[0], X[1], awkward((count, 3), seed=seed), X[: 2 * count], tol=1e-5)
