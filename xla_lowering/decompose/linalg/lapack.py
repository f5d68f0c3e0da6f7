"""The routines on the host, by the LAPACK that XLA:CPU calls too.

Each function takes the operands of one member of the batch. It returns None for a failure.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_lowering.host import on_host
from xla_lowering.ir import ops
from xla_lowering.ir.value import Type, Value

Array = np.ndarray
Results = Sequence[Array] | None
Routine = Callable[..., Results]

# Each, with the factor of its flops over those of `_work`.
ROUTINES: dict[str, tuple[Routine, float]] = {}
_CALL = 200_000  # What Python spends on each member of a batch, in flops.


def _routine(factor: float) -> Callable[[Routine], Routine]:
    def register(routine: Routine) -> Routine:
        ROUTINES[routine.__name__] = routine, factor
        return routine

    return register


def _work(name: str, operands: Sequence[Value]) -> int:
    """For one member of the batch. A complex product is four real ones."""
    a, b = operands[0], operands[-1]
    scale = 4 if a.dtype.is_complex else 1
    if name == "tridiagonal_solve":
        return scale * math.prod(b.shape[1:])
    if name == "cholesky_update":  # Python takes its steps.
        return a.shape[1] * (_CALL + a.shape[1])
    return scale * math.prod((b if b.rank == 3 else a).shape[1:]) * min(a.shape[1:])


def call(
    name: str, operands: Sequence[Value], outputs: Sequence[Type], **options: Any
) -> list[Value]:
    """Returns the results of a host step. A member of the batch that fails is NaN."""
    if not operands[0].size:
        return [ops.full(shape, 0, dtype) for dtype, shape in outputs]
    routine, factor = ROUTINES[name]

    @np.errstate(all="ignore")
    def run(*arrays: Array) -> list[Array]:
        results = [np.empty(shape, dtype.numpy) for dtype, shape in outputs]
        for i, member in enumerate(zip(*arrays)):
            failed = (complex(np.nan, np.nan) if np.iscomplexobj(x) else np.nan for x in results)
            for result, value in zip(results, routine(*member, **options) or failed):
                result[i] = value
        return results

    flops = operands[0].shape[0] * (_CALL + round(factor * _work(name, operands)))
    return on_host(name, run, operands, outputs, flops=flops)


def _scipy() -> Any:
    import scipy.linalg  # It is slow to load, and few programs get here.

    return scipy.linalg


def _lapack(name: str, a: Array, *others: Array, **options: Any) -> list[Any]:
    return list(_scipy().get_lapack_funcs(name, [a])(a, *others, **options))


def _iterative(routine: Routine) -> Routine:
    """It may not converge, and is not tried on what is not finite."""

    @functools.wraps(routine)
    def guarded(a: Array, **options: Any) -> Results:
        try:
            return routine(a, **options) if np.isfinite(a).all() else None
        except np.linalg.LinAlgError:
            return None

    return guarded


@_routine(1 / 3)
def cholesky(a: Array, *, lower: bool) -> Results:
    factor, info = _lapack("potrf", a, lower=lower)
    return None if info or not (factor.diagonal().real > 0).all() else [factor]


@_routine(1)
def cholesky_update(r: Array, z: Array) -> Results:
    r, z = r.copy(), z.copy()
    for k, row in enumerate(r):
        if z[k]:
            cosine, sine = np.array([row[k], z[k]]) / np.hypot(row[k], z[k])
            row[k:], z[k:] = cosine * row[k:] + sine * z[k:], cosine * z[k:] - sine * row[k:]
    return [r]


@_routine(1)
def lu(a: Array) -> Results:
    factors, pivots, _ = _lapack("getrf", a)
    order = _scipy().lapack.dlaswp(np.arange(len(a), dtype=float)[:, None], pivots)
    return [factors, pivots, order[:, 0]]


@_routine(1)
def triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Results:
    trans = ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"].index(transpose_a)
    trsm = _scipy().get_blas_funcs("trsm", [a])
    return [trsm(1, a, b, side=not left_side, lower=lower, trans_a=trans, diag=unit_diagonal)]


@_routine(10)
def tridiagonal_solve(dl: Array, d: Array, du: Array, b: Array, **_: bool) -> Results:
    if len(d) == 1:  # SciPy refuses the empty diagonals.
        return [b / d] if d[0] else None
    x, info = _lapack("gtsv", dl[1:], d, du[:-1], b)[-2:]
    return None if info else [x]


@_routine(4)
def qr(a: Array, *, full_matrices: bool) -> Results:
    return _scipy().qr(a, mode="full" if full_matrices else "economic", check_finite=False)


@_routine(2)
def geqrf(a: Array) -> Results:
    return _scipy().qr(a, mode="raw", check_finite=False)[0]


@_routine(4)
def geqp3(a: Array, leading: Array) -> Results:
    """SciPy takes no leading columns, so those are factorised first and the rest pivoted."""
    order = np.arange(a.shape[1])
    for i, j in enumerate(np.flatnonzero(leading)):
        order[i], order[j] = order[j], order[i]
    packed, taus, count = a[:, order], np.zeros(min(a.shape), a.dtype), np.count_nonzero(leading)
    if count:
        packed[:, :count], taus[:count] = _lapack("geqrf", packed[:, :count])[:2]
    if 0 < count < a.shape[1]:
        packed[:, count:] = _reflected(packed, taus[:count], packed[:, count:], True, True)
    if count < len(taus):
        rest, chosen, taus[count:], *_ = _lapack("geqp3", packed[count:, count:])
        packed[:count, count:] = packed[:count, count:][:, chosen - 1]
        packed[count:, count:], order[count:] = rest, order[count:][chosen - 1]
    return [packed, order + 1, taus]


def _reflected(a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> Array:
    trans = ("C" if np.iscomplexobj(a) else "T") if transpose else "N"
    multiply = _scipy().get_lapack_funcs("ormqr", [a])
    return multiply("L" if left else "R", trans, a[:, : len(taus)], taus, c, 64 * max(c.shape))[0]


@_routine(4)
def ormqr(a: Array, taus: Array, c: Array, *, left: bool, transpose: bool) -> Results:
    return [_reflected(a, taus, c, left, transpose)]


@_routine(2)
def householder_product(a: Array, taus: Array) -> Results:
    return _lapack("orgqr", a, taus, lwork=64 * len(a))[:1]


@_routine(4)
def hessenberg(a: Array) -> Results:
    return _lapack("gehrd", a, lwork=64 * len(a))[:2]


@_routine(2)
def tridiagonal(a: Array, *, lower: bool) -> Results:
    name = "hetrd" if np.iscomplexobj(a) else "sytrd"
    return _lapack(name, a, lower=lower, lwork=64 * len(a))[:4]


@_routine(6)
def eigh(a: Array, *, lower: bool, subset_by_index: Sequence[int] | None) -> Results:
    triangle, kept = np.tril(a) if lower else np.triu(a), slice(*subset_by_index or (0, None))
    if not np.isfinite(triangle).all():
        return None
    w, v, info = _lapack("heevd" if np.iscomplexobj(a) else "syevd", triangle, lower=lower)
    return None if info else [v[:, kept], w[kept]]


@_routine(12)
@_iterative
def svd(
    a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Sequence[int] | None
) -> Results:
    kept = slice(*subset_by_index or (0, None))
    if not compute_uv:
        return [_scipy().svd(a, compute_uv=False, check_finite=False)[kept]]
    u, s, vh = _scipy().svd(a, full_matrices, check_finite=False)
    return [s, u, vh] if full_matrices else [s[kept], u[:, kept], vh[kept]]


@_routine(25)
@_iterative
def eig(a: Array, *, left: bool, right: bool) -> Results:
    results = _scipy().eig(a, left=left, right=right, check_finite=False)
    return results if left or right else [results]


@_routine(25)
@_iterative
def schur(a: Array) -> Results:
    return _scipy().schur(a, check_finite=False)
