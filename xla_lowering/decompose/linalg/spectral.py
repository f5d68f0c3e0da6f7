"""Singular values, and the eigenvalues of Hermitian matrices: both from the card's SVD."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.decompose.linalg import matrices, operators
from xla_lowering.decompose.linalg.matrices import nan_unless
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value

_DOUBLED = {dtypes.F32: dtypes.F64, dtypes.C64: dtypes.C128}


def _finite_only(a: Value) -> tuple[Value, Value]:
    """Which matrices are finite, and `a` with zeros for the others: they might never converge."""
    first, *rest = (ops.apply("is_finite", part) for part in matrices.parts(a))
    finite = matrices.everywhere(first & rest[0] if rest else first)
    return finite, ops.select(finite[:, None, None], a, 0)


def svd(
    a: Value, *, full_matrices: bool, compute_uv: bool, subset_by_index: Sequence[int] | None
) -> list[Value]:
    """s in descending order, and then u and vᴴ if they are asked for."""
    finite, a = _finite_only(a)
    kept = slice(*subset_by_index or (0, None))
    if not compute_uv:
        return [nan_unless(finite, operators.singular_values(a)[:, kept])]
    s, u, v = operators.svd(a, full_matrices)
    if not full_matrices:
        s, u, v = s[..., kept], u[..., kept], v[..., kept]
    return [nan_unless(finite, x) for x in (s, u, matrices.adjoint(v))]


def eigh(a: Value, *, lower: bool, subset_by_index: Sequence[int] | None) -> list[Value]:
    """The eigenvectors, and the eigenvalues in ascending order.

    For a large enough shift, `shift - a` is positive definite, and its SVD is its
    eigendecomposition, in the order wanted. The errors grow with the shift. So single precision
    works in double, where any bound on the eigenvalues will do, and double precision finds the
    least bound first.
    """
    dtype, kept = a.dtype, slice(*subset_by_index or (0, None))
    if not a.size:
        return [a[..., kept], matrices.real(matrices.diagonal(a))[..., kept]]
    finite, a = _finite_only(matrices.hermitian(a, lower))
    if dtype in _DOUBLED:
        a = a.astype(_DOUBLED[dtype])
        squares = ops.reduce(matrices.abs_squared(a), "add", [1, 2])
        bound = ops.apply("sqrt", squares)[:, None]
    else:
        bound = operators.singular_values(a)[:, :1]
    # A shift of few digits leaves simple numbers exact.
    shift = _round_up(bound)
    on_diagonal = matrices.row_index(a).eq(matrices.column_index(a))
    shifted = ops.select(on_diagonal, shift[..., None].astype(a.dtype), 0) - a
    s, u, _ = operators.svd(shifted, full_matrices=False)
    results = u.astype(dtype), (shift - s).astype(matrices.real_type(dtype))
    return [nan_unless(finite, x[..., kept]) for x in results]


def _round_up(x: Value) -> Value:
    """A float64 of four significant bits, from 1.11 to 1.25 times `x`."""
    return ((x * 1.25).bitcast(dtypes.I64) & -(1 << 49)).bitcast(dtypes.F64)
