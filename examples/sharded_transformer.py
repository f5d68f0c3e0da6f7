"""Trains the transformer on all the NPUs: data parallel, fully sharded and tensor parallel.

    JAX_NPU_SIM_DEVICES=4 python -m examples.sharded_transformer

The three differ only in where the arrays lie. XLA's partitioner adds the collectives.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from examples import training, transformer


def whole(name: str, shape: Sequence[int], cards: int) -> P:
    return P()


def longest_axis(name: str, shape: Sequence[int], cards: int) -> P:
    even = [axis for axis, extent in enumerate(shape) if extent % cards == 0]
    return P(*[None] * max(even, key=shape.__getitem__), "cards") if even else P()


def heads_and_hidden_units(name: str, shape: Sequence[int], cards: int) -> P:
    """A layer's first products split their outputs, and its last ones their inputs."""
    *_, layer, kind = ["", *name.split("/")]
    if layer in ("query", "key", "value", "up"):
        axis = int(kind == "kernel")
    elif layer in ("out", "down") and kind == "kernel":
        axis = 0
    else:
        return P()
    return P(*[None] * axis, "cards") if shape[axis] % cards == 0 else P()


@dataclasses.dataclass(frozen=True)
class Strategy:
    batch: P
    parameter: Callable[[str, Sequence[int], int], P]  # Adam's moments lie as their parameter does.

    def shardings(self, state: Any, devices: Sequence[jax.Device]) -> tuple[Any, NamedSharding]:
        """Those of the state, and that of a batch."""
        mesh = Mesh(devices, ("cards",))

        def of(path: Any, x: Any) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            return NamedSharding(mesh, self.parameter(name, x.shape, mesh.size))

        return jax.tree.map_with_path(of, state), NamedSharding(mesh, self.batch)


STRATEGIES = {
    "data parallel": Strategy(P("cards"), whole),
    "fully sharded": Strategy(P("cards"), longest_axis),
    "tensor parallel": Strategy(P(), heads_and_hidden_units),
}


def train(
    model: transformer.Transformer, strategy: Strategy, devices: Sequence[jax.Device], steps: int
) -> tuple[training.State, list[float]]:
    """Returns the last state, and the loss at each step."""
    initial = lambda: training.initial_state(transformer.initial_params(model))
    of_state, of_batch = strategy.shardings(jax.eval_shape(initial), devices)
    step = jax.jit(
        functools.partial(training.step, functools.partial(transformer.loss, model)),
        out_shardings=(of_state, None),
        donate_argnums=0,
    )
    # Each card makes only its own part of the state, and is sent only its own part of a batch.
    state, losses = jax.jit(initial, out_shardings=of_state)(), []
    for batch in transformer.batches(model, steps):
        tokens = jax.make_array_from_callback(batch.shape, of_batch, batch.__getitem__)
        state, loss = step(state, tokens)
        losses.append(loss)
    return state, [float(loss) for loss in losses]


def main() -> None:
    devices = jax.devices("npu")
    for name, strategy in STRATEGIES.items():
        state, losses = train(transformer.Transformer(heads=8), strategy, devices, steps=30)
        held = sum(x.addressable_data(0).nbytes for x in jax.tree.leaves(state))
        print(
            f"{name:15}  loss {losses[0]:.4f} -> {losses[-1]:.4f}"
            f"  {held / 1e6:.1f} MB of state on each of {len(devices)} cards"
        )


if __name__ == "__main__":
    main()
