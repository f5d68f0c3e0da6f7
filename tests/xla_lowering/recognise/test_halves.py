"""Rotary embeddings, SwiGLU, and a sum that goes into a norm."""

import hypothesis
import jax
import jax.numpy as jnp
import pytest
from hypothesis import strategies as st
from jax import lax, nn
from support import check, npu, random, run_on

from jax_npu import explain

pytestmark = [
    pytest.mark.parametrize("fusion", ["off"], indirect=True),
    pytest.mark.usefixtures("fusion"),
]
SHAPE = 2, 5, 3, 64


def with_gradient(fn):
    def both(dy, x, *rest):
        y, pull_back = jax.vjp(lambda x: fn(x, *rest), x)
        return y, pull_back(dy)

    return both


def launches(fn, *args):
    return [name.removeprefix("aclnn") for name in explain(fn, *args).kernels]


def whole_tables(x, cos, sin):
    cos, sin = (jnp.concatenate([t, t], -1) for t in (cos, sin))
    return x * cos + jnp.concatenate([-x[..., 32:], x[..., :32]], -1) * sin


def half_tables(x, cos, sin):
    a, b = jnp.split(x.astype("float32"), 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def strided_pairs(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return jnp.stack([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape)


def reshaped_pairs(x, cos, sin):
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    turned = jnp.stack([-pairs[..., 1], pairs[..., 0]], -1).reshape(x.shape)
    return x * jnp.repeat(cos, 2, -1) + turned * jnp.repeat(sin, 2, -1)


def heads_first(x, cos, sin):
    return whole_tables(x.swapaxes(1, 2), cos[..., 0, :], sin[..., 0, :]).swapaxes(1, 2)


ROTARY = [whole_tables, half_tables, strided_pairs, reshaped_pairs, heads_first]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fn", ROTARY)
def test_rotary(fn, dtype):
    args = [
        random(shape, dtype, i) for i, shape in enumerate([SHAPE, SHAPE, (5, 1, 32), (5, 1, 32)])
    ]
    found = [
        x for x in launches(with_gradient(fn), *args) if x not in ("Cat", "Cast", "InplaceCopy")
    ]
    assert found == ["RotaryPositionEmbedding", "RotaryPositionEmbeddingGrad"]
    check(with_gradient(fn), *args, tol=4e-2 if dtype == "bfloat16" else None)


@pytest.mark.parametrize("table", [(2, 5, 1, 32), (32,), (2, 1, 3, 32), (5, 3, 32)])
@pytest.mark.parametrize("fn", [half_tables, strided_pairs])
def test_tables_of_any_shape(fn, table):
    check(
        with_gradient(fn),
        *(random(shape, seed=i) for i, shape in enumerate([SHAPE, SHAPE, table, table])),
    )


@pytest.mark.parametrize("of_tables", ["float32", "bfloat16"])
@pytest.mark.parametrize(("size", "of_x"), [(1e5, 1e-2), (1e-7, 1e4)])
def test_tables_beyond_the_range_of_float16(of_tables, size, of_x):
    x, (cos, sin) = (random(SHAPE) * of_x).astype("float16"), random((2, 5, 1, 32)) * size
    args = x, cos.astype(of_tables), sin.astype(of_tables)
    assert "RotaryPositionEmbedding" in launches(half_tables, *args)
    ours, theirs = (run_on(each, half_tables, *args) for each in (npu(), jax.devices("cpu")[0]))
    assert abs(ours - theirs).max() <= 1e-3 * abs(theirs).max()


@hypothesis.settings(max_examples=10, deadline=None, database=None, derandomize=True)
@hypothesis.given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 1), st.booleans()), min_size=4, max_size=4
    ),
    st.booleans(),
)
@hypothesis.example([(0, 0, True), (1, 1, True), (1, 0, True), (0, 1, False)], False)
@hypothesis.example([(0, 0, True), (1, 1, False), (1, 0, True), (0, 0, True)], True)
@hypothesis.example([(1, 0, True), (0, 1, False), (0, 0, True), (1, 1, True)], False)
def test_near_misses_of_rotary(terms, in_pairs):
    def fn(x, *tables):
        parts = (x[..., ::2], x[..., 1::2]) if in_pairs else (x[..., :32], x[..., 32:])
        parts += (x[..., 16:48],)
        a, b, c, d = (parts[i] * (tables[t] if adds else -tables[t]) for i, t, adds in terms)
        return (jnp.stack if in_pairs else jnp.concatenate)([a + b, c + d], -1).reshape(x.shape)

    check(
        with_gradient(fn),
        *(random(s, seed=i) for i, s in enumerate([SHAPE] * 2 + [(5, 1, 32)] * 2)),
    )


GATES = {
    "split": (lambda x: (lambda gate, up: nn.silu(gate) * up)(*jnp.split(x, 2, -1)), True),
    "sliced": (lambda x: x[..., 32:] * nn.silu(x[..., :32]), True),
    "the other way": (lambda x: nn.silu(x[..., 32:]) * x[..., :32], False),
    "in pairs": (lambda x: nn.silu(x[..., ::2]) * x[..., 1::2], False),
    "overlapping": (lambda x: nn.silu(x[..., :32]) * x[..., 16:48], False),
    "gelu": (lambda x: nn.gelu(x[..., :32]) * x[..., 32:], False),
}


@pytest.mark.parametrize("name", GATES)
def test_swiglu(name):
    (fn, is_swiglu), args = GATES[name], (random((2, 5, 3, 32), seed=1), random(SHAPE))
    found = launches(with_gradient(fn), *args)
    assert found == ["SwiGlu", "SwiGluGrad"] if is_swiglu else "SwiGlu" not in found
    check(with_gradient(fn), *args, tol=1e-5)


def test_swiglu_of_a_strided_array():
    check(lambda x: GATES["split"][0](x.swapaxes(0, 1)[::2, 0]), random(SHAPE), tol=1e-5)


def test_without_their_operators(without):
    without("RotaryPositionEmbedding", "RotaryPositionEmbeddingGrad", "SwiGlu", "SwiGluGrad")
    x, table = random(SHAPE), random((5, 1, 32))
    for fn in (whole_tables, reshaped_pairs):
        check(with_gradient(fn), -x, x, table, table + 1)
    check(with_gradient(GATES["split"][0]), x[..., :32], x, tol=1e-5)


def norm(x, weight):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


RESIDUALS = {
    "a residual": (lambda x, y, w: (x + y, norm(x + y, w)), ["AddRmsNorm"]),
    "two norms": (
        lambda x, y, w: (norm(x + y, w), norm(x + y, w[::-1])),
        ["AddRmsNorm", "RmsNorm"],
    ),
    "a bias": (lambda x, y, w: norm(x + w, w), ["RmsNorm"]),
    "a difference": (lambda x, y, w: norm(x - y, w), ["RmsNorm"]),
    "a weight made of the sum": (lambda x, y, w: norm(x + y, (x + y).sum((0, 1, 2))), None),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_a_sum_and_its_norm(name):
    (fn, expected), args = (
        RESIDUALS[name],
        (random(SHAPE), random(SHAPE, seed=1), random(SHAPE[-1:])),
    )
    assert expected in (None, [x for x in launches(fn, *args) if "Norm" in x])
    check(fn, *args, tol=1e-5)
