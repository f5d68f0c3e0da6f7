"""JAX's primitive harnesses, each compared with XLA:CPU."""

import zlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import test_util

from jax_npu._src import compiler

np.random.seed(0)  # Some harnesses draw their arguments on import, and answers are kept on disk.
from jax._src.internal_test_util import test_harnesses  # noqa: E402

HARNESSES = {each.fullname: each for each in test_harnesses.all_harnesses if each.filter("cpu")}

# Floats are held to JAX's own default tolerance, except in these groups.
# The order of a sum is free, so its error goes with its largest result, not with each one.
SUMS = {"dot_general", "conv_general_dilated", "fft", "cumsum", "cumlogsumexp"}
SUMS |= {"reduce", "reduce_sum", "reduce_window_add", "scatter_add"}
# The matrix's condition amplifies those errors. In single precision they get 1e-4.
SOLVERS = {"cholesky", "qr", "svd", "eig", "eigh", "lu"}
SOLVERS |= {"triangular_solve", "tridiagonal_solve", "custom_linear_solve"}


def _adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def _cholesky(harness, a, factor):
    return (np.tril(factor),)


def _qr(harness, a, q, r):
    return q @ r, _adjoint(q) @ q, abs(r)


def _svd(harness, a, s, *vectors):
    if not vectors:
        return (s,)
    (u, vt), k = vectors, s.shape[-1]
    return s, (u[..., :k] * s[..., None, :]) @ vt[..., :k, :], _adjoint(u) @ u, vt @ _adjoint(vt)


def _eigh(harness, a, v, w):
    return w, (v * w[..., None, :]) @ _adjoint(v), _adjoint(v) @ v


def _eig(harness, a, w, *vectors):
    sides = [(_adjoint(a), w.conj())] if harness.params["compute_left_eigenvectors"] else []
    sides += [(a, w)] if harness.params["compute_right_eigenvectors"] else []
    residuals = [m @ v - v * values[..., None, :] for (m, values), v in zip(sides, vectors)]
    norms = [np.linalg.norm(v, axis=-2) for v in vectors]
    return np.sort(w.real), np.sort(w.imag), *residuals, *norms


# The signs and phases of these factors are free, as is the upper triangle of Cholesky's.
# What is compared is what they determine.
INVARIANTS = {"cholesky": _cholesky, "qr": _qr, "svd": _svd, "eigh": _eigh, "eig": _eig}


def _arguments(harness):
    return harness.dyn_args_maker(np.random.RandomState(zlib.adler32(harness.fullname.encode())))


def run_on(platform, harness):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.jit(harness.dyn_fun)(*jax.device_put(_arguments(harness), device))
    results = jax.tree.leaves(results)
    assert all(x.devices() == {device} for x in results)
    return [np.asarray(x) for x in results]


def _assert_close(group, actual, expected):
    if not jnp.issubdtype(actual.dtype, jnp.inexact):
        np.testing.assert_array_equal(actual, expected)
        return
    rtol = atol = max(test_util.tolerance(actual.dtype), 1e-4 if group in SOLVERS else 0)
    wide = np.complex128 if np.iscomplexobj(actual) else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    if group in SUMS | SOLVERS:
        atol *= abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def check(harness, expected):
    """Asserts that the NPU's results are those `expected`. Returns the ops that ran on the host."""
    announce = compiler._announce_host_steps
    with mock.patch.object(compiler, announce.__name__, wraps=announce) as compiles:
        actual = run_on("npu", harness)
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    if invariants := INVARIANTS.get(harness.group_name):
        (a,) = _arguments(harness)
        actual, expected = invariants(harness, a, *actual), invariants(harness, a, *expected)
    for ours, theirs in zip(actual, expected, strict=True):
        _assert_close(harness.group_name, ours, theirs)
    return sorted({op for call in compiles.call_args_list for op in call.args[0].host_ops})
