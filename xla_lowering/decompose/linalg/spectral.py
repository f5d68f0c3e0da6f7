"""Singular values, and the eigenvalues of Hermitian matrices.

In single precision, reflectors condense a matrix and divide and conquer solves that. The smallest
take Jacobi's rotations instead. Double precision has only the card's SVD operator.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.decompose import row_order
from xla_lowering.decompose.linalg import (
    condensed,
    divide_and_conquer,
    householder,
    jacobi,
    matrices,
    operators,
)
from xla_lowering.decompose.linalg.matrices import adjoint, divide, nan_unless, real, transpose
from xla_lowering.decompose.linalg.reflectors import reflect_by_all
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value

_TINY = max(jacobi.SWEEPS)
# Jacobi's SVD squares the columns. So it starts from large ones, to keep small ones in range.
_HEADROOM = 2.0**40


def svd(
    a: Value, *, full_matrices: bool, compute_uv: bool, subset_by_index: Sequence[int] | None
) -> list[Value]:
    """s in descending order, and then u and vᴴ if they are asked for."""
    finite, unit, a = _tamed(a)
    if a.size and _is_single(a):
        s, *vectors = _svd(a, full_matrices, compute_uv)
        s *= unit[:, 0]
    else:
        s, *vectors = (
            operators.svd(a, full_matrices) if compute_uv else [operators.singular_values(a)]
        )
    if not (compute_uv and full_matrices):
        s, *vectors = (x[..., slice(*subset_by_index or (0, None))] for x in (s, *vectors))
    return [nan_unless(finite, x) for x in (s, *vectors[:1], *map(adjoint, vectors[1:]))]


def eigh(a: Value, *, lower: bool, subset_by_index: Sequence[int] | None) -> list[Value]:
    """The eigenvectors, and the eigenvalues in ascending order."""
    kept = slice(*subset_by_index or (0, None))
    if not a.size:
        return [a[..., kept], real(matrices.diagonal(a))[..., kept]]
    finite, unit, a = _tamed(matrices.hermitian(a, lower))
    if _is_single(a):
        values, rows = jacobi.eigh(a) if a.shape[1] <= _TINY else _eigh(a)
        values, vectors = values * unit[:, 0], transpose(rows)
    else:
        values, vectors = _eigh_by_svd(a)
    return [nan_unless(finite, x[..., kept]) for x in (vectors, values)]


def _is_single(a: Value) -> bool:
    return matrices.real_type(a.dtype) is dtypes.F32


def _tamed(a: Value) -> tuple[Value, Value, Value]:
    """Returns which matrices are finite, a unit for each, and `a` in that unit or else zeros."""
    first, *rest = map(abs, matrices.parts(a))
    largest = ops.reduce(ops.maximum(first, *rest) if rest else first, "maximum", [1, 2])
    finite = largest < math.inf
    unit = matrices.power_of_two(largest) if _is_single(a) else ops.full(a.shape[:1], 1, dtypes.F64)
    unit = unit[:, None, None]
    return finite, unit, ops.select(finite[:, None, None], divide(a, unit), 0)


def _sorted(values: Value, *bases: Value, descending: bool) -> list[Value]:
    """Returns the values in order, and each matrix with its rows in that order."""
    batch, n = values.shape
    values, order = row_order.sort(row_order.Key(values, descending))[0:2]
    positions = ops.flat_positions((batch, n), order)
    return [values, *(ops.take(x.reshape(batch * n, n), positions, 0) for x in bases)]


def _eigh(a: Value) -> tuple[Value, Value]:
    d, e, q = condensed.tridiagonalise(a)
    values, rows = _sorted(*divide_and_conquer.tridiagonal_eigh(d, e), descending=False)
    return values, reflect_by_all(rows.astype(a.dtype), *q)


def _svd(a: Value, full_matrices: bool, compute_uv: bool) -> list[Value]:
    """Returns s, and then u and v if they are asked for."""
    _, m, n = a.shape
    if m < n:
        s, *vectors = _svd(adjoint(a), full_matrices, compute_uv)
        return [s, *reversed(vectors)]
    if m <= _TINY:
        return _svd_by_rotations(a, full_matrices, compute_uv)
    count = m if full_matrices else n
    if n <= _TINY or condensed.gains_from_qr(a):
        packed, taus = householder.geqrf(a)
        s, *vectors = _svd(householder.upper_triangle(packed[:, :n]), False, compute_uv)
        if compute_uv:
            vectors[0] = householder.ormqr(packed, taus, _extended(vectors[0], m, count))
        return [s, *vectors]
    d, e, q, p = condensed.bidiagonalise(a)
    s, *rows = _sorted(*divide_and_conquer.bidiagonal_svd(d, e, compute_uv), descending=True)
    if not compute_uv:
        return [s]
    u, v = (x.astype(a.dtype) for x in rows)
    return [
        s,
        transpose(reflect_by_all(_extended(u, count, m), *q)),
        transpose(reflect_by_all(v, *p)),
    ]


def _extended(a: Value, rows: int, columns: int) -> Value:
    """Returns a square matrix in the top left corner of the identity."""
    padded = matrices.padded(a, rows, columns)
    if min(rows, columns) == a.shape[1]:
        return padded
    is_outside = matrices.row_index(padded) >= a.shape[1]
    return ops.select(is_outside, matrices.identity(padded.shape, a.dtype), padded)


def _svd_by_rotations(a: Value, full_matrices: bool, compute_uv: bool) -> list[Value]:
    """The columns of AV are orthogonal unless they are negligible. QR gives u in either case."""
    _, m, n = a.shape
    s, rows = jacobi.orthogonalise(matrices.scaled(a, _HEADROOM), compute_uv)
    if not compute_uv:
        return [s / _HEADROOM]
    u, r = householder.qr(transpose(rows[..., :m]), full_matrices)
    is_reversed = ops.pad(real(matrices.diagonal(r)), 0, [(0, 0, 0), (0, u.shape[2] - n, 0)]) < 0
    return [s / _HEADROOM, ops.select(is_reversed[:, None], -u, u), transpose(rows[..., m:])]


def _eigh_by_svd(a: Value) -> tuple[Value, Value]:
    """For a large enough shift, the SVD of `shift - a` is its eigendecomposition, in order.

    The errors grow with the shift, so this finds the least one first.
    """
    # A shift of few digits leaves simple numbers exact.
    shift = _round_up(operators.singular_values(a)[:, :1])
    on_diagonal = matrices.row_index(a).eq(matrices.column_index(a))
    shifted = ops.select(on_diagonal, shift[..., None].astype(a.dtype), 0) - a
    s, u, _ = operators.svd(shifted, full_matrices=False)
    return shift - s, u


def _round_up(x: Value) -> Value:
    """A float64 of four significant bits, from 1.11 to 1.25 times `x`."""
    return ((x * 1.25).bitcast(dtypes.I64) & -(1 << 49)).bitcast(dtypes.F64)
