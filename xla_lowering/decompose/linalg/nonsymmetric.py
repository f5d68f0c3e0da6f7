"""The eigenvalues of general matrices. The card has no operator for them: these are host steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from xla_lowering.decompose.linalg import matrices
from xla_lowering.host import on_host
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Type, Value

# The results for one finite matrix, or None if the iteration did not converge.
Routine = Callable[[np.ndarray], Sequence[np.ndarray] | None]


def eig(
    a: Value, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool
) -> list[Value]:
    left, right = compute_left_eigenvectors, compute_right_eigenvectors
    dtype = dtypes.C64 if matrices.real_type(a.dtype) is dtypes.F32 else dtypes.C128
    outputs = [Type(dtype, a.shape[:2])] + [Type(dtype, a.shape)] * (left + right)
    return _for_each("eig", functools.partial(_geev, left=left, right=right), a, outputs)


def schur(a: Value, *, compute_schur_vectors: bool) -> list[Value]:
    return _for_each("schur", _gees, a, [a.type] * (1 + compute_schur_vectors))


def _for_each(name: str, routine: Routine, a: Value, outputs: Sequence[Type]) -> list[Value]:
    if not a.size:
        return [ops.full(shape, 0, dtype) for dtype, shape in outputs]

    def run(batch: np.ndarray) -> list[np.ndarray]:
        results = [
            np.full(shape, complex(np.nan, np.nan) if dtype.is_complex else np.nan, dtype.numpy)
            for dtype, shape in outputs
        ]
        for i in np.flatnonzero(np.isfinite(batch).all(axis=(1, 2))):
            for result, value in zip(results, routine(batch[i]) or ()):
                result[i] = value
        return results

    return on_host(name, run, [a], outputs)


def _geev(a: np.ndarray, left: bool, right: bool) -> list[np.ndarray] | None:
    import scipy.linalg  # It is slow to load, and few programs get here.

    try:
        results = scipy.linalg.eig(a, left=left, right=right, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return list(results) if left or right else [results]


def _gees(a: np.ndarray) -> list[np.ndarray] | None:
    import scipy.linalg

    try:
        return list(scipy.linalg.schur(a, check_finite=False))
    except np.linalg.LinAlgError:
        return None
