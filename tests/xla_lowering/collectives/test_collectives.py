import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, random
from support.meshes import check_mapped, mesh_of, spread

import jax_npu

BOTH = ("x", "y")
pytestmark = pytest.mark.usefixtures("fusion")


def test_each_collective_over_each_kind_of_group():
    def everything(x):
        return [
            (
                lax.psum(x, axes),
                lax.all_gather(x, axes, axis=1, tiled=True),
                lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True),
                lax.all_to_all(x, axes, 1, 0, tiled=True),
                lax.ppermute(x, tuple(sorted(axes)), [(0, 1), (1, 0)]),
                lax.axis_index(axes),
            )
            for axes in ("x", "y", BOTH, BOTH[::-1])
        ]

    check_mapped(everything, random((8, 3, 8), np.int32), shape=(2, 4))


def test_groups_in_any_order():
    groups = dict(axis_name="x", axis_index_groups=[[6, 1, 3, 0], [2, 7, 5, 4]])

    def in_groups(x):
        return (
            lax.psum(x, **groups),
            lax.all_gather(x, **groups),
            lax.psum_scatter(x, **groups),
            lax.all_to_all(x, split_axis=0, concat_axis=1, **groups),
        )

    check_mapped(in_groups, random((8, 4, 3), np.int32), shape=(8,))


def test_permutations():
    pairs = [[(0, 1), (1, 2), (2, 3), (3, 0)], [(0, 0), (1, 3)], [(2, 2)], [(3, 0)], []]
    check_mapped(lambda x: [lax.ppermute(x, "x", p) for p in pairs], random((4, 5)), shape=(4,))


@pytest.mark.parametrize(
    "names",
    [
        "int8 uint8 int16 uint16 uint32 int64 uint64",
        "float16 bfloat16 float64 complex64 complex128",
    ],
)
def test_sums_of_every_type(x64, names):
    def sums(x):
        typed = [x.astype(name) for name in names.split()]
        typed = [y * (1 + 2j) if jnp.iscomplexobj(y) else y for y in typed]
        return [(lax.psum(y, BOTH), lax.psum_scatter(y, "y", tiled=True)) for y in typed]

    # The floats are small whole numbers, whose sum is exact in any order. The integers wrap.
    x = random((4, 6), np.int64)
    check_mapped(sums, x if "int8" in names else x % 32, tol=0)


def test_a_large_sum_that_hccl_cannot_do(x64):
    check_mapped(lambda x: lax.psum(x, BOTH), random((4, 4099), np.float64))


def test_extremes_of_integers_and_booleans(x64):
    def extremes(x):
        typed = [x.astype(name) for name in ("int8", "uint8", "uint16", "uint32", "uint64")]
        return [(lax.pmax(y, BOTH), lax.pmin(y, "x")) for y in [*typed, x > 0]]

    check_mapped(extremes, random((4, 16), np.int64))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
def test_nan_wins_in_max_and_min(x64, dtype):
    x = np.array(
        [[1, np.nan, -np.inf, -1], [-2, 0, -3, -2], [3, 5, np.inf, -3], [0, 1, 2, -np.nan]], dtype
    )
    mesh, rows = mesh_of("npu", (4,)), jax.P("x")
    both = lambda x: (lax.pmax(x, "x")[0], lax.pmin(x, "x")[0])
    results = jax.jit(jax.shard_map(both, mesh=mesh, in_specs=rows, out_specs=jax.P()))(x)
    with np.errstate(invalid="ignore"):
        assert_same(results, (x.max(0), x.min(0)), tol=0)


@pytest.mark.parametrize("dtype", [np.bool_, jnp.int4, jnp.float8_e4m3fn, np.complex64])
def test_any_type_moves(dtype):
    def moved(x):
        x = x.astype(dtype) if dtype != np.bool_ else x > 0
        ys = lax.all_gather(x, "x"), lax.all_to_all(x, "y", 0, 0), lax.ppermute(x, "y", [(0, 1)])
        return [y.astype(jnp.complex64 if dtype == np.complex64 else jnp.float32) for y in ys]

    check_mapped(moved, random((4, 2, 3)), tol=0)


def test_reducers_that_hccl_lacks():
    def reductions(x):
        halves = (x % 3 + 1).astype(jnp.bfloat16)
        return (
            jnp.prod(x, 0),
            jnp.prod(halves, 0),
            lax.reduce(x, 0, lax.bitwise_xor, [0]),
            (x > 0).all(0),
        )

    x = random((4, 5), np.int32)
    sharded = jax.jit(reductions)(spread(x, mesh_of("npu"), jax.P(BOTH)))
    assert_same(sharded, jax.jit(reductions)(x), tol=0)


def test_empty_arrays():
    check_mapped(
        lambda x: lax.all_gather(x[:0], "x").sum() + lax.psum(x[:0], "y").sum(), random((4, 3))
    )


def test_in_loops_and_branches():
    def flow(x):
        ring = [(i, (i + 1) % 4) for i in range(4)]
        x, history = lax.scan(lambda x, _: (lax.ppermute(x, "x", ring) + 1, x), x, length=5)
        x = lax.while_loop(
            lambda x: lax.psum(x.sum(), "x") < 500, lambda x: lax.pmax(x, "x") + 2, x
        )
        unrun = lax.while_loop(lambda x: lax.pmin(x[0], "x") < 0, lambda x: x + 1, x)
        chosen = lax.cond(lax.psum(x[0], "x") > 0, lambda: lax.psum(history, "x"), lambda: history)
        return x, unrun, chosen

    check_mapped(flow, random((4, 3), np.int32) % 9, shape=(4,))


def test_broadcast():
    # XLA:CPU has no such collective, so NumPy answers.
    mesh, x = mesh_of("npu"), random((2, 2, 3))
    spec, from_last = jax.P("x", "y"), lambda x: lax.pbroadcast(x, "y", source=1)
    mapped = jax.shard_map(from_last, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    assert_same(jax.jit(mapped)(x), x[:, [1, 1]], tol=0)


def test_explain_lists_them_in_the_order_of_the_program():
    def independent(x):
        # Left to itself, the scheduler would start with the step that frees the most memory.
        doubled = x * 2
        return lax.all_gather(x, "x"), lax.psum_scatter(doubled, "x"), lax.pmax(x[0], "x")

    mesh, rows = mesh_of("npu", (4,)), jax.P("x")
    mapped = jax.shard_map(independent, mesh=mesh, in_specs=rows, out_specs=rows)
    report = jax_npu.explain(mapped, jax.ShapeDtypeStruct((16, 8), np.float32))
    expected = [("HcclAllGather", 512), ("HcclReduceScatter", 128), ("HcclAllReduce", 32)]
    assert report.collectives == expected
    assert "collectives: 3 of 672 bytes" in str(report)
