import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from support import assert_same, check, npu, random, run_on
from support.meshes import mesh_of, spread

import jax_npu

GROUPED = "aclnnGroupedMatmulV5"
X, W, SIZES = random((24, 8)), random((4, 8, 12), seed=1), np.int32([5, 0, 11, 6])


def with_gradients(x, w, sizes, **options):
    y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes, **options), x, w)
    return y, *pull_back(y)


def whole(shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose products every type sums exactly."""
    return (random(shape, np.int8, seed) // 64).astype(dtype)


@pytest.mark.parametrize("missing", [(), ("GroupedMatmulV5",)])
def test_any_sizes(fusion, without, missing):
    without(*missing)
    for sizes in [5, 0, 11, 8], [0, 3, 0, 2], [0, 0, 0, 0], [20, 9, 1, 100], [0, 0, 0, 24]:
        check(with_gradients, X, W, np.int32(sizes), tol=2e-5)
    results = lambda *sizes: run_on(npu(), with_gradients, X, W, np.int32(sizes))
    assert_same(results(3, -2, 2**31 - 1, 2**31 - 1), results(3, 0, 21, 0))
    report = jax_npu.explain(with_gradients, X, W, SIZES)
    assert report.kernels.count(GROUPED) == (0 if missing else 3)
    assert (f"lacks {GROUPED}" in str(report)) == bool(missing)


def general(inner, batch, ragged, group):
    numbers = lax.RaggedDotDimensionNumbers((inner, batch), [ragged], group)
    return functools.partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers)


NONE = (), ()
# The function, the shapes of its three operands, and whether the operator takes it.
FORMS = [
    (lax.ragged_dot, (1, 5), (3, 5, 2), (3,), True),
    (jax.vmap(with_gradients), (2, 7, 5), (2, 3, 5, 4), (2, 3), True),
    (general(([0], [2]), NONE, 1, [1]), (5, 7), (4, 3, 5), (3,), True),
    (general(([2], [1]), NONE, 1, [0]), (2, 7, 5), (3, 5, 4, 2), (3,), True),
    (general(([1, 3], [2, 1]), NONE, 0, [0]), (7, 5, 2, 3), (3, 3, 5, 4), (3,), True),
    (general(([0, 1], [2, 0]), NONE, 1, []), (2, 7, 5), (7, 4, 2), (3,), True),
    (general(([3], [3]), ([2, 0], [0, 2]), 1, [1]), (2, 7, 3, 5), (3, 4, 2, 5, 6), (3, 2, 4), True),
    (general(([1], [1]), ([0], [0]), 1, []), (2, 7, 5), (2, 7, 4), (3,), True),
    (general(([2], [1]), NONE, 1, [0]), (2, 7, 5), (3, 5, 4), (2, 3), False),
    (general(([2], [1]), ([0], [0]), 0, []), (6, 7, 5), (6, 5, 4), (3,), False),
    (with_gradients, (7, 1), (3, 1, 4), (3,), False),
    (with_gradients, (0, 5), (3, 5, 4), (3,), False),
]


@pytest.mark.parametrize(("function", "x", "y", "sizes", "is_grouped"), FORMS)
def test_each_form(unfused, function, x, y, sizes, is_grouped):
    operands = whole(x), whole(y, seed=1), random(sizes, np.uint8) % 3 + 1
    check(function, *operands)
    assert (GROUPED in jax_npu.explain(function, *operands).kernels) == is_grouped


def test_each_type(unfused, x64):
    types = [("bfloat16", "bfloat16", "float32"), ("float16", "float16", None)]
    types += [("bfloat16", "int8", "bfloat16"), ("int8", "int8", "int32")]
    types += [("float64", "float64", None), ("complex64", "complex64", None)]
    operands = [(whole(X.shape, x), whole(W.shape, w, 1)) for x, w, _ in types]

    def products(operands, sizes):
        pairs = zip(operands, types)
        return [lax.ragged_dot(*xs, sizes, preferred_element_type=t[2]) for xs, t in pairs]

    check(products, operands, SIZES.astype(np.int64))
    report = jax_npu.explain(products, operands, SIZES)
    assert report.kernels.count(GROUPED) == 3
    assert "aclnnGroupedMatmulV5 does not take float64" in str(report)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_16_bits_are_as_exact_as_on_the_cpu(dtype):
    x, w = random((24, 300), dtype), random((4, 300, 12), dtype, 1)
    cpu = jax.devices("cpu")[0]
    exact = run_on(cpu, lax.ragged_dot, x.astype(np.float32), w.astype(np.float32), SIZES)
    ours, theirs = (abs(run_on(on, lax.ragged_dot, x, w, SIZES) - exact) for on in (npu(), cpu))
    assert ours.max() <= 2 * theirs.max()


def test_sharded():
    mesh, batch = mesh_of("npu"), [np.stack([each, each[::-1]]) for each in (X, W, SIZES)]
    specs = [(P("x"), P(None, None, "y")), (P(None, "x"), P("y", "x"))]
    plain = [(spread(X, mesh, x), spread(W, mesh, w), SIZES) for x, w in specs]
    batched = [spread(each, mesh, P("x")) for each in batch]
    in_specs = P(), P(None, None, "y"), P()
    mapped = jax.shard_map(lax.ragged_dot, mesh=mesh, in_specs=in_specs, out_specs=P(None, "y"))

    def program(plain, batched, by_columns=mapped):
        results = [with_gradients(*each) for each in plain]
        return results, jax.vmap(with_gradients)(*batched), by_columns(*plain[0])

    on_one = functools.partial(program, by_columns=lax.ragged_dot)
    expected = run_on(jax.devices("cpu")[0], on_one, [(X, W, SIZES)] * 2, batch)
    assert_same(jax.jit(program)(plain, batched), expected, tol=5e-5)
    assert jax_npu.explain(program, plain, batched).kernels.count(GROUPED) >= 9


def test_experts_read_their_weights_once(unfused):
    shapes = ((8192, 2048), "bfloat16"), ((64, 2048, 768), "bfloat16"), ((64,), "int32")
    operands = [jax.ShapeDtypeStruct(*each) for each in shapes]
    plan = jax_npu.explain(lax.ragged_dot, *operands, target="Ascend910B")
    assert len(plan.device_kernels) <= 5 and plan.bytes_moved < 0.27e9 and not plan.ai_cpu_ops
    plan = jax_npu.explain(with_gradients, *operands, target="Ascend910B")
    assert len(plan.device_kernels) <= 8 and plan.bytes_moved < 0.8e9
