"""Cholesky factors.

aclnnLinalgCholesky is of no use here. Its kernel stops the device on a matrix that is not positive
definite, where JAX gives NaN, and only the factorisation itself can tell which a matrix is.
"""

from __future__ import annotations

from xla_lowering.decompose.linalg import blocks, matrices, triangular
from xla_lowering.decompose.linalg.matrices import (
    adjoint,
    column_index,
    divide,
    real,
    repeat,
    row_index,
)
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control, ops
from xla_lowering.ir.value import Value, make

_WIDEST = 64


def cholesky(a: Value, lower: bool = True) -> Value:
    """The factor in the triangle that it reads."""
    if not a.size:
        return a
    # The lower factor's transpose is the upper factor of the transpose.
    factor = _upper(matrices.transpose(a) if lower else a)
    succeeded = matrices.everywhere(real(matrices.diagonal(factor)) > 0)
    return matrices.nan_unless(succeeded, matrices.transpose(factor) if lower else factor)


def _upper(a: Value) -> Value:
    batch, n, _ = a.shape
    count, width, border = blocks.cut(n, blocks.ON_LANES if batch >= blocks.MANY else _WIDEST)
    if count == 1:
        return make("cholesky_block", [a], *a.type)
    a = blocks.bordered(a, border)

    def factorise_rows(i: Value, factor: Value) -> list[Value]:
        # The rows of the factor that are still to come hold zeros, and add nothing.
        above = adjoint(blocks.take(factor, i, width, 2))
        rows = blocks.take(a, i, width, 1) - matrices.product(above, factor)
        corner = _upper(blocks.take(rows, i, width, 2))
        solved = triangular.solve(adjoint(corner), rows, lower=True)
        rows = blocks.put(ops.select(column_index(a) >= i * width, solved, 0), i, corner, 2)
        return [blocks.put(factor, i, rows, 1)]

    return repeat(count, factorise_rows, [ops.full(a.shape, 0, a.dtype)])[0][:, border:, border:]


def by_rows(a: Value) -> Value:
    rows, columns = row_index(a), column_index(a)

    def eliminate(j: Value, a: Value) -> list[Value]:
        row = ops.take(a, j[None], 1)
        root = ops.apply("sqrt", real(ops.take(row, j[None], 2)))
        row = ops.select(columns.eq(j), root.astype(a.dtype), divide(row, root))
        return [ops.select(rows > j, a - adjoint(row) * row, ops.select(rows.eq(j), row, a))]

    return ops.select(rows <= columns, repeat(a.shape[1], eliminate, [a])[0], 0)


@decomposes("cholesky_block")
def cholesky_block(out: Value, a: Value) -> Value:
    return by_rows(a)


def cholesky_update(r: Value, z: Value) -> Value:
    """The upper factor of rᵀr + zzᵀ. Each Givens rotation clears one element of the vector."""
    columns = column_index(r)

    def rotate(k: Value, row: Value, z: Value) -> list[Value]:
        x, y = ops.take(row, k[None], 1), ops.take(z, k[None], 1)
        length = matrices.norm(ops.concatenate([x, y], 1), [1])
        cosine, sine = ops.select(y.eq(0), 1, x / length), y / matrices.nonzero(length)
        return [ops.select(columns > k, cosine * z - sine * row, 0), cosine * row + sine * z]

    if not r.size:
        return r
    return control.scan(rotate, [z], columns, r.transpose([1, 0, 2]))[1].transpose([1, 0, 2])
