"""What the tests share: inputs, and comparison with XLA:CPU."""

import os
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np

TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-6, "float64": 1e-13}
TOLERANCES |= {"complex64": 4e-6, "complex128": 1e-13}
# Its older code generator compiles much faster.
QUICK_CPU = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def npu():
    return jax.devices("npu")[0]


def random(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers from the whole of the type's range."""
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
    return np.asarray(rng.normal(size=shape)).astype(dtype)


def run_on(device, fn, *args):
    options = QUICK_CPU if device.platform == "cpu" else {}
    with jax.default_device(device):
        results = jax.jit(fn, compiler_options=options)(*jax.device_put(args, device))
    assert all(x.devices() == {device} for x in jax.tree.leaves(results))
    return jax.tree.map(np.asarray, results)


def assert_same(actual, expected, tol=None):
    """Integers exactly, and floats within `tol`, both relative and absolute."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if not jnp.issubdtype(a.dtype, jnp.inexact):
            np.testing.assert_array_equal(a, b)
            continue
        wide = np.complex128 if np.iscomplexobj(a) else np.float64
        bound = TOLERANCES.get(a.dtype.name, 0) if tol is None else tol
        np.testing.assert_allclose(a.astype(wide), b.astype(wide), rtol=bound, atol=bound)


def check(fn, *args, tol=None):
    """Asserts that `jit(fn)` gives on the NPU what it gives on XLA:CPU."""
    assert_same(run_on(npu(), fn, *args), run_on(jax.devices("cpu")[0], fn, *args), tol)


def run_python(code, **env):
    """Runs a script in a new process, with no JAX_* settings but those given."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, env=inherited | env, capture_output=True, text=True, timeout=180)
