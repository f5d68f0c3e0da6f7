"""Whole programs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks import torch_models
from benchmarks.workload import Builder, Workload, integers, normal
from examples import cnn, gpt2, resnet, training, transformer

GPT2, PROMPT, CAPACITY = "openai-community/gpt2", 128, 256


def _forward(
    caches: Any, params: Any, tokens: jax.Array, start: jax.Array
) -> tuple[Any, jax.Array]:
    logits, caches = gpt2.forward(params, tokens, caches, start)
    return caches, logits


def gpt2_prefill() -> Workload:
    params, model = gpt2.load(GPT2), torch_models.gpt2(GPT2)
    args = gpt2.empty_caches(params, PROMPT), params, integers(50257, PROMPT), np.int32(0)
    in_torch = lambda tokens: model(tokens[None]).logits[0]
    return Workload(_forward, args, in_torch, stateful=True, tolerance=1e-4)


def gpt2_decode() -> Workload:
    params, model, prompt = gpt2.load(GPT2), torch_models.gpt2(GPT2), integers(50257, PROMPT)
    _, caches = gpt2.forward(params, prompt, gpt2.empty_caches(params, CAPACITY), 0)
    past = model(torch.from_numpy(prompt)[None]).past_key_values

    def in_torch(token: torch.Tensor) -> torch.Tensor:
        logits = model(token[None], past_key_values=past).logits[0]
        past.crop(-1)
        return logits

    args = caches, params, prompt[:1], np.int32(PROMPT)
    return Workload(_forward, args, in_torch, stateful=True, tolerance=1e-4)


def resnet18(batch: int) -> Workload:
    model = torch_models.resnet18()
    in_torch = lambda images: model(images.permute(0, 3, 1, 2)).logits
    args = resnet.load(), normal(batch, 224, 224, 3)
    return Workload(resnet.forward, args, in_torch, tolerance=1e-4)


def training_step(example: ModuleType, model: Any) -> Workload:
    step = partial(training.step, partial(example.loss, model))
    args = training.initial_state(example.initial_params(model)), next(example.batches(model, 1))
    return Workload(step, args, stateful=True, tolerance=1e-3)


def _recurrent(
    run: Callable[..., Any], layer: torch.nn.RNNBase, steps: int, batch: int
) -> Workload:
    """Gives `run` and torch's `layer` the same weights."""
    gates, width = layer.weight_ih_l0.shape
    w, u, bias = normal(3, width, gates) / np.float32(width**0.5)
    layer.requires_grad_(False)
    for parameter, value in zip(layer.parameters(), (w.T, u.T, bias[0], 0 * bias[0])):
        parameter.copy_(torch.from_numpy(value))
    args = normal(steps, batch, width, seed=1), w, u, bias[0]
    return Workload(run, args, lambda xs, *_: layer(xs)[0], tolerance=1e-4)


def lstm(steps: int = 256, batch: int = 16, width: int = 128) -> Workload:
    def run(xs: jax.Array, w: jax.Array, u: jax.Array, bias: jax.Array) -> jax.Array:
        def cell(state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
            h, c = state
            i, f, g, o = jnp.split(x @ w + h @ u + bias, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return jax.lax.scan(cell, (jnp.zeros((batch, width)),) * 2, xs)[1]

    return _recurrent(run, torch.nn.LSTM(width, width), steps, batch)


def gru(steps: int = 256, batch: int = 32, width: int = 256) -> Workload:
    def run(xs: jax.Array, w: jax.Array, u: jax.Array, bias: jax.Array) -> jax.Array:
        def cell(h: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            x_reset, x_update, x_new = jnp.split(x @ w + bias, 3, axis=1)
            h_reset, h_update, h_new = jnp.split(h @ u, 3, axis=1)
            reset, update = jax.nn.sigmoid(x_reset + h_reset), jax.nn.sigmoid(x_update + h_update)
            h = (1 - update) * jnp.tanh(x_new + reset * h_new) + update * h
            return h, h

        return jax.lax.scan(cell, jnp.zeros((batch, width)), xs)[1]

    return _recurrent(run, torch.nn.GRU(width, width), steps, batch)


def heat_stencil(steps: int = 100, side: int = 512) -> Workload:
    def diffuse(_: jax.Array, u: jax.Array) -> jax.Array:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (u[1:-1, 1:-1] + around))

    return Workload(lambda u: jax.lax.fori_loop(0, steps, diffuse, u), (normal(side, side),))


def monte_carlo(paths: int = 65_536, steps: int = 64) -> Workload:
    def asian_option(seed: jax.Array) -> jax.Array:
        rate, volatility, dt = 0.05, 0.2, 1 / steps
        shocks = jax.random.normal(jax.random.key(seed), (paths, steps))
        returns = (rate - volatility**2 / 2) * dt + volatility * dt**0.5 * shocks
        prices = 100 * jnp.exp(jnp.cumsum(returns, axis=1))
        return jnp.exp(-rate) * jnp.maximum(prices.mean(axis=1) - 100, 0).mean()

    return Workload(asian_option, (np.int32(0),), tolerance=1e-4)


PROGRAMS: dict[str, Builder] = {
    f"GPT-2 prefill, {PROMPT} tokens": gpt2_prefill,
    "GPT-2 decode, 1 token": gpt2_decode,
    "ResNet-18, 4 images": partial(resnet18, 4),
    "transformer training step": partial(training_step, transformer, transformer.Transformer()),
    "CNN training step": partial(training_step, cnn, cnn.CNN()),
    "LSTM scan, 256 steps": lstm,
    "GRU scan, 256 steps": gru,
    "heat stencil, 100 steps": heat_stencil,
    "Monte Carlo, 4M draws": monte_carlo,
}
