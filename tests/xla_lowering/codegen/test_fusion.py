"""Fused kernels give XLA:CPU's results, in the number of launches that they should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, check, npu, random, run_on

import jax_npu

pytestmark = pytest.mark.usefixtures("fused")


def layer_norm(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale


def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v * v + 0.01 * g * g
    return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


def blur(u):
    u = jnp.pad(jnp.tanh(u), 1)
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def relax(u):
    return u.at[1:-1, 1:-1].set((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4)


def gates(z, c):
    i, f, g, o = jnp.split(z * 2 + 1, 4, axis=1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return c, jax.nn.sigmoid(o) * jnp.tanh(c)


def rotate_pairs(x):
    return jnp.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape) * 2


def softmax_gradient(x, g):
    return jax.vjp(jax.nn.softmax, x)[1](g)


def uniform(x):
    return x + jax.random.uniform(jax.random.key(1), x.shape)


# The function, the shapes of its arguments for r rows and c columns, and the most launches.
CASES = {
    "chain": (lambda x, y: jnp.tanh(x * y + 1) - x, "rc rc", 1),
    "broadcasts": (lambda x, row, column: x * row + column[:, None], "rc c r", 1),
    "transpose": (lambda x, y: x.T + y, "rc cr", 1),
    "reverse": (lambda x: x[::-1, ::-1] * x, "rc", 1),
    "steps": (lambda x: (x[:, ::2] + 1, x[:, ::-3] + 1, x[:, ::7] + 1), "rc", 3),
    "reshape of a transpose": (lambda x, y: x.T.reshape(y.shape) + y, "rc rc", 1),
    "reshape of a broadcast": (lambda x, c: (x + c).reshape(-1)[1:] * 2, "rc c", 1),
    "softmax": (jax.nn.softmax, "rc", 1),
    "log_softmax": (jax.nn.log_softmax, "rc", 1),
    "softmax gradient": (softmax_gradient, "rc rc", 1),
    "layer norm": (layer_norm, "rc c", 1),
    "layer norm gradient": (jax.grad(lambda x, s: jnp.sin(layer_norm(x, s)).sum()), "rc c", 3),
    "adam": (adam, "rc rc rc rc", 1),
    "pad and stencil": (blur, "rc", 2),
    "interior": (relax, "rc", 1),
    "concatenate rows": (lambda x, y: jnp.concatenate([x, jnp.exp(y), x]) + 1, "rc rc", 1),
    "concatenate columns": (lambda x, y: jnp.concatenate([x, jnp.exp(y)], 1) + 1, "rc rc", 1),
    "many parts": (lambda x: jnp.concatenate([x + i for i in range(7)], 1) * 2, "rc", 1),
    "roll": (lambda x: jnp.roll(x, 1, 1) + jnp.roll(x, -1, 0) + jnp.roll(x, 2), "rc", 1),
    "sum of a concatenation": (lambda x: jnp.concatenate([x, -2 * x], 1).mean(1), "rc", 1),
    "moments of columns": (lambda x: (x.mean(0), (x * x).mean(0)), "rc", 2),
    "extremes": (lambda x: (x.max(1), x.argmin(1), (x > 0).any(1)), "rc", 1),
    "take": (lambda x, r: jnp.exp(x[(r * 9).astype(int)]), "rc r", 2),
    "take columns": (lambda x, c: x[:, (c * 9).astype(int)] + 1, "rc c", 2),
    "random": (uniform, "rc", 2),
}


@pytest.mark.parametrize("r, c", [(7, 9), (6, 37), (67, 2051)])
@pytest.mark.parametrize("name", CASES)
def test_programs(name, r, c):
    fn, shapes, launches = CASES[name]
    extents = {"r": r, "c": c}
    args = [random([extents[a] for a in s], seed=i) for i, s in enumerate(shapes.split())]
    check(fn, *args, tol=2e-5)
    assert len(jax_npu.explain(fn, *args).kernels) <= launches


def test_slices_that_do_not_overlap_are_computed_where_they_are_read():
    args = random((5, 4 * 19)), random((5, 19))
    check(gates, *args)
    assert len(jax_npu.explain(gates, *args).kernels) == 1


def test_interleaving():
    check(rotate_pairs, random((9, 42)))


@pytest.mark.parametrize(
    "shape, axes",
    [((200_003,), 0), ((3, 70_001), 1), ((4099, 70), 0), ((40_000, 3), 0), ((50_000, 2), 1)]
    + [((9, 300, 130), (0, 1)), ((33, 5, 1031), (0, 2)), ((7, 2500, 9), 1), ((301, 499), None)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32, jnp.bfloat16])
def test_long_reductions(shape, axes, dtype):
    def reductions(x):
        searches = () if isinstance(axes, tuple) else (x.argmin(axes), x.argmax(axes))
        return x.sum(axes), x.max(axes), x.min(axes), *searches

    check(reductions, np.round(random(shape) * 3).astype(dtype))  # Exact sums, and many ties.


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_reductions_of_special_values(axis, dtype):
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], dtype)
    rng = np.random.default_rng(0)
    rows = [rng.choice(rng.choice(specials, 2), 45) for _ in range(200)]
    x = np.stack(rows, 1 - axis)
    check(lambda x: (x.argmin(axis), x.argmax(axis), x.max(axis), x.min(axis)), x)


def test_a_row_too_long_for_the_stack():
    check(lambda x: jax.nn.softmax(jnp.sin(x) * jnp.cos(x)), random((8, 100_000)))


def test_a_long_chain_is_cut_into_kernels():
    def chain(x, y):
        for i in range(1500):
            x, y = y ^ (x + i), x
        return x

    args = random(40, np.int32), random(40, np.int32, 1)
    assert_same(run_on(npu(), chain, *args), chain(*args))  # The second is NumPy.
    assert 1 < len(jax_npu.explain(chain, *args).kernels) < 20


def test_a_small_loop_is_one_kernel():
    def oscillate(x, v):
        def step(state, force):
            x, v, energy = state
            v = v + 0.1 * (force - x)
            return (x + 0.1 * v, v, energy + (v * v).sum()), x.max()

        return lax.scan(step, (x, v, 0.0), jnp.arange(30.0))

    args = random(24), random(24, seed=1)
    check(oscillate, *args, tol=1e-4)
    assert not any(row.depth for row in jax_npu.explain(oscillate, *args)._rows)


def test_an_array_is_updated_in_place_after_its_old_row_is_read():
    def swap(x, row, i):
        old = lax.dynamic_index_in_dim(x, i, keepdims=False)
        x = lax.dynamic_update_index_in_dim(x, row, i, 0)
        return x, old + x[0]

    args = random((500, 64)), random(64), np.int32(7)
    check(swap, *args)
    assert jax_npu.explain(jax.jit(swap, donate_argnums=0), *args).bytes_moved < args[0].nbytes


@pytest.mark.parametrize("fn", [jax.nn.softmax, lambda x: x[::-1] + x, lambda x: x.T * 2, relax])
def test_donation_changes_no_result(fn):
    x = jax.device_put(random((300, 300)), npu())
    expected = np.asarray(jax.jit(fn)(x))
    np.testing.assert_array_equal(jax.jit(fn, donate_argnums=0)(x), expected)


@pytest.mark.parametrize("trips", [6, 7])
def test_a_stencil_in_a_loop_is_never_copied_back(trips):
    relaxed, u = lambda u: lax.fori_loop(0, trips, lambda _, u: relax(u), u), random((90, 90))
    check(relaxed, u)
    assert not any(r.kind == "copy" and r.depth for r in jax_npu.explain(relaxed, u)._rows)
