import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, check, npu, random, run_on

import jax_npu

pytestmark = pytest.mark.usefixtures("fusion")

Numbers = lax.ScatterDimensionNumbers


def indices(shape, low, high, dtype=np.int32):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


def update(method):
    return lambda x, i, u: getattr(x.at[i], method)(u)


@pytest.mark.parametrize("method", ["set", "add", "subtract", "mul", "min", "max"])
@pytest.mark.parametrize(("length", "count"), [(5, 1), (5, 13), (40, 6), (700, 300)])
def test_rows_that_repeat_or_stray(method, length, count):
    at = indices(count, -length - 2, length + 2)
    check(update(method), random((length, 3)), at, random((count, 3), seed=1), tol=1e-5)


@pytest.mark.parametrize("method", ["set", "add", "max"])
@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "uint32", "uint64", "bfloat16", "float64", "complex64"]
)
def test_types(method, dtype, x64):
    at = indices(6, -1, 9, np.int64)
    check(update(method), random(7, dtype), at, random(6, dtype, seed=1))


@pytest.mark.parametrize("method", ["set", "min", "max"])
def test_booleans(method):
    check(update(method), random(7, bool), indices(12, -1, 9), random(12, bool, seed=1))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64", "uint64"])
def test_extreme_indices(careful_cpu, dtype, x64):
    at = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 3, 3], dtype)[:, None]
    numbers = Numbers((), (0,), (0,))
    check(lambda x, i, u: lax.scatter_add(x, i, u, numbers), random(300), at, random(4))


@pytest.mark.parametrize("scatter", [lax.scatter, lax.scatter_add, lax.scatter_min])
@pytest.mark.parametrize(
    ("shape", "at", "updates", "numbers"),
    [
        ((10,), (4, 1), (4, 3), Numbers((1,), (), (0,))),
        ((6, 5), (3, 2), (2, 3, 4), Numbers((0, 2), (), (1, 0))),
        ((3, 7, 2), (4, 1), (3, 2, 4), Numbers((0, 1), (1,), (1,))),
        ((2, 6, 3), (4, 2, 1), (4, 2, 2), Numbers((2,), (1,), (1,), (0,), (1,))),
        ((6, 5), (2,), (2, 3), Numbers((0, 1), (), (0, 1))),
        ((4, 3), (0, 1), (0, 3), Numbers((1,), (0,), (0,))),
        ((2,) * 9, (3, 1), (3,) + (2,) * 8, Numbers(tuple(range(1, 9)), (4,), (4,))),
    ],
)
def test_windows(scatter, shape, at, updates, numbers):
    arguments = random(shape), indices(at, -1, 5), random(updates, seed=1)
    check(lambda x, i, u: scatter(x, i, u, numbers), *arguments)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((50,), 140_000), ((300_000,), 140_000), ((100, 64), 3000), ((9000, 64), 3000)],
)
def test_large_sums(shape, count):
    at, updates = indices(count, -5, shape[0] + 5), random((count, *shape[1:]), np.int32)
    check(update("add"), random(shape, np.int32), at, updates)


def test_a_dropped_update_leaves_no_trace():
    x, at = np.array([-0.0, 1, -0.0], np.float32), np.array([7, 8], np.int32)
    updates = np.array([np.nan, np.inf], np.float32)
    for method in ("set", "add", "mul"):
        check(lambda *xs, m=method: update(m)(*xs).view(np.int32), x, at, updates)


@pytest.mark.parametrize("count", [9, 2500])
def test_any_body_runs_once_for_each_repeat(count):
    at = indices(count, 0, count // 2 + 3)
    check(lambda x, i: x.at[i].apply(lambda v: v * v + 1), random(count // 2, np.int32), at)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x.at[1:-1, 1:-1].set(2 * x[2:, 2:]),
        lambda x, i: x.at[1:, :-1].add(x[1:, 1:]),
        lambda x, i: x.at[::2, 1].mul(3.0),
        lambda x, i: x.at[i].set(1.0),
        lambda x, i: x.at[i[0] + 100].set(1.0),
        lambda x, i: jax.vmap(lambda row, j: row.at[j].add(1.0))(x, i),
        jax.grad(lambda x, i: (x[i] ** 2).sum()),
        jax.grad(lambda x, i: (jnp.take_along_axis(x, i[:, None], 1) ** 2).sum()),
        jax.grad(lambda x, i: (x.at[i].set(x[::-1] ** 2) ** 2).sum()),
        jax.grad(lambda x, i: (x.at[i].max(x[::-1] ** 2) ** 2).sum()),
    ],
)
def test_indexed_updates_and_gradients(fn):
    check(fn, random((6, 5)), indices(6, 0, 4), tol=1e-5)


@pytest.mark.parametrize("method", ["set", "add"])
@pytest.mark.parametrize("at", [np.int32(3), np.array([3, 9], np.int32)])
def test_a_loop_pays_for_the_window_and_not_the_array(method, at):
    def fill(cache, at):
        return lax.fori_loop(0, 50, lambda i, x: update(method)(x, at + i, x[i] + 1), cache)

    cache = random((4096, 64))
    check(fill, cache, at)
    assert jax_npu.explain(fill, cache, at).bytes_moved < 5 * cache.nbytes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(500, 32), (500, 256), (5000, 256)])
def test_an_embedding_gradient_stays_on_the_fast_cores(shape, dtype):
    gradient = jax.grad(lambda table, tokens: jnp.sin(table[tokens]).sum())
    arguments = random(shape, dtype), indices((8, 128), 0, shape[0])
    check(gradient, *arguments, tol=0.05 if dtype == "bfloat16" else 1e-5)
    report = jax_npu.explain(gradient, *arguments)
    adders = "aclnnIndexAdd", "aclnnEmbeddingDenseBackward", "_index_add"
    assert any(adder in name for adder in adders for name in report.kernels)
    assert "aclnnSort" not in report.kernels
    assert not report.ai_cpu_ops


@pytest.mark.parametrize("method", ["set", "max"])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "int4"])
def test_narrow_types(method, dtype):
    x, updates = (indices(n, -4, 5).astype(jnp.dtype(dtype)) for n in (7, 12))
    check(lambda *xs: update(method)(*xs).astype(float), x, indices(12, -1, 9), updates[::-1])


def test_a_scalar_operand():
    # XLA:CPU cannot compile this one.
    def fn(x, updates):
        return lax.scatter_add(x, jnp.zeros((3, 0), int), updates, Numbers((), (), ()))

    assert run_on(npu(), fn, np.float32(1), np.float32([2, 3, 4])) == 10


@pytest.mark.parametrize(
    ("rows", "kernel"), [(2**20, "InplaceScatterAdd"), (2**20 + 1, "InplaceIndexAdd")]
)
def test_an_addition_past_32_bits_avoids_the_kernel_that_would_wrap(unfused, rows, kernel):
    table = jax.ShapeDtypeStruct((rows, 2**12), np.float32)
    report = jax_npu.explain(
        update("add"), table, indices(4, 0, 9), random((4, 2**12)), target="Ascend910B"
    )
    assert kernel in report.device_kernels


BODIES = {
    "a stack": lambda a, b: jnp.stack([a, b]).max(),
    "a branch": lambda a, b: lax.cond(a > b, lambda: a, lambda: b),
    "a loop": lambda a, b: lax.while_loop(lambda a: a < b, lambda a: a + 1, a),
    "a scan": lambda a, b: lax.scan(lambda m, x: (lax.max(m, x), None), a, jnp.stack([b, a]))[0],
}


@pytest.mark.parametrize("larger", BODIES.values(), ids=BODIES)
def test_a_body_of_any_kind(larger):
    def fn(x, at):
        return (
            x.at[at].apply(lambda v: larger(v, 9 - v)),
            lax.reduce(x, np.int32(0), larger, (1,)),
            lax.reduce_window(x, np.int32(0), larger, (2, 3), (1, 2), "SAME"),
        )

    def plainly(x, at):
        return (
            x.at[at].apply(lambda v: lax.max(v, 9 - v)),
            x.max(1),
            lax.reduce_window(x, np.int32(0), lax.max, (2, 3), (1, 2), "SAME"),
        )

    args = indices((4, 7), 0, 10), np.int32([3, 0, 3, 9])
    assert_same(run_on(npu(), fn, *args), run_on(jax.devices("cpu")[0], plainly, *args))
