"""Trains a small causal transformer, in Flax and Optax, to continue arithmetic progressions."""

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


class Block(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        width = x.shape[-1]
        x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x), mask=mask)
        hidden = nn.gelu(nn.Dense(4 * width, name="up")(nn.LayerNorm()(x)))
        return x + nn.Dense(width, name="down")(hidden)


class Transformer(nn.Module):
    vocabulary: int = 256
    length: int = 64
    width: int = 128
    heads: int = 4
    layers: int = 2

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """The logits of the token that follows each of `tokens`, a [batch, length] array."""
        positions = self.param("positions", nn.initializers.normal(0.02), (self.length, self.width))
        x = nn.Embed(self.vocabulary, self.width)(tokens) + positions
        mask = nn.make_causal_mask(tokens, dtype=bool)
        for _ in range(self.layers):
            x = Block(self.heads)(x, mask)
        return nn.Dense(self.vocabulary)(nn.LayerNorm()(x))


def initial_params(model: Transformer) -> Any:
    return jax.jit(model.init)(jax.random.key(0), jnp.zeros((1, model.length), jnp.int32))


def loss(model: Transformer, params: Any, tokens: jax.Array) -> jax.Array:
    logits = model.apply(params, tokens[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


def batches(model: Transformer, steps: int, size: int = 8) -> Iterator[np.ndarray]:
    """Each row counts up from a random start, in a random stride."""
    rng = np.random.default_rng(0)
    for _ in range(steps):
        start, stride = (
            rng.integers(model.vocabulary, size=(size, 1)),
            rng.integers(1, 4, (size, 1)),
        )
        yield ((start + stride * np.arange(model.length + 1)) % model.vocabulary).astype(np.int32)


def train(model: Transformer, steps: int = 100) -> list[float]:
    objective = functools.partial(loss, model)
    return training.train(objective, initial_params(model), batches(model, steps))


if __name__ == "__main__":
    with jax.default_device(jax.devices("npu")[0]):
        training.print_curve(train(Transformer()))
