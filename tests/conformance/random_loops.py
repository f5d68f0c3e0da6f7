"""Random loops whose state fits on the chip, against XLA:CPU. Their arithmetic is exact."""

import math
import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import seeds
from jax import lax

SHAPES = [(), (3,), (32,), (70,), (5, 8), (33, 7), (1500,), (100, 16), (2, 3, 5), (6000,)]
DTYPES = [*["float32"] * 4, "int32", "bfloat16", "bool"]
ELEMENTWISE = [
    lambda i, a, b: (a + b) % 7,
    lambda i, a, b: jnp.maximum(a, b - 1),
    lambda i, a, b: jnp.where(a > 2, b, 3.0),
    lambda i, a, b: (a + i) % 5,
    lambda i, a, b: lax.cond(a.max() > 3, lambda: b, lambda: a + 1),
    lambda i, a, b: jnp.ones_like(a),
]
MOVING = [
    lambda i, a, b: jnp.roll(a, 1, -1),
    lambda i, a, b: jnp.flip(a, -1),
    lambda i, a, b: a.at[..., 0].set(1),
    lambda i, a, b: (a + b.sum(-1, keepdims=True)) % 7,
    lambda i, a, b: (a + b[i % len(b)]) % 5,
    lambda i, a, b: (a + b.argmax(-1)[..., None]) % 5,
]


def expression(draw, i, leaves, depth):
    if not depth:
        return draw.choice(leaves).astype("float32")
    operands = [expression(draw, i, leaves, draw.randrange(depth)) for _ in range(2)]
    return draw.choice(ELEMENTWISE + MOVING * bool(leaves[0].shape))(i, *operands)


def scanned(step, start, xs, count):
    return lax.scan(lambda c, x: step(x[0], c, x[1]), start, (jnp.arange(len(xs)), xs))


def backwards(step, start, xs, count):
    return lax.scan(lambda c, x: step(2, c, x), start, xs, reverse=True)


def counted(step, start, xs, count):
    return lax.fori_loop(0, count, lambda i, c: step(i, c, xs[0])[0], start)


def tested(step, start, xs, count):
    goes_on = lambda s: (s[0] < count) & (s[1][0].astype("float32").min() < 5)
    return lax.while_loop(goes_on, lambda s: (s[0] + 1, step(*s, xs[0])[0]), (0, start))


def nested(step, start, xs, count):
    inner = lambda c, x: lax.fori_loop(0, 3, lambda i, c: step(i, c, x)[0], c)
    return lax.scan(lambda c, x: (inner(c, x), c[0]), start, xs)


def updating(step, start, xs, count):
    """Each trip reads one of its slices, or a number from it, and writes it back."""
    table = xs if len(xs) % 2 else xs.reshape(len(xs), -1)[:, 0]

    def trip(i, state):
        carries, table = state
        carries, _ = step(i, carries, jnp.broadcast_to(table[i], xs.shape[1:]))
        return carries, table.at[i].set(table[i] + 1)

    return lax.fori_loop(0, len(xs), trip, (start, table + 1))


LOOPS = [scanned, backwards, counted, tested, nested, updating]


def run(seed):
    from support import assert_same, npu, run_on

    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, loop = draw.choice(SHAPES), draw.choice(LOOPS)
    trips = draw.choice([2, 3, 9, 12, *[301] * (math.prod(shape) < 100)])
    dtypes = draw.choices(DTYPES, k=draw.randint(1, 4))

    def program(start, xs, invariant, count):
        def step(i, carries, x):
            draw, leaves = random.Random(seed), [*carries, *carries, x, invariant]
            new = [expression(draw, i, leaves, draw.randrange(3)) for _ in range(len(dtypes) + 1)]
            return tuple(y.astype(dtype) for y, dtype in zip(new, dtypes)), new[-1]

        return loop(step, start, xs, count)

    array = lambda shape, dtype: np.asarray(numbers.integers(0, 7, shape)).astype(jnp.dtype(dtype))
    start = tuple(array(shape, dtype) for dtype in dtypes)
    count = np.int32(draw.choice([0, 1, 5, 70]))
    arguments = start, array((trips, *shape), "float32"), array(shape, "float32"), count
    expected = run_on(jax.devices("cpu")[0], program, *arguments)
    jitted = jax.jit(program, donate_argnums=(0, 1) if seed % 2 else ())
    with warnings.catch_warnings(), jax.default_device(npu()):
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        assert_same(jax.device_get(jitted(*jax.device_put(arguments, npu()))), expected, tol=0)


if __name__ == "__main__":
    seeds.main(run, __doc__)
