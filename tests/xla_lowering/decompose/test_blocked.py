"""Triangular solves, Cholesky and LU on hard matrices, against LAPACK and XLA:CPU."""

import functools

import jax
import numpy as np
import pytest
from jax.lax import linalg
from support import assert_same, check, npu, random, run_on

import jax_npu
from xla_lowering.decompose.linalg import triangular

pytestmark = pytest.mark.usefixtures("fusion")

F32, C64 = np.float32, np.complex64
cholesky = functools.partial(linalg.cholesky, symmetrize_input=False)
forward = functools.partial(linalg.triangular_solve, left_side=True, lower=True)
# One block on a core, blocks with a border, and blocks on the lanes. The first axis is repeated.
SIZES = [(1, 13, F32), (1, 150, F32), (65, 19, F32), (1, 70, C64)]


def on_both(fn, *args):
    return [run_on(device, fn, *args) for device in (npu(), jax.devices("cpu")[0])]


def wide(x):
    return x.astype(np.complex128)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def hard(copies, n, dtype, is_hermitian=False):
    """Ill-conditioned, graded both ways, clustered, and all but rank-deficient."""
    u, v = (np.linalg.qr(wide(random((n, n), dtype, seed)))[0] for seed in (0, 1))
    right, grades = adjoint(u if is_hermitian else v), np.logspace(0, -8, n)
    spectra = np.logspace(0, -5, n), 1 + np.arange(n) * 1e-7, np.where(np.arange(n) < 3, 1, 1e-5)
    a = [u * each @ right for each in spectra]
    a += [
        each[:, None] * (u * np.linspace(1, 9, n) @ right) * each for each in (grades, 1 / grades)
    ]
    return np.tile(np.stack(a if dtype is C64 else np.real(a)).astype(dtype), (copies, 1, 1))


def assert_as_small(ours, lapack, scale):
    """Each matrix's residual, relative to the sizes of the terms that make up each element."""
    ours, lapack = (
        (abs(x) / np.maximum(size, 1e-300)).max((1, 2)) for x, size in zip((ours, lapack), scale)
    )
    assert (ours <= 10 * np.maximum(lapack, np.finfo(F32).eps / 4)).all(), ours / lapack


@pytest.mark.parametrize(("copies", "n", "dtype"), SIZES)
def test_residuals_of_triangular_solves(copies, n, dtype):
    """Multiplying by the inverse of a block fails where the solution is small."""
    a = adjoint(np.linalg.qr(hard(copies, n, dtype))[1])
    b = a @ random((len(a), n, 3), dtype)
    solutions = [wide(x) for x in on_both(forward, a, b)]
    assert_as_small(*(a @ x - b for x in solutions), [abs(a) @ abs(x) for x in solutions])


@pytest.mark.parametrize(("copies", "n", "dtype"), SIZES)
def test_residuals_of_cholesky(copies, n, dtype):
    a = hard(copies, n, dtype, is_hermitian=True)
    factors = [wide(x) for x in on_both(cholesky, a)]
    residuals = (np.tril(x @ adjoint(x) - a) for x in factors)
    assert_as_small(*residuals, [abs(x) @ abs(adjoint(x)) for x in factors])


@pytest.mark.parametrize(("copies", "n", "dtype"), [*SIZES, (1, 300, F32)])
def test_residuals_of_lu(copies, n, dtype):
    a = hard(copies, n, dtype)
    a[1] = a[0, :, :3] @ a[0, :3]
    a = a[:2] if n == 300 else a  # So few have a core for each column.
    residuals, scales = [], []
    for packed, pivots, order in on_both(linalg.lu, a):
        low, up = np.tril(wide(packed), -1) + np.eye(n), np.triu(wide(packed))
        assert abs(low).max() < 1.001 * (2**0.5 if dtype is C64 else 1)
        assert_same(run_on(npu(), lambda p: linalg.lu_pivots_to_permutation(p, n), pivots), order)
        residuals.append(low @ up - np.take_along_axis(a, order[..., None], 1))
        scales.append(abs(low) @ abs(up))
    assert_as_small(*residuals, scales)


def dominant(batch, n):
    a = random((batch, n, n)) / n
    return a + a.swapaxes(1, 2) + 3 * np.eye(n, dtype=F32)


@pytest.mark.parametrize(("batch", "n"), [(6, 13), (6, 70), (330, 19)])
@pytest.mark.parametrize("lower", [True, False])
def test_a_solve_spreads_nan_no_further_than_the_cpu(batch, n, lower):
    a, b, at = dominant(batch, n), random((batch, n, 3)), n // 2
    a[:, np.tri(n, k=-1, dtype=bool).T if lower else np.tri(n, k=-1, dtype=bool)] = np.nan
    b[1, at, 1], b[2, at, 0], a[3, at, at] = np.nan, np.inf, 0
    a[4, at, at - 2 if lower else at + 2] = np.nan
    solve = functools.partial(linalg.triangular_solve, left_side=True, lower=lower)
    ours, expected = (np.where(np.isfinite(x), x, np.nan) for x in on_both(solve, a, b))
    assert_same(ours, expected, 1e-5)


@pytest.mark.parametrize(("batch", "n"), [(6, 13), (6, 70), (330, 19)])
def test_cholesky_fails_as_on_the_cpu(batch, n):
    a = dominant(batch, n)
    a[:, np.tri(n, k=-1, dtype=bool).T] = np.nan
    a[1, -1, -1], a[2, 0, 0], a[3, -1, 1], a[4] = -1, 0, 5, 1
    check(cholesky, a, tol=1e-5)


@pytest.mark.parametrize("shape", [(330, 5, 5), (330, 19, 12), (6, 9, 40), (2, 300, 37)])
def test_lu_breaks_ties_as_the_cpu_does_and_keeps_nan_in_its_matrix(shape):
    a = np.zeros(shape, F32)
    a[:, np.arange(shape[1]), random(shape[1], np.uint8) % 4] = 1  # Its arithmetic is exact.
    a[0, 2, 1], a[0, 3, 0] = np.nan, np.inf
    (packed, pivots, order), expected = on_both(linalg.lu, a)
    assert_same([x[1:] for x in (packed, pivots, order)], [x[1:] for x in expected], 0)
    assert np.isnan(packed[0]).any() and sorted(order[0]) == list(range(shape[1]))
    assert (np.arange(min(shape[1:])) <= pivots[0]).all() and pivots.max() < shape[1]


def test_blocks_within_blocks(monkeypatch):
    monkeypatch.setattr(triangular, "_WIDEST", 8)
    monkeypatch.setattr("xla_lowering.decompose.linalg.cholesky._WIDEST", 8)
    a = dominant(5, 270)
    narrow = a[:, :141, :141][:, ::-1]  # Five such matrices have panels of eight columns.
    check(lambda a, b: (cholesky(a), forward(a, a[..., :2]), linalg.lu(b)), a[:1], narrow, tol=1e-5)


def test_small_updates_of_a_large_diagonal_add_up():
    """What one panel subtracts from the diagonal is less than half of its last place."""
    n = 1024
    a = np.eye(n, dtype=F32) * F32(1.001) + F32(4e-5)
    b = a[:, :1] + 1

    def errors(packed, x):
        low, up = np.tril(packed, -1) + np.eye(n), np.triu(packed)
        return abs((low * up.T).sum(1) - a.diagonal()).max(), abs(np.tril(wide(a)) @ x - b).max()

    ours, lapack = (
        errors(*x) for x in on_both(lambda a, b: (linalg.lu(a)[0], forward(a, b)), a, b)
    )
    assert (np.divide(ours, lapack) <= 10).all(), (ours, lapack)


@pytest.mark.parametrize("lower", [True, False])
def test_a_complex_row_is_not_divided_by_its_diagonal(lower):
    a, b = np.complex64([[1, 0], [1e25j, 1e-20 + 1e-20j]]), np.complex64([[1e-30], [1]])
    a, b = (a, b) if lower else (a[::-1, ::-1], b[::-1])
    check(functools.partial(forward, lower=lower), a, b)


@pytest.mark.parametrize("shape", [(1, 5000, 5000), (3, 100, 100), (999, 20, 20), (9999, 3, 3)])
@pytest.mark.parametrize("dtype", [F32, C64])
def test_single_precision_stays_on_the_fast_cores(shape, dtype):
    a = jax.ShapeDtypeStruct(shape, dtype)
    report = jax_npu.explain(lambda a: (cholesky(a), forward(a, a), linalg.lu(a)), a)
    assert not report.ai_cpu_ops and not report.host_ops
    assert report.launch_seconds < report.device_seconds + 1e-3  # Its loops replay as graphs.
