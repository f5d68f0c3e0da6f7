"""Cholesky factors.

aclnnLinalgCholesky is of no use here. Its kernel stops the device on a matrix that is not positive
definite, where JAX gives NaN, and only the factorisation itself can tell which a matrix is.
"""

from __future__ import annotations

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import (
    adjoint,
    column_index,
    divide,
    real,
    repeat,
    row_index,
)
from xla_lowering.decompose.linalg.operators import solve_triangular
from xla_lowering.ir import ops
from xla_lowering.ir.value import Value


def cholesky(a: Value) -> Value:
    """The lower factor, from the lower triangle of `a`."""
    if not a.size:
        return a
    factor = _by_columns(a) if matrices.panels(a.shape[1])[0] == 1 else _by_panels(a)
    return matrices.nan_unless(matrices.everywhere(real(matrices.diagonal(factor)) > 0), factor)


def _by_columns(a: Value) -> Value:
    rows = row_index(a)

    def eliminate(j: Value, rest: Value, factor: Value) -> list[Value]:
        column = ops.take(rest, j[None], 2)
        root = ops.apply("sqrt", real(ops.take(column, j[None], 1)))
        column = ops.select(rows > j, divide(column, root), 0)
        factor = ops.put(factor, j, ops.select(rows.eq(j), root.astype(a.dtype), column), 2)
        return [rest - column * adjoint(column), factor]

    return repeat(a.shape[1], eliminate, [a, ops.full(a.shape, 0, a.dtype)])[1]


def _by_panels(a: Value) -> Value:
    batch, n, _ = a.shape
    count, width = matrices.panels(n)
    size = count * width
    a = matrices.padded(a, size, size)
    rows = row_index(a)
    if size > n:
        a = ops.select(rows >= n, matrices.identity((batch, size, size), a.dtype), a)

    def factorise_panel(i: Value, factor: Value) -> list[Value]:
        own = i * width + ops.iota([width], 0)
        # The columns of the factor that are still to come hold zeros, and add nothing.
        panel = ops.take(a, own, 2) - matrices.product(factor, adjoint(ops.take(factor, own, 1)))
        corner = _by_columns(ops.take(panel, own, 1))
        solved = adjoint(solve_triangular(corner, adjoint(panel), lower=True))
        panel = ops.put(ops.select(rows > own, solved, 0), own, corner, 1)
        return [ops.put(factor, own, panel, 2)]

    return repeat(count, factorise_panel, [ops.full(a.shape, 0, a.dtype)])[0][:, :n, :n]


def cholesky_update(r: Value, z: Value) -> Value:
    """The upper factor of rᵀr + zzᵀ. Each Givens rotation clears one element of the vector."""
    columns = column_index(r)

    def rotate(k: Value, r: Value, z: Value) -> list[Value]:
        row = ops.take(r, k, 1)
        x, y = ops.take(row, k[None], 1), ops.take(z, k[None], 1)
        length = matrices.norm(ops.concatenate([x, y], 1), [1])
        cosine, sine = ops.select(y.eq(0), 1, x / length), y / matrices.nonzero(length)
        rest = ops.select(columns > k, cosine * z - sine * row, 0)
        return [ops.put(r, k, cosine * row + sine * z, 1), rest]

    return repeat(r.shape[1], rotate, [r, z])[0] if r.size else r
