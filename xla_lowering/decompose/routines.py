"""The op `linalg`, by the routines of the package of that name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from xla_lowering.decompose.linalg import (
    banded,
    condensed,
    householder,
    lapack,
    matrices,
    nonsymmetric,
    sparse,
    spectral,
    triangular,
)
from xla_lowering.decompose.linalg.cholesky import cholesky, cholesky_update
from xla_lowering.decompose.linalg.lu import lu
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Type, Value, bundle


def _triangular_solve(
    a: Value, b: Value, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Value:
    # x a = b is aᵀ xᵀ = bᵀ, and that transpose cancels the one that the op may ask for.
    transposed = (transpose_a != "NO_TRANSPOSE") == left_side
    a = matrices.conjugate(a) if transpose_a == "ADJOINT" else a
    x = triangular.solve(
        matrices.transpose(a) if transposed else a,
        b if left_side else matrices.transpose(b),
        lower=lower != transposed,
        unit_diagonal=unit_diagonal,
    )
    return x if left_side else matrices.transpose(x)


_ROUTINES: dict[str, Callable[..., Value | Sequence[Value]]] = {
    "cholesky": cholesky,
    "cholesky_update": cholesky_update,
    "eig": nonsymmetric.eig,
    "eigh": spectral.eigh,
    "geqp3": householder.geqp3,
    "geqrf": householder.geqrf,
    "hessenberg": householder.hessenberg,
    "householder_product": householder.householder_product,
    "lu": lu,
    "ormqr": householder.ormqr,
    "qr": householder.qr,
    "schur": nonsymmetric.schur,
    "spsolve": sparse.spsolve,
    "svd": spectral.svd,
    "triangular_solve": _triangular_solve,
    "tridiagonal": condensed.tridiagonal,
    "tridiagonal_solve": banded.tridiagonal_solve,
}
ON_EITHER_SIDE = frozenset(lapack.ROUTINES) - {"eig", "schur"}  # The card, or the host.


def _batch(routine: str, first: Value) -> Shape:
    return first.shape[: -1 if routine in ("spsolve", "tridiagonal_solve") else -2]


@decomposes("linalg")
def linalg(out: Value, *operands: Value, outputs: Outputs, routine: str, options: Any) -> Value:
    """A routine has one batch axis, and works in float32 at the least."""
    batch = _batch(routine, operands[0])

    def prepared(x: Value) -> Value:
        x = x.astype(dtypes.F32) if x.dtype.is_float and x.dtype.bits < 32 else x
        return x.reshape(math.prod(batch), *x.shape[len(batch) :])

    results = _ROUTINES[routine](*map(prepared, operands), **dict(options))
    pairs = zip([results] if isinstance(results, Value) else results, outputs, strict=True)
    return bundle([x.astype(of.dtype).reshape(*of.shape) for x, of in pairs])


def on_the_host(*operands: Value, outputs: Outputs, routine: str, options: Any) -> Value | None:
    """The same as one host step, if it can run on either side and has anything to compute."""
    is_empty = any(not x.size for x in operands) or any(not x.nbytes for x in outputs)
    if is_empty or routine not in ON_EITHER_SIDE or ("perturb_singular", True) in options:
        return None
    batch = _batch(routine, operands[0])

    def flat(shape: Shape) -> Shape:
        return math.prod(batch), *shape[len(batch) :]

    given = [x.reshape(*flat(x.shape)) for x in operands]
    wanted = [Type(dtype, flat(shape)) for dtype, shape in outputs]
    results = lapack.call(routine, given, wanted, **dict(options))
    return bundle([x.reshape(*of.shape) for x, of in zip(results, outputs)])
