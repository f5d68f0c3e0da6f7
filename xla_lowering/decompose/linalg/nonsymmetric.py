"""The eigenvalues of general matrices. The card has no operator for them: these are host steps."""

from __future__ import annotations

from xla_lowering.decompose.linalg import lapack, matrices
from xla_lowering.ir import dtypes
from xla_lowering.ir.value import Type, Value


def eig(
    a: Value, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool
) -> list[Value]:
    left, right = compute_left_eigenvectors, compute_right_eigenvectors
    dtype = dtypes.C64 if matrices.real_type(a.dtype) is dtypes.F32 else dtypes.C128
    outputs = [Type(dtype, a.shape[:2])] + [Type(dtype, a.shape)] * (left + right)
    return lapack.call("eig", [a], outputs, left=left, right=right)


def schur(a: Value, *, compute_schur_vectors: bool) -> list[Value]:
    return lapack.call("schur", [a], [a.type] * (1 + compute_schur_vectors))
