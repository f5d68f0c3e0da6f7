"""Random Pallas kernels, against JAX's interpreter on XLA:CPU. Their arithmetic is exact.

Their blocks may be ragged, squeezed, revisited or skipped, and a step may depend on another.
"""

import functools
import math
import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import seeds
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu

SHAPES = [(), (5,), (64,), (200,), (3, 7), (8, 32), (16, 16), (32, 48), (20, 1), (2, 3, 10)]
SHAPES += [(64, 640), (2, 16, 32), (12288,)]
DTYPES = [*["float32"] * 5, "int32", "bfloat16", "int8", "bool"]


def _axis(draw, x):
    return draw.randrange(x.ndim)


def _rolled(draw, i, a, b):
    return jnp.roll(a, draw.choice([1, 2, 16]), _axis(draw, a))


def _reduced(draw, i, a, b):
    function = draw.choice([jnp.sum, jnp.max, jnp.min, jnp.argmax])
    axis = draw.choice([_axis(draw, a)] * 3 + [None] * (function is not jnp.argmax))
    return (b + function(a, axis, keepdims=True)) % 7


def _product(draw, i, a, b):
    if a.ndim != 2 or a.size > 2000:
        return (a * b) % 7
    a, b = (x.astype(draw.choice(["float32", "bfloat16"])) for x in (a, b))
    dot = functools.partial(jnp.dot, preferred_element_type=jnp.float32)
    return dot(dot(a, b.T) % 5, b) % 7 if draw.random() < 0.5 else dot(a, dot(a.T, b) % 5) % 7


def _looped(draw, i, a, b):
    count = draw.choice([3, i, i % 2])
    return lax.fori_loop(0, count, lambda t, x: (x + b[t % len(b)] + t) % 7, a)


ELEMENTWISE = [
    lambda draw, i, a, b: (a + b) % 7,
    lambda draw, i, a, b: jnp.where(a > 2, b, 3.0),
    lambda draw, i, a, b: (a + i) % 5,
    lambda draw, i, a, b: jnp.maximum(a, b - 1),
    lambda draw, i, a, b: lax.switch(i % 3, [lambda: a, lambda: b + 1, lambda: a * 0]),
]
MOVING = [
    _rolled,
    _reduced,
    _reduced,
    _product,
    _product,
    _looped,
    lambda draw, i, a, b: jnp.flip(a, _axis(draw, a)),
    lambda draw, i, a, b: (a + lax.broadcasted_iota(jnp.int32, a.shape, _axis(draw, a))) % 7,
    lambda draw, i, a, b: lax.cumsum(a, _axis(draw, a), draw.random() < 0.5) % 7,
    lambda draw, i, a, b: a.T.reshape(a.shape),
    lambda draw, i, a, b: a.at[i % len(a)].set(b[0]),
    lambda draw, i, a, b: (a + b[..., :1]) % 7,
]


def expression(draw, i, leaves, depth):
    if not depth:
        return draw.choice(leaves)().astype(jnp.float32)
    a, b = (expression(draw, i, leaves, draw.randrange(depth)) for _ in range(2))
    return draw.choice(ELEMENTWISE + MOVING * bool(a.ndim))(draw, i, a, b)


def write(draw, ids, grid, ref, value):
    """Writes to a ref in one of the ways that kernels do."""
    axis, i = draw.randrange(len(ids)), sum(ids)

    def assign(x=value):
        ref[...] = x.astype(ref.dtype)

    def assign_row(t):
        ref[t] = value[t].astype(ref.dtype)

    ways = ["whole"] * 2 + ["sum", "sum", "first", "last", "odd"]
    ways += ["rows", "a row", "a half", "a column"] * bool(ref.shape)
    match draw.choice(ways):
        case "whole":
            assign()
        case "sum":
            is_first = ids[axis] == 0 if draw.random() < 0.7 else i == 0
            pl.when(is_first)(lambda: assign(jnp.ones_like(value)))
            assign(ref[...] + value)
        case "first" | "last" | "odd" as way:
            tests = {
                "first": ids[axis] == 0,
                "last": ids[axis] == grid[axis] - 1,
                "odd": i % 2 == 1,
            }
            pl.when(tests[way])(assign)
        case "rows":
            pl.loop(0, min(len(value), draw.choice([2, 64])))(assign_row)
        case "a row":
            pl.when(i != draw.choice([1, 99]))(lambda: assign_row(i % len(value)))
        case "a half":
            size = max(len(value) // 2, 1)
            ref[pl.ds(ids[axis] % 2 * (len(value) - size), size)] = value[:size].astype(ref.dtype)
        case "a column":
            ref[..., i % ref.shape[-1]] = value[..., 0].astype(ref.dtype)


def blocks(draw, grid, shape, is_ragged):
    """Returns an array's shape, and a spec that has blocks of `shape` in it."""
    sizes, axes = [*[None] * draw.randrange(3), *shape], [*range(len(grid))]
    draw.shuffle(axes)
    along = [axes.pop() if axes and draw.random() < 0.7 else None for _ in sizes]
    bends = [draw.choice([*"    ", "reversed", "halved", "listed"]) for _ in sizes]

    def place(axis, bend, ids, table):
        i = 0 if axis is None else ids[axis]
        if axis is None or bend == " ":
            return i
        return {"reversed": grid[axis] - 1 - i, "halved": i // 2, "listed": table[i] % grid[axis]}[
            bend
        ]

    def index_map(*arguments):
        return tuple(place(*each, arguments, arguments[-1]) for each in zip(along, bends))

    whole = [(1 if axis is None else grid[axis]) * (n or 1) for axis, n in zip(along, sizes)]
    cuts = [draw.choice([0, 0, (n or 1) // 3]) * is_ragged for n in sizes]
    return tuple(n - cut for n, cut in zip(whole, cuts)), pl.BlockSpec(sizes, index_map)


def program_of(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, is_ragged = draw.choice(SHAPES), draw.random() < 0.3
    grid = tuple(draw.choices([1, 2, 3, 4], k=draw.randint(1, 2 + (math.prod(shape) < 999))))
    ins, outs = (
        [blocks(draw, grid, shape, is_ragged) for _ in range(draw.randint(1, 2))] for _ in "io"
    )
    arrays = [
        np.asarray(numbers.integers(0, 7, x)).astype(jnp.dtype(draw.choice(DTYPES))) for x, _ in ins
    ]
    results = [jax.ShapeDtypeStruct(x, draw.choice(DTYPES[:-1])) for x, _ in outs]
    scratch = [tpu.VMEM(shape, jnp.float32)] * (draw.random() < 0.4)
    specs, aliases = [spec for _, spec in ins], {}
    if draw.random() < 0.25:  # The first output starts as a further input.
        arrays.append(np.asarray(numbers.integers(0, 7, results[0].shape)).astype(results[0].dtype))
        specs, aliases = [*specs, outs[0][1]], {len(arrays): 0}

    def kernel(table, *refs):
        draw, ids = random.Random(seed), [pl.program_id(axis) for axis in range(len(grid))]
        leaves = [lambda ref=ref: ref[...] for ref in refs[: len(ins)]]
        for ref in reversed(refs[len(arrays) :]):
            i = sum(ids) + table[ids[0]] * (draw.random() < 0.2)
            write(draw, ids, grid, ref, expression(draw, i, leaves, draw.randrange(4)))
            leaves += [lambda ref=ref: ref[...] % 7] * (ref is refs[-1] and bool(scratch))

    spec = tpu.PrefetchScalarGridSpec(1, grid, specs, [spec for _, spec in outs], scratch)
    call = functools.partial(
        pl.pallas_call, kernel, results, grid_spec=spec, input_output_aliases=aliases
    )
    return call, [numbers.integers(0, 4, 4, np.int32), *arrays]


def run(seed):
    """Returns why the kernel was interpreted, if it was."""
    from support import assert_same, npu, run_on

    call, arguments = program_of(seed)
    expected = run_on(jax.devices("cpu")[0], call(interpret=True), *arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "the Pallas kernel")
        assert_same(run_on(npu(), call(), *arguments), expected, tol=0)
    return next((str(each.message).partition("): ")[2] for each in caught), None)


if __name__ == "__main__":
    seeds.main(run, __doc__)
