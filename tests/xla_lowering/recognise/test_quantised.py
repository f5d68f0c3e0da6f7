"""Quantised products as AQT, qwix and Keras spell them, and formulas that are nearly those."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.numpy import bfloat16, float16, float32, int4, int8, int32, uint8
from support import assert_same, npu, random, run_on

import jax_npu

OF_BYTES, OF_WEIGHTS = "aclnnQuantMatmulV5", "aclnnWeightQuantBatchMatmulV2"
M, K, N = 6, 128, 32
CPU = jax.devices("cpu")[0]


def scales(shape, dtype=bfloat16, seed=2):
    return (abs(random(shape, seed=seed)) / 50 + 0.01).astype(dtype)


X, A = random((M, K), bfloat16), random((M, K), int8, 3)
W, U, PACKED = random((K, N), int8, 1), random((K, N), uint8, 1), random((K, N // 2), int8, 1)
W4, ZEROS = (W >> 4).astype(int4), random((4, N), int8, 4) >> 5
BY_ROW, BY_COLUMN, BY_GROUP = scales((M, 1), seed=5), scales((N,)), scales((4, N))


def sums(a, b):
    return jnp.matmul(a, b, preferred_element_type=int32)


def before(x, w, s):
    return x @ (w.astype(s.dtype) * s).astype(x.dtype)


def in_groups(x, w, s, z=None):
    groups = w.astype(s.dtype).reshape(len(s), -1, w.shape[1])
    groups = groups if z is None else groups - z.astype(s.dtype)[:, None]
    return x @ (groups * s[:, None]).reshape(w.shape).astype(x.dtype)


def unpacked(halves):
    return lambda x, p, s: in_groups(x, halves(p).reshape(len(p), -1), s)


def as_keras(p):
    return jnp.stack([((p >> shift) & 15 ^ 8) - 8 for shift in (0, 4)], -1)


def biased(p):
    return (p[..., None] >> jnp.arange(0, 8, 4, dtype=p.dtype) & 15).astype(int32) - 8


def by_output(x, w, s):
    return x @ (w.astype(x.dtype) * s[:, None]).T


def to_heads(x, w, s):
    return jnp.einsum("btd,dnh->btnh", x.reshape(2, 3, K), w.reshape(K, 4, 8).astype(x.dtype) * s)


# The most kernels that a card may run, the function, and its operands.
OF_WEIGHTS_CASES = {
    "by channel": (2, before, X, W, BY_COLUMN),
    "float16": (2, before, X.astype(float16), W, BY_COLUMN.astype(float16)),
    "by tensor": (1, before, X, W, BY_COLUMN[0]),
    "float32 scales": (3, before, X, W, scales((N,), float32)),
    "divided": (3, lambda x, w, s: x @ (w.astype(x.dtype) / s), X, W, BY_COLUMN),
    "after": (2, lambda x, w, s: (x @ w) * s, X, W, BY_COLUMN),
    "a vector": (2, before, X[0], W, BY_COLUMN),
    "transposed": (2, by_output, X, W.T.copy(), BY_COLUMN),
    "on the left": (3, lambda x, w, s: (w * s[:, None]) @ x.T, X, W.T.copy(), BY_COLUMN),
    "to heads": (3, to_heads, X, W, BY_COLUMN[:8]),
    "by input": (2, before, X, W, scales((K, 1))),
    "by group": (1, in_groups, X, W, BY_GROUP),
    "repeated": (1, lambda x, w, s: before(x, w, jnp.repeat(s, 32, 0)), X, W, BY_GROUP),
    "transposed groups": (
        *(1, lambda x, w, s: x @ (w * jnp.repeat(s, 32, 1)).T),
        *(X, W.T.copy(), BY_GROUP.T.copy()),
    ),
    "zero points": (3, in_groups, X, W, BY_GROUP, ZEROS),
    "unsigned": (5, in_groups, X, U, BY_GROUP, ZEROS.view(uint8)),
    "int4": (3, in_groups, X, W4, BY_GROUP),
    "int4 transposed": (5, by_output, X, W4.T.copy(), BY_COLUMN),
    "packed": (1, unpacked(as_keras), X, PACKED, BY_GROUP),
    "packed by bitcast": (
        *(1, unpacked(lambda p: lax.bitcast_convert_type(p, int4))),
        *(X, PACKED, BY_GROUP),
    ),
    "packed with a bias": (4, unpacked(biased), X, PACKED.view(uint8), BY_GROUP),
    "packed and transposed": (
        *(2, lambda x, p, s: by_output(x, as_keras(p).reshape(N, K), s)),
        *(X, PACKED.reshape(N, -1), BY_COLUMN),
    ),
}
SCALED = A, W, BY_ROW, BY_COLUMN
IN_FLOAT32 = A, W, BY_ROW.astype(float32), BY_COLUMN.astype(float32)
OF_BYTES_CASES = {
    "to int32": (1, sums, A, W),
    "widened first": (1, lambda a, b: a.astype(int32) @ b.T.astype(int32), A, W.T.copy()),
    "of int4": (4, sums, A, W4.astype(int8)),
    "as AQT": (3, lambda a, b, r, c: sums(a, b).astype(r.dtype) * r * c, *SCALED),
    "as Keras": (5, lambda a, b, r, c: sums(a, b).astype(r.dtype) / (r * c), *SCALED),
    "rounded last": (1, lambda a, b, r, c: (sums(a, b) * r * c).astype(float16), *IN_FLOAT32),
    "by column": (1, lambda a, b, r, c: (c * sums(a, b)).astype(bfloat16), *IN_FLOAT32),
    "by sequence": (
        5,
        lambda a, b, r, c: sums(a.reshape(2, 3, K), b) * r[:2, None] * c[0],
        *SCALED,
    ),
}


def widened(operands):
    return [x.astype(float32) if x.dtype in (bfloat16, float16) else x for x in operands]


def assert_as_exact_as_the_cpu(function, *operands):
    ours, theirs = (run_on(device, function, *operands) for device in (npu(), CPU))
    if ours.dtype not in (bfloat16, float16):
        return assert_same(ours, theirs, tol=1e-4)
    # Whatever is still rounded to 16 bits is rounded once, and so sets no lower bound.
    exact = run_on(CPU, function, *widened(operands)).astype(float)
    errors = [np.linalg.norm(each.astype(float) - exact) for each in (ours, theirs)]
    floor = np.linalg.norm(exact) * float(jnp.finfo(ours.dtype).eps) / 16
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert errors[0] <= 2 * max(errors[1], floor)


@pytest.mark.parametrize("name", [*OF_WEIGHTS_CASES, *OF_BYTES_CASES])
def test_each_spelling(unfused, name):
    most, function, *operands = (OF_WEIGHTS_CASES | OF_BYTES_CASES)[name]
    assert_as_exact_as_the_cpu(function, *operands)
    plan = jax_npu.explain(function, *operands)
    assert (OF_BYTES if name in OF_BYTES_CASES else OF_WEIGHTS) in plan.kernels
    assert len(plan.device_kernels) <= most and not plan.ai_cpu_ops, plan


@pytest.mark.parametrize(
    ("reason", "function", "operands"),
    [
        ("V2 does not take float32", before, widened([X, W, BY_COLUMN])),
        ("in float16 the weights need", before, (X.astype(float16), W, scales((N,), float32))),
        ("groups of 32", in_groups, (X, W, scales((8, N)))),
        ("zero points are float32", in_groups, (X, W, *[scales((4, N), float32)] * 2)),
        ("in a batch", before, (X.reshape(2, 3, K), W.reshape(2, K, -1), BY_COLUMN[0])),
    ],
)
def test_explain_says_why_not(unfused, reason, function, operands):
    assert_as_exact_as_the_cpu(function, *operands)
    assert reason in str(jax_npu.explain(function, *operands))


POSITIVE, FEW = abs(X), U % 3
AWKWARD = {
    "fractional zero points": (in_groups, POSITIVE, U % 16, BY_GROUP, 7 + 50 * BY_GROUP),
    "centred bytes": (lambda x, w: x @ (w - w.astype(x.dtype).mean(0)), POSITIVE, FEW),
    "a zero point of 257": (
        *(lambda x, w, z: x @ (w.astype(int32) - z).astype(x.dtype), POSITIVE, 255 - FEW),
        np.full(N, 257, int32),
    ),
    "a known zero point of 257": (
        *(lambda x, w: x @ (w.astype(int32) - 257).astype(x.dtype), POSITIVE, 255 - FEW),
    ),
    "nibbles less a fraction": (
        lambda x, p, z: x @ (jnp.stack([p & 15, p >> 4], -1).reshape(K, N).astype(x.dtype) - z),
        *(POSITIVE, np.zeros((K, N // 2), uint8), np.asarray(0.01, bfloat16)),
    ),
    "added zero points": (
        *(lambda x, w, z: x @ (w.astype(int32) + z).astype(x.dtype), POSITIVE, FEW),
        np.full(N, 129, uint8),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_zero_points_are_never_rounded(fusion, name):
    assert_as_exact_as_the_cpu(*AWKWARD[name])


@pytest.mark.parametrize(
    ("depth", "group"), [(32, 32), (96, 96), (288, 288), (64, 64), (256, 64), (256, 128)]
)
@pytest.mark.parametrize("bits", [8, 4])
def test_an_outlier_does_not_round_its_row(unfused, depth, group, bits):
    x, w = random((2, depth), bfloat16), random((depth, 64), int8, 1)
    x[:, 0], w[0] = 3e5, 0
    operands = x, w if bits == 8 else (w >> 4).astype(int4), scales((depth // group, 64))
    assert_as_exact_as_the_cpu(in_groups, *operands)
    assert OF_WEIGHTS in jax_npu.explain(in_groups, *operands).kernels


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_nibbles_in_a_loops_slice_that_is_not_aligned(unfused, in_a_branch):
    def layers(x, packed, s):
        product = lambda p: before(x, as_keras(p).reshape(30, 24), s)
        branch = lambda p: lax.cond(x[0, 0] < 9, product, lambda p: x[:, :24], p)
        return lax.map(branch if in_a_branch else product, packed)

    operands = X[:, :30], random((5, 30, 12), int8), BY_COLUMN[:24]
    assert_as_exact_as_the_cpu(layers, *operands)
    assert OF_WEIGHTS in jax_npu.explain(layers, *operands).kernels


def test_without_the_operators(unfused, without):
    without("QuantMatmulV5", "WeightQuantBatchMatmulV2")
    both = lambda x, a, w, s: before(x, w, s) + sums(a, w) * s / 64
    assert_as_exact_as_the_cpu(both, X, A, W, BY_COLUMN)
    report = str(jax_npu.explain(both, X, A, W, BY_COLUMN))
    assert f"lacks {OF_BYTES}" in report and f"lacks {OF_WEIGHTS}" in report


def test_more_columns_than_the_operators_take(unfused):
    w, s = random((2, 70_001), int8), scales((70_001,))
    assert_as_exact_as_the_cpu(before, X[:1, :2], w, s)
    assert_as_exact_as_the_cpu(sums, A[:1, :2], w)


def along(axis):
    """Powers of two, so that no order of arithmetic rounds differently."""
    shapes = lambda y: {0: (len(y), 1), 1: y.shape[1:], 2: y.shape, 3: ()}[axis]
    return lambda y: jnp.asarray(2.0 ** (random(shapes(y), uint8, axis) % 3), bfloat16)


UNPACKINGS = [
    lambda p: as_keras(p),
    lambda p: as_keras(p)[..., ::-1],
    lambda p: as_keras(p).swapaxes(1, 2),
    lambda p: jnp.stack([p << 4 >> 4, p >> 4], -1),
    lambda p: jnp.stack([p & 15, p >> 4], -1),
    lambda p: jnp.stack([p << 4 >> 4, p[::-1] >> 4], -1),
    lambda p: jnp.stack([p & 15, p >> 4 & 15], -1) - 7,
    lambda p: jnp.stack([p, p], -1).astype(uint8) % 16,
    lambda p: (jnp.stack([p, p], -1) | 120) + 100,
]
STEPS = [
    *(lambda y, axis=axis: y * along(axis)(y) for axis in range(4)),
    *(lambda y, axis=axis: y - along(axis)(y) for axis in range(4)),
    lambda y: y / along(1)(y),
    lambda y: along(1)(y) - y,
    lambda y: along(1)(y) + y,
    lambda y: along(0)(y) / (abs(y) + 1),
    lambda y: y[::-1],
    lambda y: y.T.reshape(y.shape),
    lambda y: y * y[:1],
    lambda y: (y / 2).astype(int32).astype(y.dtype),
]


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(UNPACKINGS), st.lists(st.sampled_from(STEPS), max_size=3))
def check_near_misses(unpacking, steps):
    def stepped(y):
        for step in steps:
            y = step(y)
        return y

    def products(x, a, p):
        w = unpacking(p).reshape(K, N)
        return x @ stepped(w.astype(bfloat16)), stepped(sums(a, w.astype(int8)).astype(bfloat16))

    ours, theirs = (run_on(device, products, X, A, PACKED) for device in (npu(), CPU))
    for a, b in zip(widened(ours), widened(theirs)):
        np.testing.assert_allclose(a, b, rtol=0, atol=abs(b).max() / 64)


def test_near_misses(unfused):
    check_near_misses()


def test_weights_are_read_once(unfused):
    def plan(function, *operands):
        shapes = [jax.ShapeDtypeStruct(*each) for each in operands]
        return jax_npu.explain(function, *shapes, target="Ascend910B")

    x, s, w = ((4, 4096), bfloat16), ((32, 4096), bfloat16), ((4096, 4096), int8)
    assert plan(sums, w, w).bytes_moved < 0.11e9
    assert plan(in_groups, x, w, s).bytes_moved < 18e6
    assert plan(in_groups, x, (w[0], int4), s).bytes_moved < 19e6
    assert plan(unpacked(as_keras), x, ((4096, 2048), int8), s).bytes_moved < 9.4e6
