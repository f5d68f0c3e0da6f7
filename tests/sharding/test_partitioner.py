"""What the way through XLA's partitioner must preserve, and what XLA must not be shown."""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import io_callback
from jax.experimental.layout import Format, Layout
from jax.sharding import NamedSharding
from support import assert_same
from support.meshes import mesh_of, spread

import jax_npu

X = np.arange(32).reshape(4, 8) % 7
# All that JAX can state about an argument or a result.
PORTS = list(
    itertools.product(
        ["device", "pinned_host"],
        [np.float32, np.bool_, np.complex64, jnp.int4, jnp.uint2, jnp.float4_e2m1fn],
        [(0, 1), (1, 0)],
        [P(), P("x", "y")],
    )
)
TOKENS = ["none", "result", "effect"]


def signatures():
    """Programs of each length, with each kind of token, donated or not."""
    ports = itertools.cycle(random.Random(0).sample(PORTS, len(PORTS)))
    for token, count, donate in itertools.product(TOKENS, [0, 1, 2, 3, 18], [False, True]):
        chosen = list(itertools.islice(ports, count))
        if token != "none":  # JAX itself cannot lower a token beside host memory.
            chosen = [("device", *rest) for _, *rest in chosen]
        yield chosen, token, donate


@pytest.mark.parametrize(("ports", "token", "donate"), list(signatures()))
def test_signatures(ports, token, donate):
    mesh, calls = mesh_of("npu"), []
    arrays = [X.astype(dtype) for _, dtype, _, _ in ports]
    formats = [
        Format(Layout(order), NamedSharding(mesh, spec, memory_kind=kind))
        for kind, _, order, spec in ports
    ]

    def flip(x, arrays):
        if token == "effect":
            io_callback(lambda total: calls.append(int(total)), None, x.sum(), ordered=True)
        flipped = [jax.device_put(each, jax.memory.Space.Device)[::-1] for each in arrays]
        return lax.create_token() if token == "result" else None, flipped

    inputs = jax.jit(lambda xs: xs, out_shardings=formats)(arrays)
    flip = jax.jit(
        flip, out_shardings=(None, formats), keep_unused=True, donate_argnums=[1] * donate
    )
    _, results = flip(spread(X, mesh, P("x")), inputs)
    jax.effects_barrier()
    assert calls == [X.sum()] * (token == "effect")
    for result, array, expected in zip(results, arrays, formats, strict=True):
        assert result.sharding == expected.sharding
        assert result.format.layout.major_to_minor == expected.layout.major_to_minor
        assert_same(result, array[::-1], tol=0)


def by_zero(x):
    seven, zero = (jnp.full(x.shape, n, x.dtype) for n in (7, 0))
    zeros = [zero, seven - seven, x * 0, x & 0, lax.select(seven > 9, x, zero), zero.T.T[::-1]]
    zeros += [(seven / 8).astype(x.dtype), lax.div(zero + 1, seven), np.zeros(x.shape, x.dtype)]
    results = [f(n, z) for f in (lax.div, lax.rem) for n in (seven, x) for z in zeros]
    in_a_loop = lambda _, total: total + lax.div(seven, zero) + jax.jit(lax.rem)(seven, zero)
    return jnp.stack([*results, lax.fori_loop(0, 1, in_a_loop, zero)])


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
@pytest.mark.parametrize("sharded", [False, True])
def test_division_by_a_constant_zero(dtype, sharded):
    where = NamedSharding(mesh_of("npu"), P("x", "y")) if sharded else jax.devices("npu")[0]
    x = jax.device_put(X.astype(dtype), where)
    compiled = jax.jit(by_zero).lower(x).compile()
    quotients, remainders = [X * 0 - 1] * 18, [X * 0 + 7] * 9 + [X] * 9
    assert_same(compiled(x), np.array([*quotients, *remainders, X * 0 + 6]).astype(dtype))
    assert "remainder" in compiled.as_text()


def test_the_compiler_still_sees_a_constant_divisor(unfused):
    f, x = lambda x: (x % 3, x // 5), X.astype(np.int32)
    sharded = jax_npu.explain(f, spread(x, mesh_of("npu"), P("x", "y")))
    assert len(sharded.kernels) <= len(jax_npu.explain(f, x[:2, :4]).kernels)
