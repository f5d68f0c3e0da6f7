"""`device_put` to the NPUs of other processes, as a permutation among both sets of cards."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import array, dispatch
from jax._src.sharding_impls import make_single_device_sharding

from jax_npu._src.jax_internals.replacement import Replacement, is_npu, is_on_npu


def replacements() -> list[Replacement]:
    """JAX would ask for an extension of PJRT whose header no wheel ships."""
    return [Replacement(dispatch, "_device_put_sharding_impl", is_on_npu, _put)]


def _put(usual: Any, x: Any, aval: Any, device: Any, *args: Any, **kwargs: Any) -> Any:
    to = make_single_device_sharding(device) if isinstance(device, jax.Device) else device
    if isinstance(x, array.ArrayImpl) and to is not None and _crosses(x, to):
        return _sent(x, to)
    return usual(x, aval, device, *args, **kwargs)


def _crosses(x: Any, to: Any) -> bool:
    if not x.committed or (x.is_fully_addressable and to.is_fully_addressable):
        return False
    source = x.sharding
    return (
        source.device_set != to.device_set
        and all(map(is_npu, source.device_set | to.device_set))
        and source._to_xla_hlo_sharding(x.ndim) == to._to_xla_hlo_sharding(x.ndim)
    )


@functools.lru_cache(maxsize=64)
def _permutation(mesh: jax.sharding.Mesh, pairs: tuple[tuple[int, int], ...]) -> Callable[..., Any]:
    send = functools.partial(jax.lax.ppermute, axis_name="cards", perm=pairs)
    alike = jax.P()  # Each card has a shard of its own, though JAX takes them for replicas.
    return jax.jit(jax.shard_map(send, mesh=mesh, in_specs=alike, out_specs=alike, check_vma=False))


def _sent(x: Any, to: Any) -> Any:
    """Each process that has a card on either side must call this."""
    sources, targets = x.sharding._device_assignment, to._device_assignment
    cards = sorted({*sources, *targets}, key=lambda card: card.id)
    mesh, shape = jax.sharding.Mesh(cards, "cards"), to.shard_shape(x.shape)
    received = {}

    def on(card: Any, kind: str = "device") -> Any:
        return make_single_device_sharding(card, memory_kind=kind)

    if mesh.local_devices:
        own = {shard.device: shard.data for shard in x.addressable_shards}
        with jax.set_mesh(None):
            shards = [
                jax.device_put(own[card], on(card))
                if card in own
                else jnp.zeros(shape, x.dtype, device=on(card))
                for card in mesh.local_devices
            ]
            everywhere = jax.NamedSharding(mesh, jax.P())
            spread = jax.make_array_from_single_device_arrays(shape, everywhere, shards)
            pairs = tuple(zip(map(cards.index, sources), map(cards.index, targets)))
            moved = _permutation(mesh, pairs)(spread)
        received = {shard.device: shard.data for shard in moved.addressable_shards}
    shards = [jax.device_put(received[c], on(c, to.memory_kind)) for c in targets if c in received]
    return jax.make_array_from_single_device_arrays(x.shape, to, shards, dtype=x.dtype)
