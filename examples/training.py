"""The Optax training loop that the transformer and the CNN share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import optax

Loss = Callable[[Any, Any], jax.Array]  # Of the parameters and a batch.
State = tuple[Any, optax.OptState]  # The parameters, and Adam's moments.

OPTIMIZER = optax.adam(1e-3)


def initial_state(params: Any) -> State:
    return params, OPTIMIZER.init(params)


def step(loss: Loss, state: State, batch: Any) -> tuple[State, jax.Array]:
    """One step of Adam. Returns the new state, and the loss before the step."""
    params, moments = state
    value, gradients = jax.value_and_grad(loss)(params, batch)
    updates, moments = OPTIMIZER.update(gradients, moments)
    return (optax.apply_updates(params, updates), moments), value


def train(loss: Loss, params: Any, batches: Iterable[Any]) -> list[float]:
    """Returns the loss on each batch. `params` is donated."""
    jitted = jax.jit(functools.partial(step, loss), donate_argnums=0)
    state, losses = jax.jit(initial_state, donate_argnums=0)(params), []
    for batch in batches:
        state, value = jitted(state, batch)
        losses.append(value)
    return [float(value) for value in losses]


def print_curve(losses: list[float]) -> None:
    for index in [*range(0, len(losses) - 1, 10), len(losses) - 1]:
        print(f"step {index + 1:3}  loss {losses[index]:.4f}")
