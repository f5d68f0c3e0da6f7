"""Checks quantised products with any codes, zero points, scales and layouts."""

import generated
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.numpy import bfloat16, float16, float32, int4, int8, int16, int32, uint4, uint8

# The range of each way to store the weights. The last two have two in a byte.
CODES = {int8: (-128, 127), uint8: (0, 255), int4: (-8, 7), uint4: (0, 15)}
CODES |= {"signed pairs": (-8, 7), "unsigned pairs": (0, 15)}


def _activations(rng, numbers, shape, dtype):
    x = numbers.normal(size=shape)
    kind = rng.choice(["normal", "positive", "outliers"])
    if kind == "outliers":
        x[..., 0] *= rng.choice([100, 3000])
    return (abs(x) if kind == "positive" else x).astype(dtype), kind


def _table_shape(rng, k, n):
    """A table is [groups, columns], either of which may be 1."""
    groups = [k // size for size in (16, 32, 64, 128) if k % size == 0]
    return rng.choice([(1, 1), (1, n), (1, n), (k, 1), *[(each, n) for each in groups]])


def _zero_points(rng, numbers, shape, centre, dtype):
    kind = rng.choice([uint8, int8, int16, int32, dtype, dtype, float32, float16])
    zero = centre + numbers.normal(size=shape) + rng.choice([0, 0, 0, 2.5, 257, -1000])
    if jnp.issubdtype(kind, jnp.integer):
        zero = np.clip(zero.round(), np.iinfo(kind).min, np.iinfo(kind).max)
    return zero.astype(kind)


def _unpacked(p, storage):
    nibbles = jnp.stack([p & 15, p >> 4], -1)
    pairs = (nibbles ^ 8).astype(int8) - 8 if storage == "signed pairs" else nibbles
    return pairs.reshape(*p.shape[:-1], -1)


def of_weights(rng, numbers):
    dtype, storage = rng.choice([bfloat16, bfloat16, float16]), rng.choice(list(CODES))
    m, k = rng.choice([1, 4, 9, 17, 70]), rng.choice([10, 30, 32, 64, 96, 128, 256, 288])
    n, is_transposed = rng.choice([12, 24, 32, 64]), rng.random() < 0.3
    x, of_x = _activations(rng, numbers, (m, k), dtype)
    least, most = CODES[storage]
    if rng.random() < 0.4:  # Data that is close to its zero point.
        least = rng.randint(least, most - 2)
        most = least + 2
    layers = rng.choice([0, 0, 0, 3])
    w = numbers.integers(least, most + 1, (max(layers, 1), k, n))
    w[:, 0] = np.clip(0, least, most)  # So that an outlier does not hide the rest.
    w = w.swapaxes(1, 2) if is_transposed else w
    if isinstance(storage, str):
        w = (w[..., ::2] & 15 | (w[..., 1::2] & 15) << 4).astype(uint8)
    else:
        w = w.astype(storage)

    shape, sign = _table_shape(rng, k, n), rng.choice([0, -1, -1, 1])
    zero = _zero_points(rng, numbers, rng.choice([shape, (1, 1)]), -sign * (least + 1), dtype)
    zero_is_known = rng.random() < 0.25
    of_scale, divides = rng.choice([dtype, dtype, float32]), rng.random() < 0.2
    size = 10.0 ** (rng.uniform(-4, -2) if dtype is float16 else rng.uniform(-15, 15))
    scale = (size ** (-1 if divides else 1) * numbers.uniform(0.5, 2, shape)).astype(of_scale)
    # Integers are subtracted as such, or all is done in the scales' type.
    in_integers = jnp.issubdtype(zero.dtype, jnp.integer) and rng.random() < 0.5

    def program(retype, x, w, scale, given_zero):
        by_row = lambda table: jnp.repeat(table, k // len(table), 0)

        def product(w):
            codes = _unpacked(w, storage) if isinstance(storage, str) else w
            codes = (codes.T if is_transposed else codes).astype(
                int32 if in_integers else scale.dtype
            )
            points = zero if zero_is_known else given_zero
            points = by_row(points.astype(codes.dtype if in_integers else of_scale))
            points = points.astype(codes.dtype)
            codes = codes if not sign else codes - points if sign < 0 else codes + points
            codes = codes.astype(scale.dtype)
            return x @ (codes / by_row(scale) if divides else codes * by_row(scale)).astype(x.dtype)

        return lax.map(product, w) if layers else product(w[0])

    description = (
        f"{of_x} {x.dtype}[{m}, {k}] by {storage} in {least}..{most} {w.shape}, "
        f"{is_transposed=}, {sign} * zero {zero.dtype}{zero.shape} near {zero.flat[0]}, "
        f"{zero_is_known=}, {in_integers=}, scale {scale.dtype}{shape}, {divides=}"
    )
    return generated.Case(description, program, [x, w if layers else w[:1], scale, zero])


def of_bytes(rng, numbers):
    m, k, n = (rng.choice([1, 5, 32, 100]) for _ in range(3))
    types = [rng.choice([int8, int8, int8, uint8]) for _ in range(2)]
    a, b = (numbers.integers(*CODES[t], s).astype(t) for t, s in zip(types, [(m, k), (k, n)]))
    result, of_scale = rng.choice([bfloat16, float16, float32]), rng.choice([float32, bfloat16])
    shapes = rng.choices([(m, 1), (1, n), (1, 1), (m, n)], [3, 3, 2, 1], k=rng.randint(0, 3))
    divides = [rng.random() < 0.3 for _ in shapes]
    sizes = [10.0 ** rng.uniform(-3, -1 if result is float16 else 6) for _ in shapes]
    scales = [
        (size ** (-1 if d else 1) * numbers.uniform(0.5, 2, shape)).astype(of_scale)
        for size, d, shape in zip(sizes, divides, shapes)
    ]
    zero = rng.choice([0, 0, 0, 3, 128])

    def program(retype, a, b, *scales):
        if zero:
            y = (a.astype(int32) - zero) @ b.astype(int32)
        else:
            y = jnp.matmul(a, b, preferred_element_type=int32)
        y = y.astype(retype(of_scale))
        for scale, d in zip(scales, divides):
            y = y / scale if d else y * scale
        return y.astype(retype(result))

    description = f"{a.dtype}{a.shape} - {zero} by {b.dtype}{b.shape}, {shapes=} in {of_scale}, "
    return generated.Case(f"{description}{divides=}, to {result}", program, [a, b, *scales])


def generate(rng):
    numbers = np.random.default_rng(rng.getrandbits(32))
    return (of_weights if rng.random() < 0.8 else of_bytes)(rng, numbers)


if __name__ == "__main__":
    generated.main(generate, __doc__)
