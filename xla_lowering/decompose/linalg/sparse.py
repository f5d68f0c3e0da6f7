"""The solution of a sparse system. The card has no operator for it: this is a host step."""

from __future__ import annotations

import numpy as np

from xla_lowering.host import on_host
from xla_lowering.ir.value import Value


def spsolve(data: Value, indices: Value, indptr: Value, b: Value) -> list[Value]:
    """The matrix is in compressed rows."""
    return on_host("spsolve", _solve, [data, indices, indptr, b], [b.type]) if b.size else [b]


def _solve(*operands: np.ndarray) -> list[np.ndarray]:
    import scipy.sparse.linalg  # It is slow to load, and few programs get here.

    data, indices, indptr, b = (x.flatten() for x in operands)  # SciPy sorts them in place.
    matrix = scipy.sparse.csr_matrix((data, indices, indptr), shape=(b.size, b.size))
    matrix.check_format(full_check=True)  # SuperLU would follow an index out of range.
    return [scipy.sparse.linalg.spsolve(matrix, b)]
