"""Householder reflectors, H = I - τvvᴴ, and products of them.

Vectors are rows here, so that each lies together in memory. A single one is [batch, 1, length].
"""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices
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
from xla_lowering.decompose.linalg.operators import solve_triangular
from xla_lowering.ir import control, ops
from xla_lowering.ir.value import Value

# A loop over a matrix of so many elements stays on the chip, where a trip costs no launch.
ON_CHIP = 4096
# So many reflectors are applied one by one in the time that it takes to combine them.
_FEW = 32


class Reflector(NamedTuple):
    v: Value  # Zeros, a 1, and then its tail.
    tau: Value
    beta: Value  # The real number that it leaves.
    packed: Value  # What LAPACK stores in place of the vector that it clears.


def total(x: Value, axis: int) -> Value:
    """Returns the sums along `axis`, which is kept."""
    return ops.reduce(x, "add", [axis]).reshape(*ops.with_extent(x.shape, axis, 1))


def reflector(x: Value, at: Value) -> Reflector:
    """Returns the one whose adjoint clears `x` after the position `at`, as LAPACK's larfg does.

    Beyond the end of `x`, its v is zero.
    """
    places, dtype = column_index(x), x.dtype
    head = ops.take(x, ops.minimum(at, x.shape[2] - 1)[None], 2)
    tail = ops.select(places > at, x, 0)
    largest = ops.reduce(taxicab(tail), "maximum", [2])[..., None]
    is_clear = largest.eq(0)
    if dtype.is_complex:
        is_clear &= ops.imag(head).eq(0)
    # v and τ come from the scaled vector alone. So H is unitary even if `x` is subnormal.
    scale = matrices.nonzero(ops.maximum(largest, taxicab(head)))
    alpha, tail = divide(head, scale), divide(tail, scale)
    length = ops.apply("sqrt", abs_squared(alpha) + total(abs_squared(tail), 2))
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
    return rows - tau * total(rows * conjugate(v), 2) * v


def reflect_by_all(rows: Value, vs: Value, taus: Value, *, adjoint: bool = False) -> Value:
    """Returns Qx or Qᴴx for each row x, where Q = H₁H₂... has a reflector for each row of `vs`."""
    if not taus.size or not rows.size:
        return rows
    taus = (conjugate(taus) if adjoint else taus)[:, :, None]
    count = taus.shape[1]
    if count <= _FEW and max(rows.shape[1], count) * rows.shape[2] <= ON_CHIP:

        def one(j: Value, rows: Value) -> list[Value]:
            at = (j if adjoint else count - 1 - j)[None]
            return [reflect(rows, ops.take(vs, at, 1), ops.take(taus, at, 1))]

        return control.scan(one, [rows], ops.iota([count], 0))[0]
    # Q is I - VTVᴴ. The inverse of T is the upper triangle of VᴴV, with 1/τ on the diagonal.
    # Scaling its rows by τ makes that diagonal 1, even where τ is 0.
    scaled = taus * conjugate(vs)
    weights = solve_triangular(
        product(scaled, transpose(vs)),
        product(scaled, transpose(rows)),
        lower=adjoint,
        unit_diagonal=True,
    )
    return rows - product(transpose(weights), vs)
