"""Scatters of single elements and short rows, at sizes that change the plan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, random
from support.indexing import DTYPES, awkward, check_exactly, indices, pick, plan

from xla_lowering.decompose import row_order
from xla_lowering.select import running_counts, scatter

MANY = 70_001


@pytest.mark.parametrize("dropped", ["some", "all"])
@pytest.mark.parametrize("shape", [(10,), (5000,), (3000, 3), (50_000,), (50_000, 2)])
def test_the_last_assignment_wins(fusion, shape, dropped):
    at = indices(5000, shape[0]) + (dropped == "all") * 10**6
    check(
        lambda x, i, y: x.at[i].set(y),
        random(shape, seed=1),
        at,
        awkward((5000, *shape[1:])),
        tol=0,
    )


@pytest.mark.parametrize("segments", [1, 70])
def test_few_segments_are_searched_for(fusion, segments):
    def fn(x, i, y):
        return x.at[i].multiply(y)

    factors = random((5001, 2), "int32") | 1
    check(fn, random((segments, 2), "int32"), indices(5001, segments) // 2 * 2, factors)


COUNTS = {
    "bincount": lambda i: jnp.bincount(i, length=300),
    "one bin": lambda i: jnp.bincount(i, length=1),
    "too many bins": lambda i: jnp.bincount(i, length=50_000),
    "two axes": lambda i: jnp.ones((20, 30), "int8").at[i % 23, i[::-1] % 31].add(-3),
    "clipped": lambda i: jnp.zeros(200, int).at[i].add(1, mode="clip"),
    "bins that get nothing": lambda i: 1 / jnp.full(900, -0.0).at[i].add(jnp.inf),
    "rows": lambda i: jnp.zeros((200, 2)).at[i].add(0.5),
    "maxima": lambda i: jnp.zeros(900).at[i].max(2.0),
    "nonzero": lambda i: jnp.nonzero(i > 100, size=20_000, fill_value=-1),
    "nonzero, with room to spare": lambda i: jnp.nonzero(i > 100, size=MANY + 9),
    "nonzero of nothing": lambda i: jnp.nonzero(i > 1000, size=5),
    "a count from the end": lambda i: jnp.bincount(
        lax.cumsum((i > 9) * 1, reverse=True), length=MANY
    ),
    "a count in twos": lambda i: jnp.bincount(jnp.cumsum((i > 9) * 2), length=MANY),
    "counts of rows": lambda i: jnp.bincount(
        (i[1:].reshape(2, -1) > 9).cumsum(1).ravel(), length=MANY
    ),
    "a count that wraps": lambda i: jnp.zeros(100, int).at[jnp.cumsum(i > 9, dtype="int8")].add(1),
    "unique": lambda i: jnp.unique(i, size=500, return_counts=True),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(fusion, name):
    check(COUNTS[name], indices(MANY, 300), tol=0)


@pytest.mark.parametrize("name", ["bincount", "nonzero"])
def test_counts_address_nothing(fused, name):
    kernels = plan(COUNTS[name], indices(MANY, 300)).kernels
    assert not any("indexadd" in kernel.lower().replace("_", "") for kernel in kernels)


@pytest.mark.parametrize("count", [100, MANY])
def test_counts_in_64_bits(fusion, x64, count):
    at = indices(count, 300).astype("int64") << np.arange(count) % 2 * 32
    check(COUNTS["bincount"], at)
    assert "aclnnIndexAdd" not in plan(COUNTS["bincount"], at).ai_cpu_ops


@pytest.mark.parametrize("seed", range(24))
def test_any_scatter_of_short_rows(fusion, monkeypatch, seed):
    monkeypatch.setattr(running_counts, "FEWEST_TO_SORT", 1)
    monkeypatch.setattr(scatter, "_FEWEST_UPDATES", 1)
    monkeypatch.setattr(row_order, "_CHEAP_TO_SORT", 1)
    rng = np.random.default_rng(seed)
    kind, mode = ("set", "add", "multiply")[seed % 3], pick(rng, "drop", "drop", "clip")
    dtype = pick(rng, *DTYPES) if kind == "set" else pick(rng, "float32", "int32", "int8")
    count, length = pick(rng, 2, 257, 1025), pick(rng, 1, 9, 64, 600, 3000)
    row, batch = pick(rng, (), (), (1,), (3,)), pick(rng, 1, 1, 2)
    x, y = (awkward((batch, n, *row), dtype, seed + n) for n in (length, count))
    if kind != "set" and dtype == "float32":  # The order of the updates must not matter.
        x, y = np.round(x * 4), np.where(np.isfinite(y), np.copysign(np.float32(1), y), y)
    number = y.flat[0] if rng.random() < (0.8 if kind == "add" else 0.2) else None

    def fn(x, i, y):
        return getattr(x.at[i], kind)(y if number is None else number, mode=mode)

    args = x, indices((batch, count), length, seed), y
    check_exactly(*((jax.vmap(fn), *args) if batch > 1 else (fn, *(each[0] for each in args))))


def test_a_count_of_truths_is_narrowed_as_truths(fusion, x64):
    def fn(i):
        either = lax.convert_element_type(i, bool) + (i > 5)
        return (either.astype("int64") * 3 + jnp.arange(i.size)).astype("int32")

    check(fn, indices(50, 20))


def count_of(mask, **how):
    return jnp.cumsum(mask, **how).reshape(mask.shape)


COMPACTIONS = {
    "to the last row": lambda m: jnp.where(m, count_of(m) - 1, -1),
    "to a row that is used": lambda m: jnp.where(m, count_of(m) - 1, 3),
    "dropped": lambda m: jnp.where(~m, 10**6, count_of(m) - m),
    "from the second row": lambda m: count_of(m) * m,
    "a clamp that is idle": lambda m: jnp.where(m, jnp.clip(count_of(m) - 1, 0, 599), -1),
    "unsigned": lambda m: jnp.where(m, count_of(m, dtype="uint32"), 0),
}
OTHER_ASSIGNMENTS = {
    "no spare row": lambda m: count_of(m) - 1,
    "the false ones": lambda m: jnp.where(m, 0, count_of(m)),
    "another mask": lambda m: jnp.where(m[::-1], count_of(m) - 1, -1),
    "two counts": lambda m: jnp.where(m, count_of(m) + count_of(~m) - 1, -1),
    "an index that is negative at first": lambda m: jnp.where(m, count_of(m) - 2, -1),
    "every other row": lambda m: jnp.where(m, 2 * count_of(m) - 1, -1),
    "a clamp": lambda m: jnp.where(m, jnp.minimum(count_of(m) - 1, 9), -1),
    "squares": lambda m: jnp.where(m, count_of(m) * count_of(m), -1),
    "a count of each row": lambda m: jnp.where(m, jnp.cumsum(m, 1) - 1, -1),
    "a count by columns": lambda m: jnp.where(m, count_of(m.T).T - 1, -1),
    "a count that wraps": lambda m: jnp.where(m, count_of(m).astype("int8").astype(int), 0),
    "a count that rounds": lambda m: jnp.where(m, count_of(m).astype("bfloat16").astype(int), 0),
    "a truth": lambda m: jnp.where(m, count_of(m).astype(bool).astype(int), 0),
}


@pytest.mark.parametrize("name", COMPACTIONS | OTHER_ASSIGNMENTS)
def test_compaction(fused, monkeypatch, name):
    monkeypatch.setattr(running_counts, "FEWEST_TO_SORT", 1)
    monkeypatch.setattr(scatter, "_FEWEST_UPDATES", 1)
    rng, index = np.random.default_rng(len(name)), (COMPACTIONS | OTHER_ASSIGNMENTS)[name]
    length, row, dtype = pick(rng, 50, 600, 700), pick(rng, (), (3,)), pick(rng, *DTYPES)
    x, y = awkward((length, *row), dtype), awkward((2, 300, *row), dtype, seed=1)
    fn = lambda x, mask, y: x.at[index(mask)].set(y)
    for share in (0, 0.02, 0.7, 1):
        check_exactly(fn, x, mask := rng.random((2, 300)) < share, y)
    assert ("aclnnSort" in plan(fn, x, mask, y).kernels) is (name in COMPACTIONS)
