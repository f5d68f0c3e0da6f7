"""Gathers of single elements and short rows, which a kernel makes on the chip, or not at all."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random
from support.indexing import DTYPES, awkward, check_exactly, indices, pick, plan

from xla_lowering.codegen.fusion import partial_gathers
from xla_lowering.select import indexing


def addresses_each_element(fn, *args):
    report = plan(fn, *args)
    by_the_library = {"aclnnIndexSelect", "aclnnIndexAdd"} & set(report.kernels)
    return bool(by_the_library) or any("single elements" in note for note in report.notes)


@pytest.mark.parametrize("shape", [(20_000,), (6400, 3), (9000, 2), (50, 4), (3000, 5)])
def test_a_table_is_looked_up_on_the_chip(fused, shape):
    fn, args = lambda x, i: abs(x[i] - x[0]), (awkward(shape), indices((400, 100), shape[0]))
    check(fn, *args, tol=0)
    assert not addresses_each_element(fn, *args)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_sort_permutes_its_rows_on_the_chip(fused, dtype):
    fn, x = lambda x: (jnp.sort(x), jnp.argsort(x, descending=True)), random((50, 700), dtype)
    check(fn, x, tol=0)
    assert not addresses_each_element(fn, x)


@pytest.mark.parametrize(
    "key", [np.s_[:100], np.s_[5::7], np.s_[900:3:-2]], ids=["first", "strided", "reversed"]
)
def test_a_slice_of_gathers(fused, key):
    def fn(x, i):
        both = jnp.stack([jnp.where(i > 5, x[i], 1), x[i // 2] * 2])
        return x[i + 1][key], both[:, key], jnp.stack([x[i + 2], x[i + 3]], 1)[key]

    check(fn, awkward(1000), indices(30_000, 1000), tol=0)


@pytest.mark.parametrize(
    "index",
    [
        lambda: np.arange(3, 40, 4),
        lambda: np.arange(30, -1, -3),
        lambda: np.arange(-4, 5),
        lambda: np.arange(45, 55),
        lambda: np.array([1, 2, 4, 5]),
        lambda: jnp.asarray([7, -9, 11]) % -4 + jnp.asarray([1, 2, 3]) // jnp.asarray([2, -2, 1]),
        lambda: 4 * jnp.arange(9)[:, None] + jnp.arange(8) + 2,
        lambda: jnp.arange(6)[:, None] * jnp.arange(7),
        lambda: jnp.arange(4) * 2**30 * 4 + 1,
    ],
)
@pytest.mark.parametrize("mode", ["fill", "clip", "wrap"])
def test_known_indices(fused, index, mode):
    check(lambda x: jnp.take(x, index(), 1, mode=mode), awkward((3, 50, 2)), tol=0)


def test_frames_of_a_signal_are_a_view(fused):
    frames = lambda x: x[64 * jnp.arange(5000)[:, None] + jnp.arange(128)] * 2
    assert not addresses_each_element(frames, random(400_000))


@pytest.mark.parametrize("seed", range(12))
def test_any_gather_of_short_rows(fused, monkeypatch, seed):
    monkeypatch.setattr(indexing, "_FEWEST_TAKEN", 1)
    rng = np.random.default_rng(seed)
    length, row = pick(rng, 1, 7, 2731, 8193, 17_000), pick(rng, (), (2,), (3,), (2, 2), (5,))
    outer, mode = pick(rng, (), (), (2,)), pick(rng, "fill", "clip", "wrap")
    x = awkward((*outer, length, *row), pick(rng, *DTYPES), seed)
    at = indices(length + rng.integers(300), length, seed).astype(pick(rng, "int32", "int16"))
    step = pick(rng, 1, -1)
    check_exactly(lambda x, i: jnp.take(x[..., ::step], i, len(outer), mode=mode), x, at)


@pytest.mark.parametrize("seed", range(16))
def test_any_slice_of_gathers(fused, monkeypatch, seed):
    monkeypatch.setattr(partial_gathers, "_FEWEST_SPARED", 1)
    rng = np.random.default_rng(seed)
    steps = [
        lambda y, other: jnp.where(other > 0, y, other),
        lambda y, other: jnp.concatenate([y, other[:1]]),
        lambda y, other: jnp.concatenate([y, other], 1),
        lambda y, other: y.T,
        lambda y, other: y[::-1],
        lambda y, other: y.reshape(y.shape[::-1]),
        lambda y, other: jnp.where(other > 0, y[:1], other),
    ]
    chosen = [pick(rng, *steps) for _ in range(rng.integers(4))]
    key = pick(rng, np.s_[:, 1:3], np.s_[:, ::-2], np.s_[1:], np.s_[1, 1], np.s_[::-1, 2])

    def fn(x, i):
        y = x.at[i].get(mode="fill" if seed % 2 else "clip")
        for n, step in enumerate(chosen):
            y = step(y, x[jnp.resize(i + n + 1, y.shape)])
        return y[key]

    check_exactly(fn, awkward(40, pick(rng, *DTYPES), seed), indices((4, 6), 40, seed))


@pytest.mark.parametrize("seed", range(20))
def test_any_arithmetic_on_known_indices(fused, seed):
    rng = np.random.default_rng(seed)
    dtype, mode = pick(rng, "int32", "int32", "uint32", "int8"), pick(rng, "fill", "clip", "wrap")
    steps = [
        lambda i, n: i + n,
        lambda i, n: n * i,
        lambda i, n: n - i,
        lambda i, n: i // n,
        lambda i, n: i % n,
        lambda i, n: i << n,
        lambda i, n: i[::-1],
        lambda i, n: i[..., None] + jnp.arange(3, dtype=dtype) * n,
        lambda i, n: jnp.concatenate([i, i + n]),
    ]
    numbers = rng.choice([0, 1, 2, 3, 5, -1, -2, 2**30], 3).astype(dtype)
    chosen, axis = [pick(rng, *steps) for _ in numbers], pick(rng, 0, 1)

    def fn(x):
        i = jnp.arange(5, dtype=dtype) if seed % 2 else jnp.asarray(np.arange(5, dtype=dtype))
        taken = []
        for step, n in zip(chosen, numbers):
            taken.append(jnp.take(x.T, i := step(i, n), axis, mode=mode))
        return taken

    check_exactly(fn, awkward((9, 40), pick(rng, *DTYPES), seed))


def test_an_index_at_the_end_of_a_long_sum(fused):
    def fn(x, i):
        doubled = functools.reduce(lambda j, _: j + j, range(60), jnp.arange(20_000))
        added = functools.reduce(lambda j, _: j + i, range(600), i)
        return [
            x.at[j].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for j in (doubled, added)
        ]

    plan(fn, random((20_000, 2)), indices(20_000, 9))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_a_sort_that_carries_a_countdown(fusion, dtype):
    fn = lambda x: lax.sort([x, lax.broadcasted_iota(dtype, x.shape, 1)[:, ::-1]], num_keys=1)
    check_exactly(fn, indices((3, 300), 50))
