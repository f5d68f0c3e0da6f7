import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from support import check, random

import jax_npu

pytestmark = pytest.mark.usefixtures("fusion")

INTEGERS = ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def awkward(shape, dtype):
    """Many ties, and for floats every special value."""
    pool = random(20, dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        limits = jnp.finfo(dtype)
        pool[:9] = [
            np.nan,
            -np.nan,
            np.inf,
            -np.inf,
            0.0,
            -0.0,
            limits.max,
            limits.min,
            limits.tiny,
        ]
    return np.random.default_rng(2).choice(pool, shape)


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, "complex64"])
def test_sort_is_stable_in_every_type(dtype, x64):
    check(lambda x: (jnp.sort(x), jnp.argsort(x)), awkward((3, 70), dtype), tol=0)


def test_sort_keeps_the_signs_of_zeros_and_nans():
    check(lambda x: jnp.sort(x).view(np.int32), awkward(300, "float32"))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(
    "shape", [(0, 3), (3, 0), (4, 1), (900, 9), (5, 193), (2, 3000), (70_000,)]
)
def test_sort_lengths(shape, dtype, x64):
    check(lambda x: (jnp.sort(x), jnp.argsort(x)), random(shape, dtype), tol=0)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: lax.sort((i, x, x * 2, i > 0), dimension=0, num_keys=2),
        lambda x, i: lax.sort_key_val(x, i, dimension=1),
        lambda x, i: jnp.sort(x.reshape((2,) * 9), axis=3),
        lambda x, i: jnp.argsort(x, descending=True),
        lambda x, i: jnp.lexsort((x, i)),
        lambda x, i: jnp.unique(i, size=25, return_counts=True, return_inverse=True),
        lambda x, i: jnp.searchsorted(jnp.sort(x[0, 0]), x[1], method="sort"),
        lambda x, i: jnp.partition(i, 5),
        lambda x, i: lax.approx_max_k(jnp.argsort(i, 1).astype(float), 3, reduction_dimension=1),
        lambda x, i: lax.approx_min_k(jnp.argsort(i.ravel()).astype(float), 3),
        lambda x, i: jax.grad(lambda y: jnp.sort(y)[..., 0].sum())(i.astype(float)),
    ],
)
def test_what_builds_on_sort(fn):
    check(fn, awkward((4, 8, 16), "float32"), awkward((4, 8, 16), "int32"))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_top_k_takes_the_first_of_equals(dtype, x64):
    check(lambda x: [lax.top_k(x, k) for k in (25, 200)], awkward((20, 301), dtype), tol=0)


@pytest.mark.parametrize(
    ("shape", "k"),
    [((3, 5), 0), ((3, 1), 1), ((2, 3, 8), 8), ((50, 1000), 1), ((3, 5000), 300), ((200_001,), 40)],
)
def test_top_k_lengths(shape, k):
    x = random(shape)
    check(lambda *xs: [lax.top_k(x, k) for x in xs], x, np.sort(x), x.round(), tol=0)


def test_top_k_of_a_vocabulary_is_a_few_kernels(unfused):
    logits = jax.ShapeDtypeStruct((8, 128256), "float32")
    plan = jax_npu.explain(lambda x: lax.top_k(x, 50), logits, target="Ascend910B1")
    assert not plan.ai_cpu_ops
    assert len(plan.device_kernels) <= 20


def test_top_k_of_long_rows_keeps_ties_nan_and_zeros(fusion):
    x = random((33, 128256))
    x[0], x[1], x[2], x[3] = x[0].round(), 1, -np.inf, awkward((128256,), "float32")
    x[4:8] = -abs(x[4:8])
    x[4, ::1000], x[4, 7::9000] = -0.0, 0
    x[5, ::9000], x[6, 9:], x[7, ::2] = np.nan, -np.nan, np.nan
    top = lambda x: [(v.view("int32"), i) for v, i in (lax.top_k(x, k) for k in (3, 50))]
    check(top, x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_top_k_of_a_few_very_long_rows_of_awkward_values(unfused, dtype):
    x = np.stack([awkward((1 << 20,), dtype), random((1 << 20,), dtype)])
    x[1, 5::200_000] = np.nan
    check(lambda x: lax.top_k(x, 20)[1], x)


def sort_by(less, *operands):
    """JAX itself only ever emits lexicographic comparators."""

    def lower(ctx, *xs):
        op = stablehlo.SortOp([x.type for x in xs], xs, dimension=1, is_stable=True)
        scalars = [aval.update(shape=()) for aval in ctx.avals_in for _ in range(2)]
        types = [ir.RankedTensorType.get([], x.type.element_type) for x in xs for _ in range(2)]
        block = op.comparator.blocks.append(*types)
        inner = ctx.replace(
            primitive=None, avals_in=scalars, avals_out=[scalars[0].update(dtype=np.dtype(bool))]
        )
        with ir.InsertionPoint(block):
            stablehlo.return_(mlir.lower_fun(less, multiple_results=False)(inner, *block.arguments))
        return op.results

    primitive = Primitive("sort_by")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *avals: avals)
    mlir.register_lowering(primitive, lower)
    return primitive.bind(*operands)


@pytest.mark.parametrize("length", [2, 37, 64])
@pytest.mark.parametrize(
    ("less", "has_keys"),
    [
        (lambda a, b, *_: abs(a) > abs(b), True),
        (lambda a, b, c, d: (a < b) | ((a == b) & (c > d)), True),
        (lambda a, b, *_: a - b < 0, False),
        (lambda a, b, c, d: lax.select(a == b, c < d, a > b), False),
    ],
)
def test_any_comparator(less, has_keys, length):
    def fn(x, y):
        return sort_by(less, x, y)

    operands = random((3, length), np.int32) >> 29, random((3, length))
    check(fn, *operands)
    assert ("aclnnSort" in jax_npu.explain(fn, *operands).kernels) == has_keys


def test_a_sort_that_would_time_out_on_a_card_is_refused(x64):
    with pytest.raises(NotImplementedError, match="more than 150,000,000 64-bit keys"):
        jax_npu.explain(jnp.sort, jax.ShapeDtypeStruct((150_000_001,), "int64"))
