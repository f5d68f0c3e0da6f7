"""Builds random programs whose results are exact, so that any two backends must agree on them.

Backends may round differently, and a comparison or an index would magnify that without limit. So
a float enters arithmetic only as a small whole number, an infinity or a NaN.
"""

import dataclasses
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FLOATS = ["float32", "float32", "float32", "float16", "bfloat16", "float64"]
INTEGERS = ["int32", "int32", "int8", "int16", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool"]
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
LARGE_EXTENTS = [64, 127, 256, 300, 1025, 4099, 70001]
MOST_ELEMENTS = 600_000


@dataclasses.dataclass(frozen=True)
class Term:
    array: jax.Array
    bound: float = math.inf  # If this is finite, so are the floats whole and no greater.
    signed_zeros: bool = False  # Whether the sign of a zero is defined.
    is_mask: bool = False  # Whether its floats were booleans.

    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)
    ndim = property(lambda self: self.array.ndim)
    is_float = property(lambda self: jnp.issubdtype(self.dtype, jnp.floating))

    def moved(self, array, *others):
        """A term that holds elements of this one and of the others."""
        terms = self, *others
        bound, is_mask = max(t.bound for t in terms), any(t.is_mask for t in terms)
        return Term(array, bound, all(t.signed_zeros for t in terms), is_mask)

    def within(self, bound):
        if not self.is_float or self.bound <= bound:
            return self
        x, modulus = self.array, min(int(bound), 4) + 1
        whole = lax.rem(jnp.floor(jnp.clip(x, -99, 99)), jnp.asarray(modulus, x.dtype))
        return Term(jnp.where(jnp.isfinite(x), whole, x), modulus - 1)

    def astype(self, dtype):
        x, dtype = self.array, jnp.dtype(dtype)
        if dtype == x.dtype:
            return self
        if not jnp.issubdtype(dtype, jnp.floating):
            return Term(x.astype(dtype))
        if self.is_float:
            source = self.within(exact_limit(dtype))
            return source.moved(source.array.astype(dtype))
        if x.dtype == bool:
            return Term(x.astype(dtype), 4, is_mask=True)
        return Term(lax.rem(x, x.dtype.type(5)).astype(dtype), 4)


def exact_limit(dtype):
    """Every whole number up to this is a `dtype`."""
    return 2 ** min(jnp.finfo(dtype).nmant + 1, 24)


def random_shape(rng, large=0.12):
    shape = [rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
    for axis in rng.sample(range(len(shape)), len(shape)):
        extent = rng.choice(LARGE_EXTENTS) if rng.random() < large else shape[axis]
        if math.prod(shape) // shape[axis] * extent <= MOST_ELEMENTS // 2:
            shape[axis] = extent
    if shape and rng.random() < 0.02:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


def random_input(rng, shape, dtype):
    """An array, and the bound of its floats."""
    numbers, dtype = np.random.default_rng(rng.getrandbits(32)), jnp.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(numbers.random(shape) < rng.choice([0.02, 0.5, 0.98])), 1
    values, bound = numbers.integers(-4, 5, shape), 4
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype)
        specials = np.array([limits.min, limits.max, limits.max - 1, limits.bits, 0], dtype)
        if rng.random() < 0.4:
            values = numbers.integers(limits.min, limits.max, shape, dtype)
    else:
        specials = np.array([np.nan, np.inf, -np.inf, -0.0, -0.0, 0.0], dtype)
        if rng.random() < 0.25:
            values, bound = (numbers.normal(size=shape) + 0.01) * rng.choice([1, 300]), math.inf
            values = np.where(abs(values) < 1e-3, 0.5, values)  # XLA:CPU flushes subnormals.
    special = numbers.random(shape) < rng.choice([0, 0, 0.2, 2 / max(math.prod(shape), 10)])
    return np.where(
        special, numbers.choice(specials, shape), np.asarray(values).astype(dtype)
    ), bound


class Builder:
    """The terms so far. `fresh(shape, dtype)` gives a term for a new argument of the program."""

    def __init__(self, terms, fresh, depth=0):
        self.terms, self.fresh, self.depth = list(terms), fresh, depth
        self.rng = random.Random(0)

    def pick(self, fits=lambda term: True):
        """Mostly the last term, for long chains. Any other makes a shared subexpression."""
        fitting = [term for term in reversed(self.terms) if fits(term)]
        if not fitting:
            return None
        return fitting[min(int(self.rng.expovariate(0.7)), len(fitting) - 1)]

    def like(self, shape, dtype):
        """A term of this type, out of an earlier one if that can be broadcast or cut to fit."""
        rng, shape = self.rng, tuple(shape)

        def broadcasts(term):
            extents = iter(shape)
            return all(n == 1 or n in extents for n in term.shape) and term.ndim <= len(shape)

        roll = rng.random()
        if roll < 0.55 and (term := self.pick(broadcasts)):
            extents, x = enumerate(shape), jnp.squeeze(term.array)
            axes = [next(axis for axis, n in extents if n == extent) for extent in x.shape]
            return term.moved(lax.broadcast_in_dim(x, shape, axes)).astype(dtype)
        if roll < 0.7 and (term := self.pick(lambda t: t.array.size >= math.prod(shape))):
            start = rng.randint(0, term.array.size - math.prod(shape))
            cut = term.array.ravel()[start : start + math.prod(shape)]
            return term.moved(cut.reshape(shape)).astype(dtype)
        if roll < 0.78:
            value = rng.choice([0, 1, 2, 3])
            return Term(jnp.full(shape, value, dtype), value)
        if roll < 0.83 and shape:
            return Term(lax.broadcasted_iota("int32", shape, rng.randrange(len(shape)))).astype(
                dtype
            )
        term = self.fresh(rng, tuple(n if rng.random() < 0.8 else 1 for n in shape), dtype)
        return term.moved(jnp.broadcast_to(term.array, shape))

    def indices(self, shape, extent):
        """Wild ones, or those moved to lie in and around [0, extent)."""
        index = self.like(shape, self.rng.choice(["int32", "int32", "int64", "uint32"])).array
        if self.rng.random() < 0.7:
            spread = jnp.arange(math.prod(shape), dtype=index.dtype).reshape(shape) * 7
            return (index + spread) % (extent + 2) - 1
        return index
