"""Memory that is shared with another library on the card, which here is the simulator's ABI."""

import gc
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from support import assert_same, npu, random
from support.faults import delayed
from support.torch_npu_tensors import EXT_DEV, Memory, relabelled

from jax_npu import _plugin

pytestmark = pytest.mark.usefixtures("on_npu")

X = random((4, 16))


class Lender:
    """Lends a NumPy array as if it were on a card."""

    def __init__(self, array, ordinal=0):
        self.array, self.ordinal = array, ordinal

    def __dlpack_device__(self):
        return EXT_DEV, self.ordinal

    def __dlpack__(self, *, stream=None, **_):
        assert stream is None
        return relabelled(self.array.__dlpack__(), EXT_DEV, self.ordinal)


def borrowed(x):
    """NumPy's view of an array's memory, which the host can address on the simulator."""
    lent = lambda **_: relabelled(x.__dlpack__(), 1, 0)
    return np.from_dlpack(types.SimpleNamespace(__dlpack__=lent))


def on_card(x, ordinal=0):
    array = np.asarray(Memory(x.nbytes, ordinal)).view(x.dtype).reshape(x.shape)
    array[...] = x
    return array


def settled():
    """Lets all that waits for the card or for the GIL happen."""
    gc.collect()
    jax.clear_caches()
    _plugin.release_pending()


def in_use():
    settled()
    return npu().memory_stats()["bytes_in_use"]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "float16", "bfloat16", "complex64", "float8_e5m2"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 5)])
def test_there_and_back(dtype, shape):
    card = jax.devices("npu")[1]
    x = jax.device_put(random(shape, dtype), card)
    y = jnp.from_dlpack(x)
    assert x.__dlpack_device__() == (EXT_DEV, 1) and y.devices() == {card}
    assert not x.size or y.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    assert_same(y, x)


def test_a_lent_array_is_complete_and_outlives_its_owner():
    before = in_use()
    with delayed(2000):
        x = jnp.negative(X)
        view = borrowed(x)
        assert_same(view.copy(), -X)
    unused = x.__dlpack__()
    assert_same(jax.jit(jnp.exp, donate_argnums=0)(x), np.exp(-X))
    assert x.is_deleted() and in_use() > before
    assert_same(view, -X)
    del view, unused, x
    assert in_use() == before


def test_layouts_are_strides():
    x = jax.device_put(X, Format(Layout((1, 0)), jnp.array(X).sharding))
    assert borrowed(x).flags.f_contiguous
    assert_same(borrowed(x), X)
    assert_same(jnp.from_dlpack(Lender(on_card(X).T)) + 1, X.T + 1)


def test_borrowed_memory_is_shared_unchanged_and_given_back():
    settled()
    before, array = Memory.count, on_card(X)
    x = jnp.from_dlpack(Lender(array), copy=False)
    assert x.unsafe_buffer_pointer() == array.ctypes.data
    assert_same((jax.jit(jnp.negative, donate_argnums=0)(x), array), (-X, X))
    x = jnp.from_dlpack(Lender(array))
    with delayed(2000):
        results = [x + 1, jax.device_put(x, jax.devices("npu")[1])]
        del x, array
        _plugin.release_pending()
        assert_same(results, [X + 1, X])
    settled()
    assert Memory.count == before


def test_a_copy_is_taken_at_once():
    array = on_card(X)
    with delayed(2000):
        whole = jnp.from_dlpack(Lender(array), copy=True)
        misaligned = jnp.from_dlpack(Lender(array[1, 1:]))
        array[...] = 0
    assert_same((whole, misaligned), (X, X[1, 1:]))


MISTAKES = {
    "not a multiple of 64": lambda: jnp.from_dlpack(Lender(on_card(X)[1, 1:]), copy=False),
    "not in the memory of NPU 0": lambda: jnp.from_dlpack(Lender(X)),
    "compact": lambda: jnp.from_dlpack(Lender(on_card(X)[:, ::2])),
    "cannot share an array of int4": lambda: jnp.ones(2, jnp.int4).__dlpack__(),
    "deleted": lambda: ((x := jnp.ones(2)).delete(), x.__dlpack__()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, BufferError, RuntimeError), match=message):
        MISTAKES[message]()
