"""The eigenproblem of D + zzᵀ, for each block of a diagonal matrix D.

Its eigenvalues are the roots of the secular equation 1 + Σ z²/(d - λ) = 0: one above each pole d.
Gu and Eisenstat's vectors are orthogonal if each d - λ is known to all its digits. So a root is
kept as an offset from its nearest pole.

LAPACK deflates equal poles by rotations, one after another. Here they are moved apart instead, by
far less than a rounding error. A pole is then `high + low`: a multiple of a grid, and a small whole
number that is its own. Numbers are scaled so that 1 is negligible.

In a matrix, a row is a root and a column is a pole.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xla_lowering.decompose.linalg.matrices import norm, transpose
from xla_lowering.decompose.linalg.reflectors import total
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.value import Value

# What the largest element is scaled to. Its square and the reciprocal of that still fit a float32.
SCALE = 2.0**50


class Poles(NamedTuple):
    high: Value
    low: Value
    are_squared: bool  # As singular values are.

    def minus(self, other: Poles) -> Value:
        difference = (self.high - other.high) + (self.low - other.low)
        if not self.are_squared:
            return difference
        return difference * ((self.high + other.high) + (self.low + other.low))

    def transposed(self) -> Poles:
        return Poles(transpose(self.high), transpose(self.low), self.are_squared)


class Roots(NamedTuple):
    origins: Poles  # A column.
    offsets: Value
    vectors: Value  # z/(λ - d), of any length.


def on_grid(x: Value) -> Value:
    """Rounds a row of poles, so that any two are equal or further apart than their `low` parts."""
    grid = 2.0 ** (x.shape[2].bit_length() + 2)
    return ops.apply("round_nearest_even", x * (1 / grid)) * grid


def normalised(rows: Value) -> Value:
    return rows / norm(rows, [2])


def solve(poles: Poles, z: Value, together: Value) -> Roots:
    """Returns the root above each pole. `together` marks the pairs that are in one problem.

    The poles and `z` are rows, and no z is near 0. A row with no marks gets meaningless results.
    """
    own, weights = poles.transposed(), z * z
    gaps = poles.minus(own)
    is_above = together & (gaps > 0)
    high = _least(poles.high, is_above)
    low = _least(poles.low, is_above & poles.high.eq(high))
    is_last = high.eq(math.inf)
    following = Poles(high, low, poles.are_squared)
    width = following.minus(own)

    at_middle = total(ops.select(together, weights / (gaps - width * 0.5), 0), 2)
    is_nearer_own = is_last | (at_middle >= -1)
    pairs = zip(own[:2], following[:2])
    high, low = (ops.select(is_nearer_own, x, y) for x, y in pairs)
    origins = Poles(high, low, poles.are_squared)
    sign = ops.select(is_nearer_own, ops.constant(1, F32), -1)
    distances = ops.select(together, poles.minus(origins), math.inf)
    limit = ops.select(is_last, float(np.finfo(np.float32).max), width * 0.5)
    offsets = sign * _bisect(distances * sign, weights, sign, limit)

    # Löwner's formula gives the z of which these are exactly the roots. Each root is paired with
    # the pole beside it that makes their ratio less than 1, so no partial product is out of range.
    differences = offsets - distances
    paired = -ops.select(is_above, gaps, poles.minus(following))
    # The clamp is for a kernel's trial, whose random ratios would overflow in one order of many.
    ratios = ops.select(is_last, differences, ops.clamp(differences / paired, 0, 1))
    ratios = ops.select(together, ratios, 1)
    exact = ops.apply("sqrt", ops.reduce(ratios, "multiply", [1]))[:, None]
    vectors = ops.select(together, ops.select(z < 0, -exact, exact) / differences, 0)
    return Roots(origins, offsets, vectors)


def _least(x: Value, among: Value) -> Value:
    return ops.reduce(ops.select(among, x, math.inf), "minimum", [2])[..., None]


def _bisect(distances: Value, weights: Value, sign: Value, limit: Value) -> Value:
    """Returns the t up to `limit` where sign + Σ weights/(distances - t) rises through 0.

    Each trip decides one bit of that float32, so all its digits are right however small it is.
    """

    def decide(_: Value, bits: Value, bit: Value) -> list[Value]:
        t = (bits + bit).bitcast(F32)
        is_short = (t <= limit) & (total(weights / (distances - t), 2) <= -sign)
        return [ops.select(is_short, bits + bit, bits), bit >> 1]

    initial = [ops.full(limit.shape, 0, I32), ops.constant(1 << 30, I32)]
    return control.scan(decide, initial, ops.iota([31], 0))[0].bitcast(F32)
