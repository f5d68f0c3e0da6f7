"""Random integer programs against NumPy, on shapes that reach tails, boxes, blocks and chunks."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import seeds
from jax import lax

EXTENTS = [1, 2, 3, 4, 7, 16, 19, 32, 45, 130, 300]


def fit(xp, y, shape):
    """`y` in that shape, by slices and broadcasts or else by repeating its elements."""
    if y.ndim == len(shape) and all(m >= n or m == 1 for m, n in zip(y.shape, shape)):
        return xp.broadcast_to(y[tuple(slice(-n, None) for n in shape)], shape)
    size = int(np.prod(shape))
    return (
        xp.broadcast_to(y.reshape(-1), (-(-size // y.size), y.size))
        .reshape(-1)[:size]
        .reshape(shape)
    )


def update(xp, x, u, start, axis):
    if xp is jnp:
        return lax.dynamic_update_slice_in_dim(x, u, start, axis)
    x = x.copy()
    x[(slice(None),) * axis + (slice(start, start + u.shape[axis]),)] = u
    return x


def scatter(xp, x, u, index, axis, kind):
    at = (*[slice(None)] * axis, index)
    if xp is jnp:
        return getattr(x.at[at], kind)(u)
    x = x.copy()
    (np.add if kind == "add" else np.maximum).at(x, at, u)
    return x


def step(xp, rng, x, y):
    axis = rng.randrange(x.ndim)
    n, before = x.shape[axis], (slice(None),) * axis
    part = x[(*before, slice(rng.randint(1, n)))]
    start = lambda: y.reshape(-1)[0] % (n - part.shape[axis] + 1)
    places = lambda: fit(xp, y, part.shape[axis : axis + 1]) % n
    axes = tuple({axis, rng.randrange(x.ndim)})
    total = lambda: x.sum(axes, dtype=x.dtype, keepdims=True)
    choices = [
        lambda: x * 3 + fit(xp, y, x.shape),
        lambda: (x ^ fit(xp, y, x.shape)) * x + (x >> 3),
        lambda: xp.where(x > fit(xp, y, x.shape), x, 5),
        lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
        lambda: x.reshape(rng.sample(x.shape, x.ndim)),
        lambda: x.reshape(n, -1),
        lambda: x[(*before, slice(rng.randrange(n), None, rng.choice([1, 1, 2, 5, -1, -3])))],
        lambda: xp.concatenate(rng.sample([x, part + 1, fit(xp, y, part.shape)], 3), axis),
        lambda: xp.stack([x, -x], rng.randint(0, x.ndim)),
        lambda: xp.pad(x, [(rng.randint(0, 2), rng.randint(0, 2)) for _ in x.shape]),
        lambda: xp.roll(x, rng.randint(-2, 2), axis) - x,
        total,
        lambda: x - total(),
        lambda: x * x.max(-1, keepdims=True),
        lambda: (x % 7).argmin(axis, keepdims=True).astype(x.dtype),
        lambda: xp.cumsum(x, axis, x.dtype),
        lambda: xp.flip(xp.maximum.accumulate(xp.flip(x, axis), axis=axis), axis),
        lambda: x // (abs(fit(xp, y, x.shape) >> 1) + 1),
        lambda: (x > 0).any(axis, keepdims=True) * x + x.astype("int8").T.reshape(x.shape),
        lambda: scatter(xp, x, fit(xp, y, part.shape), places(), axis, rng.choice(["add", "max"])),
        lambda: xp.take(x, y.reshape(-1)[:50] % n, axis),
        lambda: xp.take(x, start() + xp.arange(part.shape[axis]), axis),
        lambda: update(xp, x, fit(xp, y, part.shape) + part, start(), axis),
    ]
    z = rng.choice(choices)()
    return z if z.size < 300_000 and z.ndim < 6 else x


def program(xp, seed, *args):
    rng, values = random.Random(seed), list(args)
    for _ in range(rng.randint(2, 12)):
        values.append(step(xp, rng, rng.choice(values[-3:]), rng.choice(values)))
    return tuple(fit(xp, rng.choice(values[-2 - 2 * i :]), x.shape) for i, x in enumerate(args))


def run(seed):
    rng, shapes = random.Random(seed), []
    while len(shapes) < 3:
        shape = rng.choices(EXTENTS, k=rng.randint(1, 3))
        shapes += [shape] * rng.randint(1, 2) * bool(np.prod(shape) < 150_000)
    expected = [
        np.random.default_rng(i).integers(-99, 99, s, np.int32) for i, s in enumerate(shapes)
    ]
    args, trips = jax.device_put(expected, jax.devices("npu")[0]), rng.choice([1, 1, 2, 5])
    body = lambda _, xs: program(jnp, seed, *xs)
    looped = lambda *xs: lax.fori_loop(0, trips, body, xs) if trips > 1 else body(0, xs)
    actual = jax.jit(looped, donate_argnums=range(rng.randint(0, 3)))(*args)
    for _ in range(trips):
        expected = program(np, seed, *expected)
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, f"seed {seed}")


if __name__ == "__main__":
    seeds.main(run, __doc__)
