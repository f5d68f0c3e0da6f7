"""Arrays whose axes lie in any order in memory."""

import ctypes
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.errors import JaxRuntimeError
from jax.experimental import io_callback, serialize_executable
from jax.experimental.layout import Format, Layout, with_layout_constraint
from jax.sharding import NamedSharding, make_single_device_sharding
from support import assert_same, npu
from support.meshes import mesh_of

import jax_npu

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.arange(2 * 4 * 6, dtype=np.float32).reshape(2, 4, 6)
ORDERS = list(itertools.permutations(range(3)))
ROTATED, OTHER = (1, 2, 0), (2, 0, 1)  # Each is the other's inverse, so a mix-up shows.


def ordered(order, sharding=None, **options):
    return Format(Layout(order), sharding or make_single_device_sharding(npu(), **options))


def assert_holds(x, expected, order):
    """In value, in what it reports, and in its bytes, which on the simulator are in reach."""
    assert x.format.layout.major_to_minor == order
    assert_same(x, expected, tol=0)
    for shard in x.addressable_shards:
        stored = expected[shard.index].transpose(order).tobytes()
        assert ctypes.string_at(shard.data.unsafe_buffer_pointer(), len(stored)) == stored


def test_every_order_in_and_out(fusion):
    formats = [ordered(order) for order in ORDERS]
    inputs = jax.device_put([X + i for i in range(6)], formats)
    add = jax.jit(lambda xs: [xs[i] + xs[i - 1] for i in range(6)], out_shardings=formats[::-1])
    for i, (x, y) in enumerate(zip(inputs, add(inputs))):
        assert_holds(x, X + i, ORDERS[i])
        assert_holds(y, 2 * X + i + (i - 1) % 6, ORDERS[-1 - i])


def test_every_kind_of_type(fusion):
    arrays = [(X % 7).astype(t) for t in (bool, jnp.int4, jnp.float8_e4m3fn, np.complex64)]
    arrays += [X[:0], X[:1, :, :1]]
    flip = jax.jit(lambda xs: [x[::-1] for x in xs], out_shardings=ordered(OTHER))
    inputs = jax.jit(lambda xs: xs, out_shardings=ordered(ROTATED))(arrays)
    for _ in range(2):  # The second call takes JAX's fast path.
        for x, y in zip(arrays, flip(inputs)):
            assert_holds(y, x[::-1], OTHER)


def test_in_shardings_rearranges_a_host_array():
    f = jax.jit(lambda x: x.sum(1), in_shardings=ordered(ROTATED))
    assert f.lower(X).compile().input_formats[0][0].layout.major_to_minor == ROTATED
    assert_holds(f(X), X.sum(1), (0, 1))


@pytest.mark.parametrize("sharded", [False, True])
def test_beside_an_ordered_effect(sharded):
    def negate(x):
        io_callback(lambda: None, None, ordered=True)
        return -x

    rows = NamedSharding(mesh_of("npu"), P(None, "x", "y")) if sharded else None
    f = jax.jit(negate, in_shardings=ordered(ROTATED, rows), out_shardings=ordered(OTHER, rows))
    assert_holds(f(X), -X, OTHER)


def test_copies_keep_the_order():
    x = jax.device_put(X, ordered(ROTATED))
    pinned = jax.device_put(x, make_single_device_sharding(npu(), memory_kind="pinned_host"))
    for copy in (
        pinned,
        jax.device_put(x, jax.devices("npu")[1]),
        jax.device_put(x, may_alias=False),
    ):
        assert_holds(copy, X, ROTATED)
    assert_holds(jax.device_put(x, ordered(OTHER, memory_kind="pinned_host")), X, OTHER)
    assert_same(jax.device_put(x, jax.devices("cpu")[0]) + 1, X + 1)


@pytest.mark.parametrize("order", [ROTATED, OTHER, (0, 1, 2)])
def test_donation(fusion, order):
    x = jax.device_put(X, ordered(ROTATED))
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x + 1, donate_argnums=0, out_shardings=ordered(order))(x)
    assert_holds(y, X + 1, order)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address


@pytest.mark.parametrize("sharded", [False, True])
def test_a_stored_executable(sharded):
    rows = NamedSharding(mesh_of("npu"), P(None, "x", "y")) if sharded else None
    x = jax.device_put(X, ordered(ROTATED, rows))
    compiled = jax.jit(lambda x: x - x.max(), out_shardings=ordered(OTHER, rows)).lower(x).compile()
    devices = list(rows.mesh.devices.flat) if sharded else [npu()]
    stored = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*stored, "npu", devices)
    assert_holds(x, X, ROTATED)
    assert_holds(loaded(x), X - X.max(), OTHER)
    assert "{0,2,1})->(f32[" in loaded.as_text()


def test_a_constraint_on_a_result():
    x = jax.device_put(X, npu())
    assert_holds(jax.jit(lambda x: with_layout_constraint(-x, Layout(OTHER)))(x), -X, OTHER)
    spread = ordered(ROTATED, NamedSharding(mesh_of("npu"), P("x", "y")))
    assert_holds(jax.jit(lambda x: jax.lax.with_sharding_constraint(-x, spread))(X), -X, ROTATED)


def test_an_array_that_jax_takes_for_row_major():
    """It compiles for the layout only of an array that is committed to its device."""
    y = jax.jit(lambda x: with_layout_constraint(-x, Layout(OTHER)))(X)
    assert_holds(y, -X, OTHER)
    assert_same(jax.jit(lambda: y + 1)(), 1 - X)
    assert_same(jax.jit(jnp.negative, donate_argnums=0)(y), X)


@pytest.mark.parametrize("order", ORDERS)
def test_an_automatic_layout_makes_a_transpose_free(order):
    x = jax.device_put(X, ordered(order))
    turn = jax.jit(lambda x: x.transpose(ROTATED), out_shardings=Format(Layout.AUTO))
    assert_holds(turn(x), X.transpose(ROTATED), tuple(map(ROTATED.index, order)))
    assert jax_npu.explain(turn, x).kernels == jax_npu.explain(jnp.copy, X).kernels


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (Layout((0, 1, 2), tiling=((8, 128),)), r"no tiling.*T\(8,128\)"),
        (Layout((0, 0, 1)), r"each axis of tensor<2x4x6xf32> once, not \(0, 0, 1\)"),
        (Layout((0, 1, 3)), "each axis"),
    ],
)
def test_a_layout_that_the_npu_lacks(layout, message):
    with pytest.raises(JaxRuntimeError, match=message):
        jax.device_put(X, Format(layout, make_single_device_sharding(npu())))
