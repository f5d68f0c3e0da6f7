"""QR, eigh and the SVD in single precision on hard matrices, against XLA:CPU's LAPACK."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax.lax import linalg
from support import assert_same, check, npu, random, run_on

import jax_npu

F32, C64 = np.float32, np.complex64
EPS = np.finfo(F32).eps
svd = functools.partial(jnp.linalg.svd, full_matrices=False)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float64))


def hard(m, n, dtype, is_hermitian=False):
    """Returns matrices by name."""
    i, j = np.ogrid[:m, :n]
    k = np.arange(min(m, n))
    u, v = (np.linalg.qr(wide(random((size, len(k)), dtype, size)))[0] for size in (m, n))
    right = adjoint(u if is_hermitian else v[::-1])
    spectra = {
        "ill-conditioned": np.logspace(0, -9, len(k)),
        "indefinite": np.logspace(0, -6, len(k)) * (-1) ** k,
        "clustered": 1 + k * 1e-7,
        "repeated": k % 3 - 1,
        "rank one": k < 1,
    }
    noise, rows, columns = wide(random((m, n), dtype)), 1e-12 ** (i / m), 1e-12 ** (j / n)
    beside = abs(i - j) == 1 if is_hermitian else j - i == 1
    named = {name: u * each @ right for name, each in spectra.items()} | {
        "graded": rows * noise * columns,
        "graded upwards": rows[::-1] * noise * columns[:, ::-1],
        "huge": noise * 1e35,
        "tiny": noise * 1e-35,
        "zero": 0 * noise,
        "identity": i == j,
        "diagonal": (i == j) * noise,
        "Wilkinson": (i == j) * abs(i - (len(k) - 1) / 2) + beside,
        "glued": (i == j) * abs(i % 21 - 10)
        + beside * np.where(np.minimum(i, j) % 21 < 20, 1, 1e-4),
        "no diagonal": beside,
        "Hilbert": 1 / (i + j + 1),
        # The long sums of these have equal terms.
        "constant": np.full((m, n), 0.1),
        "ones": np.ones((m, n)),
        "ones and identity": 1 + (i == j),
        "minimum": np.minimum(i, j) + 1,
    }
    rounded = {name: a.astype(dtype) for name, a in named.items()}
    return {name: (a + adjoint(a)) / 2 if is_hermitian else a for name, a in rounded.items()}


def relative(error, to):
    error, to = (np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (error, to))
    return error / np.maximum(to, 1e-300)


def departure(q):
    """From orthogonality."""
    return relative(adjoint(q) @ q - np.eye(q.shape[2]), q)


def assert_as_accurate(fn, errors_of, named):
    a = np.stack(list(named.values()))
    ours, lapack = (
        np.array(errors_of(wide(a), *map(wide, run_on(device, fn, a))))
        for device in (npu(), jax.devices("cpu")[0])
    )
    ratios = (ours / np.maximum(lapack, EPS / 2)).max(0)
    assert not {name: ratio for name, ratio in zip(named, ratios) if not ratio <= 10}


def errors_of_qr(a, q, r):
    assert not np.tril(r, -1).any()
    return relative(q @ r - a, a), departure(q)


def errors_of_eigh(a, w, v):
    assert (np.diff(w) >= 0).all()
    exact = np.linalg.eigvalsh(a)
    return relative(a @ v - v * w[:, None], a), departure(v), relative(w - exact, exact)


def errors_of_svd(a, u, s, vh):
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    exact = np.linalg.svd(a, compute_uv=False)
    residual = relative(u * s[:, None] @ vh - a, a)
    return residual, departure(u), departure(adjoint(vh)), relative(s - exact, exact)


# On the chip, with chunks of long sums, by panels, and by panels with more columns than rows.
@pytest.mark.parametrize(
    ("m", "n", "dtype"), [(9, 7, C64), (20011, 3, F32), (120, 120, F32), (66, 70, C64)]
)
def test_accuracy_of_qr(fusion, m, n, dtype):
    assert_as_accurate(jnp.linalg.qr, errors_of_qr, hard(m, n, dtype))


# By rotations, with each update at once, and by panels.
@pytest.mark.parametrize(("n", "dtype"), [(3, C64), (5, F32), (43, C64), (131, F32)])
def test_accuracy_of_eigh(fusion, n, dtype):
    assert_as_accurate(jnp.linalg.eigh, errors_of_eigh, hard(n, n, dtype, is_hermitian=True))


@pytest.mark.parametrize(
    ("m", "n", "dtype"), [(4, 3, F32), (2, 9, C64), (32, 32, C64), (300, 17, F32), (129, 133, F32)]
)
def test_accuracy_of_svd(fusion, m, n, dtype):
    assert_as_accurate(svd, errors_of_svd, hard(m, n, dtype))


def test_accuracy_of_wide_panels():
    named = hard(270, 260, F32)
    named = {name: named[name] for name in ("ill-conditioned", "ones", "minimum")}
    assert_as_accurate(jnp.linalg.qr, errors_of_qr, named)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 100, 70), F32), ((67, 90), C64)])
def test_reflectors_have_the_signs_of_lapack(shape, dtype):
    def factors(a):
        packed, taus = jnp.linalg.qr(a, mode="raw")
        reflected = linalg.ormqr(packed.mT[..., : taus.shape[-1]], taus, a, transpose=True)
        return packed, taus, reflected, jnp.linalg.qr(a, "complete"), jsl.qr(a, pivoting=True)

    check(factors, random(shape, dtype), tol=1e-4)


@pytest.mark.parametrize("lower", [True, False])
def test_tridiagonal_by_panels(lower):
    """Its elements are sensitive, but its eigenvalues and its first steps are not."""
    a = random((131, 131))
    a, fn = a + a.T, functools.partial(linalg.tridiagonal, lower=lower)
    ours, expected = (run_on(device, fn, a) for device in (npu(), jax.devices("cpu")[0]))
    first = slice(40) if lower else slice(-40, None)
    assert_same(*([x[..., first] for x in each] for each in (ours, expected)), 1e-3)
    _, d, e, _ = ours
    assert_same(np.linalg.eigvalsh(np.diag(d) + np.diag(e, -1)), np.linalg.eigvalsh(a), 1e-4)


@pytest.mark.parametrize("n", [3, 20])
def test_a_matrix_that_is_not_finite_is_nan_and_spoils_no_other(n):
    a = np.stack([random((n, n)) + random((n, n)).T] * 4)
    a[1, 1, 1], a[2, 2, 0], a[3, -1, -1] = np.nan, np.inf, -np.inf
    for x in jax.tree.leaves(run_on(npu(), lambda a: (jnp.linalg.eigh(a), svd(a)), a)):
        assert np.isfinite(x[0]).all() and np.isnan(x[1:]).all()


@pytest.mark.parametrize("n", [5, 70])
def test_qr_spreads_nan_as_the_cpu_does(fusion, n):
    a = random((4, n + 3, n))
    a[1, 1, 3], a[2, 2, n - 1], a[3, -1, n // 2] = np.nan, np.inf, np.nan

    def factors(a):
        return [jnp.where(jnp.isfinite(x), x, jnp.nan) for x in jnp.linalg.qr(a)]

    check(factors, a, tol=1e-4)


def test_a_diagonal_matrix_keeps_its_small_eigenvalues():
    values = np.logspace(-12, 12, 20, dtype=F32)
    assert (run_on(npu(), jnp.linalg.eigvalsh, np.diag(values[::-1])) == values).all()


@pytest.mark.parametrize("dtype", [F32, C64])
def test_gradients_and_what_builds_on_the_svd(dtype):
    def loss(a):
        factors = jnp.linalg.qr(a)[0], jnp.linalg.eigh(a[:8])[1], svd(a)[0]
        return sum(jnp.sin(abs(x)).sum() for x in factors)

    def uses(a):
        low = a[:, :3] @ a[:3]
        return jax.grad(loss)(a), jnp.linalg.pinv(low), jnp.linalg.matrix_rank(low)

    check(uses, random((11, 8), dtype), tol=1e-3)


@pytest.mark.parametrize("shape", [(1, 3000, 1100), (50, 40, 40), (9999, 3, 3)])
def test_single_precision_stays_on_the_fast_cores(fusion, shape):
    def factors(a):
        return jnp.linalg.qr(a), svd(a), jnp.linalg.eigh(a[:, : shape[2]])

    report = jax_npu.explain(factors, jax.ShapeDtypeStruct(shape, F32))
    assert not report.ai_cpu_ops and not report.host_ops
