"""Fits a Gaussian process on the NPU, and plots it. One Pallas kernel makes its predictions."""

from __future__ import annotations

import argparse
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import pallas as pl
from jax.scipy.linalg import cho_solve, solve_triangular
from matplotlib.figure import Figure

import jax_npu

NOISE, BLOCK = 0.3, 32


class Scales(NamedTuple):
    signal: jax.Array
    length: jax.Array
    noise: jax.Array


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x) + x / 3


def observations(count: int) -> tuple[np.ndarray, np.ndarray]:
    """There are none between 0 and 2."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 3, count)
    x += 2 * (x > 0)
    return np.float32(x), np.float32(rng.normal(truth(x), NOISE))


def correlation(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.exp(-jnp.square(a[:, None] - b) / 2)


def cholesky(scales: Scales, x: jax.Array) -> jax.Array:
    covariance = scales.signal**2 * correlation(x / scales.length, x / scales.length)
    return jnp.linalg.cholesky(covariance + scales.noise**2 * jnp.eye(len(x)))


def loss(logs: Scales, x: jax.Array, y: jax.Array) -> jax.Array:
    """The negative log of the marginal likelihood, less a constant."""
    low = cholesky(jax.tree.map(jnp.exp, logs), x)
    return (
        jnp.square(solve_triangular(low, y, lower=True)).sum() / 2 + jnp.log(low.diagonal()).sum()
    )


@jax.jit
def fit(x: jax.Array, y: jax.Array) -> Scales:
    adam, logs = optax.adam(0.1), Scales(*jnp.zeros(3))

    def step(_: int, carry: tuple) -> tuple:
        logs, state = carry
        updates, state = adam.update(jax.grad(loss)(logs, x, y), state)
        return optax.apply_updates(logs, updates), state

    return jax.tree.map(jnp.exp, jax.lax.fori_loop(0, 80, step, (logs, adam.init(logs)))[0])


def weighted_correlations(at: jax.Array, x: jax.Array, weights: jax.Array) -> jax.Array:
    """`correlation(at, x) @ weights`, with no matrix in memory."""

    def kernel(at: jax.Ref, x: jax.Ref, weights: jax.Ref, out: jax.Ref) -> None:
        out[...] = jnp.sum(correlation(at[...], x[...]) * weights[...], axis=1)

    some, whole = pl.BlockSpec((BLOCK,), lambda i: (i,)), pl.BlockSpec(x.shape, lambda i: (0,))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(at.shape, at.dtype),
        grid=(pl.cdiv(len(at), BLOCK),),
        in_specs=[some, whole, whole],
        out_specs=some,
        name="weighted_correlations",
    )(at, x, weights)


@jax.jit
def predict(scales: Scales, x: jax.Array, y: jax.Array, at: jax.Array) -> tuple[jax.Array, ...]:
    """The mean and the standard deviation of the function."""
    low, variance = cholesky(scales, x), scales.signal**2
    x, at = x / scales.length, at / scales.length
    mean = variance * weighted_correlations(at, x, cho_solve((low, True), y))
    explained = jnp.square(solve_triangular(low, variance * correlation(x, at), lower=True)).sum(0)
    return mean, jnp.sqrt(jnp.maximum(variance - explained, 0))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=400)
    parser.add_argument("--plot", default="gaussian_process.png", help="the file to write")
    options = parser.parse_args(arguments)
    if options.points < 1:
        parser.error("--points must be at least 1")

    (x, y), at = observations(options.points), np.linspace(-5, 6, 300, dtype=np.float32)
    with jax.default_device(jax.devices("npu")[0]):
        scales = fit(x, y)
        mean, deviation = map(np.asarray, predict(scales, x, y, at))
    print(*(f"{name} {value:.2f}" for name, value in scales._asdict().items()), sep=", ")
    print(jax_npu.explain(predict, scales, x, y, at, target="Ascend910B3"))

    figure = Figure(figsize=(8, 4), layout="tight")
    axes = figure.subplots()
    axes.plot(x, y, ".", color="silver", markersize=3, label="observations")
    axes.plot(at, truth(at), "k--", linewidth=1, label="truth")
    axes.plot(at, mean, label="mean")
    axes.fill_between(at, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="95%")
    axes.legend()
    figure.savefig(options.plot)
    print(f"The plot is in {options.plot}.")


if __name__ == "__main__":
    main()
