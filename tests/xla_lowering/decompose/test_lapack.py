"""Double precision, which runs on the host or on the AI CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lax.linalg import geqp3
from jax.experimental import serialize_executable
from jax.lax import linalg
from support import assert_same, check, npu, random, run_on

import jax_npu
from jax_npu._src import compiler
from jax_npu._src.settings import settings
from xla_lowering import pipeline
from xla_lowering.decompose.routines import ON_EITHER_SIDE

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(params=["host", "card"])
def side(request, monkeypatch):
    if request.param == "host":
        monkeypatch.setattr(pipeline, "_planned_seconds", lambda *_, **__: np.inf)
    else:
        monkeypatch.setenv("JAX_NPU_HOST_FALLBACK", "error")
    settings.cache_clear()
    yield request.param
    settings.cache_clear()


def every_routine(a):
    """Vectors that are fixed only up to their phases give their sizes."""
    square, (packed, taus) = a[:, :4], jnp.linalg.qr(a, mode="raw")
    gram, leading = a.conj().mT @ a, np.int32([[0, 0, 1, 0], [0, 0, 0, 0]])
    u, s, vh = linalg.svd(a, full_matrices=False)
    v, w = linalg.eigh(square, lower=False, symmetrize_input=False)
    return (
        linalg.cholesky(gram),
        linalg.cholesky_update(jnp.triu(gram[0].real), a[0, 0].real),
        linalg.lu(a),
        linalg.lu(a.mT),
        linalg.triangular_solve(square, a, lower=True, transpose_a=True, conjugate_a=True),
        linalg.triangular_solve(square, a.mT, left_side=True, unit_diagonal=True),
        linalg.tridiagonal_solve(a[..., 0], a[..., 1], a[..., 2], a),
        linalg.qr(a),
        geqp3(a, leading),
        linalg.householder_product(packed.mT, taus),
        linalg.ormqr(packed.mT, taus, a.mT, left=False, transpose=True),
        linalg.hessenberg(square),
        linalg.tridiagonal(square, lower=False),
        (abs(u), s, abs(vh), abs(v), w),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_either_side_agrees_with_the_cpu(side, dtype):
    a, fn = random((2, 6, 4), dtype), lambda a: every_routine(a)
    check(fn, a, tol=1e-11)
    assert set(jax_npu.explain(fn, a).host_ops) == (ON_EITHER_SIDE if side == "host" else set())


def test_a_failure_spoils_only_its_matrix(side):
    a = np.stack([np.eye(3), -np.eye(3), np.zeros((3, 3)), np.full((3, 3), np.nan)])
    check(lambda a: (linalg.cholesky(a), jnp.linalg.svdvals(a), jnp.linalg.det(a[:3])), a)


def test_several_blocks(side):
    a = random((70, 70), np.float64)
    check(lambda a: (linalg.lu(a), linalg.cholesky(a @ a.T + np.eye(70))), a, tol=1e-10)


@pytest.mark.parametrize(
    ("shape", "dtype", "is_moved"),
    [((500, 500), "float64", True), ((9999, 3, 3), "float64", False), ((3, 3), "float32", False)],
)
def test_the_cost_decides(shape, dtype, is_moved):
    a = jax.ShapeDtypeStruct(shape, dtype)
    for fn in (linalg.cholesky, jnp.linalg.qr, lambda a: linalg.triangular_solve(a, a)):
        assert bool(jax_npu.explain(fn, a).host_ops) == is_moved


def test_it_is_announced_and_can_be_serialized(monkeypatch):
    monkeypatch.setenv("JAX_NPU_HOST_FALLBACK", "warn")
    monkeypatch.setattr(compiler, "_warned", set())
    settings.cache_clear()
    a, fn = jax.device_put(random((9, 9), np.float64), npu()), lambda a: linalg.lu(a)
    with pytest.warns(RuntimeWarning, match="lu runs on the host.*float64"):
        stored = serialize_executable.serialize(jax.jit(fn).lower(a).compile())
    loaded = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
    assert_same(loaded(a), run_on(jax.devices("cpu")[0], fn, a))
    settings.cache_clear()
