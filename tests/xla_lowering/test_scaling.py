"""At ten times the size, a program and its compilation cost about ten times as much.

Work is counted, not timed: the bytes that a program moves, and the calls that its compiler makes.
"""

import cProfile

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import npu

import jax_npu
from xla_lowering.pipeline import Options, compile_module
from xla_lowering.target import Target

# Each with the most that its bytes may grow by. A comparison sort is allowed its n log² n.
JOBS = {
    "sort": (lambda x, i: jnp.argsort(x), 11),
    "integer_sort": (lambda x, i: lax.sort((i, x), num_keys=2), 16),
    "top_k": (lambda x, i: lax.top_k(x, 5), 11),
    "cumsum": (lambda x, i: jnp.cumsum(x), 11),
    "cumlogsumexp": (lambda x, i: lax.cumlogsumexp(x), 11),
    "scatter": (lambda x, i: x.at[i].set(x), 16),
    "scatter_add": (lambda x, i: x.at[i].add(x), 16),
    "scatter_max": (lambda x, i: x.at[i].max(x), 16),
    "fft": (lambda x, i: jnp.fft.fft(x), 16),
    "prime_fft": (lambda x, i: jnp.fft.fft(x[: {10**5: 99991, 10**6: 999983}[len(x)]]), 16),
}


@pytest.mark.parametrize("name", JOBS)
def test_traffic_and_memory(unfused, name):
    fn, growth = JOBS[name]
    fewest = 10**6 if name == "top_k" else 10**5  # With fewer, one sort is faster than blocks.
    small, large = (
        jax_npu.explain(fn, *(jax.ShapeDtypeStruct((n,), t) for t in ("float32", "int32")))
        for n in (fewest, 10 * fewest)
    )
    assert large.bytes_moved <= growth * small.bytes_moved
    assert large.temp_bytes <= growth * small.temp_bytes
    assert len(large.kernels) <= 2 * len(small.kernels)


def chain(x, n):
    for i in range(n):
        x = x * x + i
    return x


def layers(x, n):
    """Its gradient keeps every layer's values alive at once."""

    def loss(x):
        for _ in range(n):
            x = x @ x - x.sum(0)
        return x.sum()

    return jax.grad(loss)(x)


def fan_out(x, n):
    return jnp.concatenate([x[i % 8] * i for i in range(n)]), [x + i for i in range(n)]


def loops(x, n):
    for _ in range(n):
        x = lax.fori_loop(0, 3, lambda i, y, x=x: y * x[i], x)
    return x


def scaled_branches(x, n):
    """Its norms share a float32 copy of their input with the residual stream."""
    x = x.astype("bfloat16")
    w, row = x, x[0]
    for i in range(n):
        wide = x.astype("float32")
        mean = wide.mean(-1, keepdims=True)
        variance = jnp.maximum(0, (wide * wide).mean(-1, keepdims=True) - mean * mean)
        y = (x - mean) * (lax.rsqrt(variance + 1e-5) * (row + i)) + (row - i)
        x = (y.astype(x.dtype).astype("float32") @ w) * (row * i) + x
    return x


def gates(x, n):
    """All that follows a gate or a power is a multiple of it."""
    y = x
    for i in range(n):
        y = y / (1 + jnp.exp(-(x + i))) * jnp.exp(x * i - (x * i).max(-1, keepdims=True))
    return y


def counted_calls(fn, n, fuses):
    x = jax.device_put(jnp.ones((8, 8)), npu())
    module = jax.jit(fn, static_argnums=1).lower(x, n).compiler_ir()
    with cProfile.Profile() as profile:
        compile_module(module, Options(Target(fuses=fuses)))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(("fn", "n"), [(scaled_branches, 2), (gates, 16)])
def test_the_search_for_formulas(fn, n):
    counted_calls(fn, 1, fuses=False)
    assert counted_calls(fn, 4 * n, fuses=False) <= 6 * counted_calls(fn, n, fuses=False)


@pytest.mark.parametrize(("fn", "n"), [(chain, 30), (layers, 4), (fan_out, 10), (loops, 2)])
def test_compile_time(fusion, fn, n):
    calls = lambda n: counted_calls(fn, n, fusion == "on")
    calls(1)  # This pays for the imports.
    assert calls(10 * n) <= 13 * calls(n)
