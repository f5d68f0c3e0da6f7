"""Factorisations into reflectors I - τvvᴴ, which the card's QR operator does not hand out.

The first element of each v is 1. The rest lie in the factorised matrix, in place of its zeros.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import (
    adjoint,
    column_index,
    conjugate,
    divide,
    product,
    real,
    repeat,
    row_index,
)
from xla_lowering.decompose.linalg.operators import solve_triangular
from xla_lowering.ir import ops, views
from xla_lowering.ir.value import Value


class Reflector(NamedTuple):
    v: Value
    tau: Value
    packed: Value  # What is stored in place of the column that it clears.


def _reflector(column: Value, at: Value) -> Reflector:
    """The one whose adjoint clears `column` below the row `at`, and leaves a real number there."""
    rows, dtype = row_index(column), column.dtype
    head, tail = ops.take(column, at[None], 1), ops.select(rows > at, column, 0)
    done = matrices.everywhere(tail.eq(0))[:, None, None] & head.eq(real(head).astype(dtype))
    length = matrices.norm(ops.select(rows >= at, column, 0), [1])
    beta = ops.select(done, real(head), -ops.copy_sign(length, real(head)))
    gap = head - beta.astype(dtype)
    tail = divide(tail, ops.select(done, 1, gap))
    return Reflector(
        v=ops.select(rows.eq(at), 1, tail),
        tau=ops.select(done, 0, divide(-gap, beta)),
        packed=ops.select(rows < at, column, ops.select(rows > at, tail, beta.astype(dtype))),
    )


def _clear_column(a: Value, j: Value, h: Reflector) -> Value:
    weights = ops.select(column_index(a) > j, conjugate(h.tau) * product(adjoint(h.v), a), 0)
    return ops.put(a - h.v * weights, j, h.packed, 2)


def _qr_step(j: Value, a: Value, taus: Value) -> list[Value]:
    h = _reflector(ops.take(a, j[None], 2), j)
    return [_clear_column(a, j, h), ops.put(taus, j, h.tau, 1)]


def geqrf(a: Value) -> list[Value]:
    """R with the reflectors of Q, and their τ."""
    k = min(a.shape[1:])
    return repeat(k if a.size else 0, _qr_step, [a, ops.full((a.shape[0], k), 0, a.dtype)])


def geqp3(a: Value, leading: Value) -> list[Value]:
    """`geqrf` with the longest column next, once those that `leading` marks are done.

    The order of the columns, counted from 1, is the second result.
    """
    batch, m, n = a.shape
    columns = column_index(a)

    def step(j: Value, a: Value, taus: Value, order: Value, leading: Value) -> list[Value]:
        lengths = matrices.norm(ops.select(row_index(a) >= j, a, 0), [1])
        ranks = ops.select(columns >= j, ops.select(leading, math.inf, lengths), -1)
        best = ops.arg_reduce(ranks, "maximum", 2)[:, None]

        def swap(x: Value) -> Value:
            chosen = columns.eq(best)
            arriving = ops.reduce(ops.select(chosen, x, 0), "add", [2])
            return ops.put(ops.select(chosen, ops.take(x, j[None], 2), x), j, arriving, 2)

        return [*_qr_step(j, swap(a), taus), swap(order), swap(leading)]

    taus, order = ops.full((batch, min(m, n)), 0, a.dtype), ops.iota((batch, 1, n), 2) + 1
    initial = [a, taus, order, leading.ne(0)[:, None]]
    a, taus, order, _ = repeat(min(m, n) if a.size else 0, step, initial)
    return [a, order.reshape(batch, n), taus]


def hessenberg(a: Value) -> list[Value]:
    """QᴴAQ, which is zero below its subdiagonal, with the reflectors of Q; and their τ."""

    def step(j: Value, a: Value, taus: Value) -> list[Value]:
        h = _reflector(ops.take(a, j[None], 2), j + 1)
        a = a - h.tau * product(a, h.v) * adjoint(h.v)
        return [_clear_column(a, j, h), ops.put(taus, j, h.tau, 1)]

    k = max(a.shape[1] - 1, 0)
    return repeat(k if a.size else 0, step, [a, ops.full((a.shape[0], k), 0, a.dtype)])


def tridiagonal(a: Value, *, lower: bool) -> list[Value]:
    """`hessenberg` of a Hermitian matrix, with its two diagonals between those results."""
    if not lower:  # LAPACK then starts from the other corner.
        results = tridiagonal(views.reverse(a, [1, 2]), lower=True)
        return [views.reverse(x, [1, 2]) for x in results]
    packed, taus = hessenberg(matrices.hermitian(a, lower=True))
    rows, columns = row_index(a), column_index(a)
    packed = ops.select(rows.eq(columns), real(packed).astype(a.dtype), packed)
    diagonals = [matrices.diagonal(real(packed)[:, first:]) for first in (0, 1)]
    return [ops.select(rows < columns, a, packed), *diagonals, taus]


def ormqr(a: Value, taus: Value, c: Value, *, left: bool = True, transpose: bool = False) -> Value:
    """The product of `c` and Q, or Qᴴ if `transpose` is set.

    All the reflectors act at once, as I - VTVᴴ. The inverse of T is the upper triangle of VᴴV,
    with 1/τ on the diagonal. Scaling its rows by τ makes that diagonal 1, even where τ is 0.
    """
    if not left:
        return adjoint(ormqr(a, taus, adjoint(c), transpose=not transpose))
    if not taus.size:
        return c
    v = a[:, :, : taus.shape[1]]
    v = ops.select(row_index(v) > column_index(v), v, matrices.identity(v.shape, v.dtype))
    scaled = (conjugate(taus) if transpose else taus)[:, :, None] * adjoint(v)
    weights = solve_triangular(
        product(scaled, v), product(scaled, c), lower=transpose, unit_diagonal=True
    )
    return c - product(v, weights)


def householder_product(a: Value, taus: Value) -> Value:
    """As many columns of Q as `a` has."""
    return ormqr(a, taus, matrices.identity(a.shape, a.dtype))
