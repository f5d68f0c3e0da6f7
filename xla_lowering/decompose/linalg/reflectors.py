"""Householder reflectors, H = I - τvvᴴ, and products of them.

Vectors are rows here, so that each lies together in memory. A single one is [batch, 1, length].
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices, triangular
from xla_lowering.decompose.linalg.matrices import (
    abs_squared,
    column_index,
    conjugate,
    divide,
    product,
    real,
    row_index,
    taxicab,
    transpose,
)
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.value import Value

# A loop over a matrix of so many elements stays on the chip, where a trip costs no launch.
ON_CHIP = 4096
# So many reflectors are applied one by one in the time that it takes to combine them.
_FEW = 32
# LAPACK reflects a matrix with so few rows or columns one vector at a time, or nearly. To be as
# accurate takes narrower panels and exact sums, which cost little there.
_NARROW = 256
_GRID = 2.0**11
# By axis. The terms along a row are spread over lanes, each with a sum of its own.
_LONGEST_SUM = {1: 128, 2: 4096}
PANEL_WIDTH = 64


class Reflector(NamedTuple):
    v: Value  # Zeros, a 1, and then its tail.
    tau: Value
    beta: Value  # The real number that it leaves.
    packed: Value  # What LAPACK stores in place of the vector that it clears.


def total(x: Value, axis: int) -> Value:
    """Returns the sums along `axis`, which is kept."""
    return ops.reduce(x, "add", [axis]).reshape(*ops.with_extent(x.shape, axis, 1))


def long_total(x: Value, axis: int) -> Value:
    """`total`, by chunks if it is long. The roundings of many equal terms would all go one way."""
    extent, longest = x.shape[axis], _LONGEST_SUM[axis]
    if extent < longest or x.shape[1] * x.shape[2] <= ON_CHIP:
        return total(x, axis)
    count = math.isqrt(extent * _LONGEST_SUM[1] // longest)
    length = -(-extent // count)
    x = matrices.padded(x, *ops.with_extent(x.shape, axis, count * length)[1:])
    chunks = x.reshape(*ops.with_extent(x.shape, axis, count, length))
    return total(ops.reduce(chunks, "add", [axis + 1]), axis)


def reflector(x: Value, at: Value) -> Reflector:
    """Returns the one whose adjoint clears `x` after the position `at`, as LAPACK's larfg does.

    Beyond the end of `x`, its v is zero.
    """
    places, dtype = column_index(x), x.dtype
    head = ops.take(x, ops.clamp(at, 0, x.shape[2] - 1)[None], 2)
    tail = ops.select(places > at, x, 0)
    largest = ops.reduce(taxicab(tail), "maximum", [2])[..., None]
    is_clear = largest.eq(0)
    if dtype.is_complex:
        is_clear &= ops.imag(head).eq(0)
    # v and τ come from the scaled vector alone. So H is unitary even if `x` is subnormal.
    scale = matrices.nonzero(ops.maximum(largest, taxicab(head)))
    alpha, tail = divide(head, scale), divide(tail, scale)
    length = ops.apply("sqrt", abs_squared(alpha) + long_total(abs_squared(tail), 2))
    unit_beta = -ops.copy_sign(length, real(head))
    gap = ops.select(is_clear, 1, alpha - unit_beta.astype(dtype))
    tail = divide(tail, gap)
    beta = ops.select(is_clear, real(head), unit_beta * scale)
    return Reflector(
        v=ops.select(places > at, tail, places.eq(at).astype(dtype)),
        tau=ops.select(is_clear, 0, divide(-gap, unit_beta)),
        beta=beta,
        packed=ops.select(places < at, x, ops.select(places > at, tail, beta.astype(dtype))),
    )


def unpacked(packed: Value, first: Value | int = 0) -> Value:
    """Returns the v of each row. That of the first has its 1 at the position `first`."""
    places, ones = column_index(packed), row_index(packed) + first
    return ops.select(places > ones, packed, places.eq(ones).astype(packed.dtype))


def reflect(rows: Value, v: Value, tau: Value) -> Value:
    """Returns Hx for each row x."""
    return rows - tau * long_total(rows * conjugate(v), 2) * v


def reflect_by_all(rows: Value, vs: Value, taus: Value, *, adjoint: bool = False) -> Value:
    """Returns Qx or Qᴴx for each row x, where Q = H₁H₂... has a reflector for each row of `vs`."""
    if not taus.size or not rows.size:
        return rows
    taus = (conjugate(taus) if adjoint else taus)[:, :, None]
    batch, k, length = vs.shape
    is_small = k <= _FEW and max(rows.shape[1], k) * length <= ON_CHIP
    count, width = (k, 1) if is_small else panels(k, panel_width(rows))
    vs = matrices.padded(vs, count * width, length).reshape(batch, count, width, length)
    taus = matrices.padded(taus, count * width, 1).reshape(batch, count, width, 1)
    ts = taus if is_small else _triangular_factors(vs, taus, adjoint)

    def by_panel(trip: Value, rows: Value) -> list[Value]:
        i = trip if adjoint else count - 1 - trip
        v, t = ops.take(vs, i, 1), ops.take(ts, i, 1)
        if is_small:
            return [reflect(rows, v, t)]
        dots = _exact_dots(rows, v) if _is_narrow(rows) else product(rows, matrices.adjoint(v))
        return [rows - product(product(dots, transpose(t)), v)]

    return matrices.repeat(count, by_panel, [rows])[0]


def panels(count: int, widest: int) -> tuple[int, int]:
    """Returns how many panels cover `count` vectors, and their width. The last may stick out."""
    number = -(-count // widest)
    return number, -(-count // number)


def _is_narrow(rows: Value) -> bool:
    return min(rows.shape[1:]) <= _NARROW


def panel_width(rows: Value) -> int:
    """Returns how many reflectors at most are applied to `rows` together."""
    return PANEL_WIDTH // 2 if _is_narrow(rows) else PANEL_WIDTH


def _triangular_factors(vs: Value, taus: Value, lower: bool) -> Value:
    """Returns for each panel the T for which its reflectors together are I - VTVᴴ.

    The inverse of T is a triangle of VᴴV, with 1/τ on the diagonal. Scaling its rows by τ makes
    that diagonal 1, even where τ is 0.
    """
    batch, count, width, length = vs.shape
    vs, taus = vs.reshape(-1, width, length), taus.reshape(-1, width, 1)
    inverse = taus * conjugate(_exact_dots(vs, vs))
    diagonal = ops.select(row_index(inverse).eq(column_index(inverse)), taus, 0)
    ts = triangular.solve(inverse, diagonal, lower=lower, unit_diagonal=True)
    return ts.reshape(batch, count, width, width)


def _split(x: Value, unit: Value | float) -> tuple[Value, Value]:
    """Returns the leading bits of rows that are shorter than twice `unit`, and the rest."""
    steps = (ops.apply("round_nearest_even", part / unit * _GRID) for part in matrices.parts(x))
    leading = matrices.from_parts(*(each * (1 / _GRID) * unit for each in steps))
    return leading, x - leading


def _exact_dots(rows: Value, vs: Value) -> Value:
    """Returns vᴴx for each row x and each v.

    The cube adds one term after another. In a matrix of low rank they are nearly equal, so their
    roundings all go one way. But no v is longer than √2, and the sums of leading bits are exact.
    """
    width = vs.shape[1]
    lengths = matrices.norm(rows, [2])
    leading, rest = _split(rows, matrices.power_of_two(lengths.astype(F32)).astype(lengths.dtype))
    both = product(leading, matrices.adjoint(ops.concatenate(_split(vs, 1), 1)))
    return both[..., :width] + (both[..., width:] + product(rest, matrices.adjoint(vs)))
