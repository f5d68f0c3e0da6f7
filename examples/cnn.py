"""Trains a small CNN, in Flax and Optax, to tell the direction of stripes in noisy images."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from examples import training


class CNN(nn.Module):
    side: int = 28
    channels: tuple[int, ...] = (32, 64)
    hidden: int = 128
    classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """The logits of each image in a [batch, side, side, 1] array."""
        for channels in self.channels:
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), strides=(2, 2))
        x = nn.relu(nn.Dense(self.hidden)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes)(x)


def initial_params(model: CNN) -> Any:
    return jax.jit(model.init)(jax.random.key(0), jnp.zeros((1, model.side, model.side, 1)))


def loss(model: CNN, params: Any, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    images, labels = batch
    logits = model.apply(params, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def batches(model: CNN, steps: int, size: int = 32) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    y, x = np.mgrid[: model.side, : model.side]
    for _ in range(steps):
        labels = rng.integers(model.classes, size=size, dtype=np.int32)
        angle = np.pi * labels[:, None, None] / model.classes
        phase = rng.uniform(0, 2 * np.pi, (size, 1, 1))
        stripes = np.sin(x * np.cos(angle) + y * np.sin(angle) + phase)
        images = stripes + rng.normal(size=stripes.shape)
        yield images[..., None].astype(np.float32), labels


def train(model: CNN, steps: int = 100) -> list[float]:
    objective = functools.partial(loss, model)
    return training.train(objective, initial_params(model), batches(model, steps))


if __name__ == "__main__":
    with jax.default_device(jax.devices("npu")[0]):
        training.print_curve(train(CNN()))
