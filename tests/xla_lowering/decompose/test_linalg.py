import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax.lax import linalg
from support import assert_same, check, npu, random, run_on

import jax_npu

pytestmark = pytest.mark.usefixtures("fusion", "x64")

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def tolerance(dtype):
    return 2000 * np.finfo(dtype).eps


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def positive_definite(a):
    return a @ adjoint(a) / a.shape[-1] + jnp.eye(a.shape[-1], dtype=a.dtype)


def svd_without_signs(a, full_matrices=False):
    u, s, vh = jnp.linalg.svd(a, full_matrices=full_matrices)
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], adjoint(u) @ u, vh @ adjoint(vh)


def eigh_without_signs(a, lower=True):
    v, w = linalg.eigh(a, lower=lower, symmetrize_input=False)
    return w, v * w[..., None, :] @ adjoint(v), adjoint(v) @ v


def eig_without_phases(a):
    """A vector is fixed up to its phase, which its projector does not show."""
    w, *vectors = linalg.eig(a)
    return w, jnp.linalg.eigvals(a), [v[..., None, :] * v.conj()[..., None, :, :] for v in vectors]


def schur_without_phases(a):
    t, q = linalg.schur(a)
    below = jnp.tril(t, -1 if jnp.iscomplexobj(a) else -2)
    return q @ t @ adjoint(q), adjoint(q) @ q, below, jnp.linalg.diagonal(t)


def every_ormqr(a):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return [
        linalg.ormqr(packed.mT, taus, a if left else a.mT, left=left, transpose=transpose)
        for left in (True, False)
        for transpose in (True, False)
    ]


def tridiagonal_solve(a, perturb_singular=False):
    diagonals = a[..., 0], a[..., 1], a[..., 2]
    return linalg.tridiagonal_solve(*diagonals, a[..., 3:], perturb_singular=perturb_singular)


# More than 32 columns make panels, and 35 or 67 of them need padding.
CASES = {
    "cholesky": (
        lambda a: linalg.cholesky(jnp.tril(positive_definite(a)), symmetrize_input=False),
        [((1, 1), F32), ((2, 3, 5, 5), C128), ((67, 67), F64), ((2, 35, 35), C64), ((0, 0), F32)],
    ),
    "cholesky_update": (
        lambda a: linalg.cholesky_update(jnp.triu(a), a[:, 0]),
        [((1, 1), F32), ((6, 6), F64)],
    ),
    "lu": (
        linalg.lu,
        [((1, 1), F32), ((3, 5, 5), C64), ((3, 7), F32), ((2, 70, 35), F64), ((35, 41), C128)]
        + [((2, 64, 64), F32), ((3, 0), F32), ((0, 2, 2), F32)],
    ),
    "solve": (
        lambda a: (jnp.linalg.inv(a), jnp.linalg.slogdet(a)),
        [((2, 6, 6), F32), ((40, 40), F64)],
    ),
    "qr": (
        lambda a: [jnp.linalg.qr(a, mode) for mode in ("reduced", "complete")],
        [((1, 1), F32), ((2, 7, 4), C64), ((4, 7), F64), ((9, 5), C128), ((3, 0), F32)],
    ),
    "geqrf": (
        lambda a: jnp.linalg.qr(a, mode="raw"),
        [((1, 1), C64), ((2, 7, 4), C128), ((4, 7), F32), ((0, 3), F32)],
    ),
    "pivoted_qr": (
        lambda a: jsl.qr(a, pivoting=True),
        [((2, 7, 4), C64), ((4, 7), F64)],
    ),
    "ormqr": (every_ormqr, [((2, 6, 4), C128)]),
    "hessenberg": (linalg.hessenberg, [((1, 1), F32), ((2, 6, 6), C64), ((9, 9), F64)]),
    "tridiagonal": (
        lambda a: [linalg.tridiagonal(a, lower=lower) for lower in (True, False)],
        [((1, 1), F32), ((2, 5, 5), C128), ((6, 6), F32)],
    ),
    "tridiagonal_solve": (tridiagonal_solve, [((1, 4), F32), ((2, 9, 5), C64), ((50, 4), F64)]),
    "svd": (
        svd_without_signs,
        [((1, 1), F32), ((2, 7, 4), C64), ((4, 7), F64), ((0, 3), F32)],
    ),
    "full_svd": (
        functools.partial(svd_without_signs, full_matrices=True),
        [((7, 4), F32), ((2, 3, 6), C128), ((3, 0), F32)],
    ),
    "svdvals": (jnp.linalg.svdvals, [((2, 7, 4), F32), ((4, 7), C128)]),
    "eigh": (
        lambda a: [eigh_without_signs(a, lower) for lower in (True, False)],
        [((1, 1), F32), ((2, 6, 6), C64), ((40, 40), F64), ((5, 5), C128), ((0, 0), F32)],
    ),
    "eig": (eig_without_phases, [((2, 5, 5), F32), ((4, 4), C128), ((0, 0), F64)]),
    "schur": (schur_without_phases, [((2, 5, 5), F64), ((4, 4), C64)]),
}
ALL_CASES = [
    pytest.param(fn, shape, dtype, id=f"{name}-{np.dtype(dtype)}{list(shape)}")
    for name, (fn, inputs) in CASES.items()
    for shape, dtype in inputs
]


@pytest.mark.parametrize(("fn", "shape", "dtype"), ALL_CASES)
def test_decompositions(fn, shape, dtype):
    check(fn, random(shape, dtype), tol=tolerance(dtype))


@pytest.mark.parametrize("dtype", [F32, C128])
def test_triangular_solve_in_every_form(dtype):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"

    def solve(a, b):
        forms = [dict(zip(names, map(bool, flags))) for flags in np.ndindex(2, 2, 2, 2, 2)]
        return [linalg.triangular_solve(a, b if f["left_side"] else b.mT, **f) for f in forms]

    a = random((2, 4, 4), dtype) + 4 * np.eye(4, dtype=dtype)
    check(solve, a, random((2, 4, 3), dtype), tol=tolerance(dtype))


def test_triangular_solve_reads_only_its_triangle():
    a = np.where(np.tri(4, k=-1, dtype=bool), random((4, 4)), np.nan)
    solve = functools.partial(linalg.triangular_solve, lower=True, unit_diagonal=True)
    check(solve, a, random((2, 4)), tol=1e-5)


@pytest.mark.parametrize("n", [3, 35])
def test_cholesky_is_nan_unless_positive_definite(n):
    a = np.stack([np.eye(n, dtype=F32)] * 4)
    a[1, -1, -1], a[2, 0, 0], a[3, 1, 1] = -1, 0, np.nan
    expected = np.stack([a[0], *[np.tril(np.full((n, n), np.nan, F32))] * 3])
    assert_same(run_on(npu(), jnp.linalg.cholesky, a), expected)


@pytest.mark.parametrize("n", [4, 35])
def test_singular_matrices(n):
    a = np.stack([np.zeros((n, n), F32), np.ones((n, n), F32), np.eye(n, k=1, dtype=F32)])
    check(lambda a: (linalg.lu(a), jnp.linalg.det(a), jnp.linalg.matrix_rank(a)), a)
    assert not np.isfinite(run_on(npu(), jnp.linalg.inv, a)).all(axis=(1, 2)).any()


@pytest.mark.parametrize("dtype", [F32, np.complex64])
def test_equal_eigenvalues_keep_the_axes_in_order(dtype):
    check(jnp.linalg.eigh, np.stack([np.eye(4, dtype=dtype) * x for x in (0, 3, -2)]))


@pytest.mark.parametrize("perturb_singular", [False, True])
def test_singular_tridiagonal_systems(perturb_singular):
    a = np.float32([[[0, 0, 0, 1], [0, 0, 0, 1]], [[0, 1, 3, 1], [1, 3, 0, 4]]])
    x = run_on(npu(), lambda a: tridiagonal_solve(a, perturb_singular), a)
    assert (np.isfinite(x) & (abs(x) > 1e5) if perturb_singular else np.isnan(x)).all()


@pytest.mark.parametrize("name", ["svd", "eigh", "eig", "schur", "qr", "pivoted_qr", "lu"])
def test_a_matrix_that_is_not_finite_spoils_only_itself(name):
    fn, a = CASES[name][0], random((3, 35, 35), F64)
    a[1, 2, 2], a[2, :, 0] = np.nan, np.inf
    a[2, 0] = -np.inf
    results = jax.tree.leaves(run_on(npu(), fn, a))
    expected = jax.tree.leaves(run_on(jax.devices("cpu")[0], fn, a[0]))
    assert_same([x[0] for x in results], expected, tolerance(F64))
    assert not np.isfinite(results[0][1]).all() and not np.isfinite(results[0][2]).all()
    assert all(((x >= 0) & (x < 35)).all() for x in results if x.dtype == np.int32)


@pytest.mark.parametrize(("dtype", "scale"), [(F32, 1e-30), (F32, 1e30), (F64, 1e-200)])
def test_extreme_scales(dtype, scale):
    def sizes(a):
        packed = jnp.linalg.qr(a * scale, mode="raw")[0]
        return jnp.tril(packed) / scale, jnp.linalg.eigvalsh(a * scale) / scale

    check(sizes, random((5, 5), dtype), tol=tolerance(dtype))


def test_subsets():
    a = random((6, 6))
    v, w = run_on(npu(), lambda a: linalg.eigh(a, subset_by_index=(1, 3)), a + a.T)
    assert_same((w, (a + a.T) @ v), (np.linalg.eigvalsh(a + a.T)[1:3], v * w), 1e-5)
    u, s, vh = run_on(
        npu(), lambda a: linalg.svd(a, full_matrices=False, subset_by_index=(1, 3)), a
    )
    assert_same((s, a @ vh.T), (np.linalg.svd(a)[1][1:3], u * s), 1e-5)


def test_gradients():
    def loss(a):
        gram = positive_definite(a)
        factors = jnp.linalg.cholesky(gram), jnp.linalg.qr(a)[1], jnp.linalg.solve(gram, a)
        spectra = jnp.linalg.eigvalsh(gram), jnp.linalg.svdvals(a), abs(jnp.linalg.eigvals(a))
        return sum(jnp.sin(x).sum() for x in factors + spectra)

    check(jax.grad(loss), random((5, 5), F64), tol=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_only_eig_and_schur_leave_the_device_and_no_program_grows(unfused, name):
    # Beyond 512 columns LU has a second level of loops, and the others beyond 2,048.
    sizes = [(128, 512 if name in ("lu", "solve") else 1280)]
    sizes += [(2560, 25600)] * (name in ("lu", "solve", "cholesky"))
    for pair in sizes:
        small, large = (
            jax_npu.explain(CASES[name][0], jax.ShapeDtypeStruct((n, n), F32)) for n in pair
        )
        assert set(large.host_ops) == {name} & {"eig", "schur"}
        assert len(large.kernels) <= len(small.kernels) + 2
