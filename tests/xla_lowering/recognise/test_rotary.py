"""Rotary embeddings, however a program pairs and turns the elements."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from jax import lax
from support import check, npu, random, run_on
from support.formulas import UNFUSED, launches, with_first_gradient

pytestmark = UNFUSED
SHAPE = 2, 5, 3, 64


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


def pairs_in_halves_out(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def pairs_by_assignment(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    y = jnp.zeros_like(x).at[..., ::2].set(a * cos - b * sin)
    return y.at[..., 1::2].set(b * cos + a * sin)


def rolled(x, cos, sin):
    return x * jnp.tile(cos, 2) + jnp.roll(x, 32, -1) * jnp.concatenate([-sin, sin], -1)


def complex_halves(x, cos, sin):
    a, b = jnp.split(x, 2, -1)
    z = (a + 1j * b) * (cos + 1j * sin)
    return jnp.concatenate([z.real, z.imag], -1).astype(x.dtype)


def complex_pairs(x, cos, sin):
    pairs = x.astype("float32").reshape(*x.shape[:-1], -1, 2)
    z = lax.complex(pairs[..., 0], pairs[..., 1]) * (cos + 1j * sin)
    return jnp.stack([z.real, z.imag], -1).reshape(x.shape).astype(x.dtype)


def viewed_as_complex(x, cos, sin):
    z = x.astype("float32").view("complex64") * (cos + 1j * sin)
    return z.view("float32").astype(x.dtype)


ROTARY = [whole_tables, half_tables, strided_pairs, reshaped_pairs, heads_first]
ROTARY += [pairs_in_halves_out, pairs_by_assignment, rolled]
ROTARY += [complex_halves, complex_pairs, viewed_as_complex]
OPERATORS = ["RotaryPositionEmbedding", "RotaryPositionEmbeddingGrad"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fn", ROTARY)
def test_rotary(fn, dtype):
    args = [
        random(shape, dtype, i) for i, shape in enumerate([SHAPE, SHAPE, (5, 1, 32), (5, 1, 32)])
    ]
    found = launches(with_first_gradient(fn), *args)
    assert [x for x in found if x not in ("Cat", "Cast", "InplaceCopy")] == OPERATORS
    check(with_first_gradient(fn), *args, tol=4e-2 if dtype == "bfloat16" else None)


@pytest.mark.parametrize("table", [(2, 5, 1, 32), (32,), (2, 1, 3, 32), (5, 3, 32)])
@pytest.mark.parametrize("fn", [half_tables, strided_pairs])
def test_tables_of_any_shape(fn, table):
    check(
        with_first_gradient(fn),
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
        with_first_gradient(fn),
        *(random(s, seed=i) for i, s in enumerate([SHAPE] * 2 + [(5, 1, 32)] * 2)),
    )


def on_a_part(turn, start, width, kept=lambda x: x):
    def fn(x, cos, sin):
        end = start + width
        turned = turn(x[..., start:end], cos[..., : width // 2], sin[..., : width // 2])
        return jnp.concatenate([kept(x)[..., :start], turned, kept(x)[..., end:]], -1)

    return with_first_gradient(fn)


def awkward_arguments():
    """What is not turned must not take a NaN from its neighbour."""
    dy, x, cos, sin = (random(s, seed=i) for i, s in enumerate([SHAPE] * 2 + [(5, 1, 32)] * 2))
    x[0, 0, 0, [1, 30, 60]], dy[1, 0, 0, [1, 30, 60]] = np.inf, np.nan
    return dy, x, cos, sin


@pytest.mark.parametrize("turn", [half_tables, strided_pairs, pairs_in_halves_out])
@pytest.mark.parametrize(("start", "width"), [(0, 32), (0, 16), (48, 16), (16, 16), (0, 24)])
def test_a_part_of_each_head(turn, start, width):
    fn, args = on_a_part(turn, start, width), awkward_arguments()
    assert [x for x in launches(fn, *args) if "Rotary" in x] == OPERATORS
    check(fn, *args)


@pytest.mark.parametrize(("start", "width"), [(0, 32), (48, 16)])
def test_the_first_or_last_chunk_of_a_head_is_never_cut_out(start, width):
    found = launches(on_a_part(half_tables, start, width), *awkward_arguments())
    assert found[-4:] == [OPERATORS[0], "SWhere", OPERATORS[1], "SWhere"]


@pytest.mark.parametrize(
    "kept", [jnp.negative, jnp.flip, lambda x: jnp.roll(x, 16, -1), lambda x: x[:1] + 0 * x]
)
@pytest.mark.parametrize("start", [0, 48])
def test_the_rest_of_the_head_is_another_array(kept, start):
    check(on_a_part(half_tables, start, 16, kept), *awkward_arguments())


def test_without_the_operators(without):
    without(*OPERATORS)
    x, table = random(SHAPE), random((5, 1, 32))
    for fn in (whole_tables, reshaped_pairs):
        check(with_first_gradient(fn), -x, x, table, table + 1)
