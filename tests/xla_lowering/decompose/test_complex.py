import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random, run_on

pytestmark = pytest.mark.usefixtures("fusion", "x64")

UNARY = [lax.neg, lax.abs, lax.sign, lax.conj, lax.exp, lax.expm1, lax.log, lax.log1p, lax.sqrt]
UNARY += [lax.rsqrt, lax.sin, lax.cos, lax.tan, lax.tanh, lax.logistic]
BINARY = [lax.add, lax.sub, lax.mul, lax.div, lax.pow, lax.atan2, lax.eq, lax.ne, lax.max, lax.min]

PROGRAMS = {
    "identity": lambda z: z,
    "views": lambda z: (z.T[::-1, 1:], z.reshape(2, 10), jnp.broadcast_to(z[1], (3, 5))),
    "pad": lambda z: (jnp.concatenate([z, z * 2j]), jnp.pad(z, 1, constant_values=1j)),
    "take": lambda z: z[jnp.argmax(z.real, 0)],
    "put": lambda z: lax.dynamic_update_slice(z, z[:2, :2], (jnp.argmin(z[0].imag),) * 2),
    "reduce": lambda z: (z.sum(0), z.prod(), z.max(1), z.min(), z.mean()),
    "matmul": lambda z: (z @ z.conj().T, z.real @ z.T),
    "constants": lambda z: z * np.arange(5) * 1j + lax.iota(z.dtype, 5),
    "convert": lambda z: [z.astype(t) for t in (np.complex64, np.complex128, bool)],
    "scan": lambda z: lax.scan(lambda c, row: (c * row + z[0], c), z[1], z),
    "while": lambda z: lax.while_loop(lambda w: abs(w).sum() < 99, lambda w: w * (1 + 1j), z),
    "cond": lambda z: lax.cond(z[0, 0].real > 0, lambda: z * z, lambda: z + 1j),
    "inside": lambda z: lax.fori_loop(0, 3, lambda _, x: jnp.exp(x * 1j).real, z.imag),
    "empty": lambda z: (z[:0] * 2, z[:0].sum(0), z[:0].prod(0)),
    "gradient": jax.grad(lambda z: abs(jnp.sin(z) @ z.T).sum()),
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_elementwise(dtype):
    z, w = random(50, dtype), random(50, dtype, seed=1)
    check(lambda z, w: [f(z) for f in UNARY] + [f(z, w) for f in BINARY], z, w)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(PROGRAMS[name], random((4, 5), np.complex64), tol=2e-5)


@pytest.mark.parametrize(
    "name", ["abs", "reciprocal", "sqrt", "log", "log1p", "exp", "expm1", "tanh", "tan"]
)
def test_accuracy_from_tiny_to_huge(name):
    parts = np.float32([1e-30, 1e-9, 1e-3, 0.6, 0.8, 1, 1.5708, 30, 89, 1e25, 2e38])
    parts = np.concatenate([parts, -parts])
    z = (parts[:, None] + 1j * parts).astype(np.complex64)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z.astype(np.clongdouble))
    # jaxlib itself expands log1p, in a way that underflows right beside its pole.
    fits = (abs(expected) < 3e38) & ((name != "log1p") | (abs(z + 1) > 1e-20))
    actual = run_on(npu(), getattr(jnp, name), z)
    np.testing.assert_allclose(actual[fits], expected[fits], rtol=1e-6, atol=2e-19)


def test_extremes_among_infinities():
    parts = [np.inf, -np.inf, 0, 1]
    values = np.array([complex(a, b) for a in parts for b in parts], np.complex64)
    x = np.random.default_rng(0).choice(values, (50, 5))
    check(lambda x: [f(x, 1) for f in (jnp.max, jnp.min, lax.cummax, lax.cummin)], x, tol=0)
