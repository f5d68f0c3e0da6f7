"""One program on one type, and its comparison with XLA:CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_npu._src.explain import explain
from jax_npu._src.jax_internals import PLATFORM

# A card's own approximations are not the simulator's, so these are wider than the tests'.
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-10}
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 300.0, -3e9)


@dataclasses.dataclass(frozen=True)
class Outcome:
    error: float = 0  # The worst, as a fraction of what is allowed.
    failure: str = ""


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    function: Callable[..., Any]
    dtype: str
    shapes: Sequence[tuple[int, ...]]
    edges: bool = False  # The inputs include NaN, infinities, zeros and the integers' extremes.
    slack: float = 1  # Multiplies the tolerance.

    @property
    def name(self) -> str:
        return f"{self.title} {self.dtype}"

    def inputs(self) -> list[np.ndarray]:
        rng, dtype = np.random.default_rng(0), jnp.dtype(self.dtype)
        arrays = [random_array(rng, shape, dtype) for shape in self.shapes]
        if self.edges:
            values = _edges(dtype)
            for array, edges in zip(arrays, np.meshgrid(values, values)):
                array.flat[: edges.size] = edges
        return arrays

    def kernels(self) -> list[str]:
        with jax.enable_x64():
            return explain(self.function, *self.inputs()).kernels

    def run(self) -> Outcome:
        actual, expected = self._results(PLATFORM), self._results("cpu")
        outcomes = [compare(a, b, self.slack) for a, b in zip(actual, expected, strict=True)]
        return max(outcomes, key=lambda outcome: outcome.error)

    def _results(self, platform: str) -> list[np.ndarray]:
        device = jax.devices(platform)[0]
        with jax.enable_x64(), jax.default_device(device), jax.default_matmul_precision("highest"):
            compiled, inputs = jax.jit(self.function), self.inputs()
            # The second run reuses the first one's executors, on other addresses.
            runs = [compiled(*jax.device_put(inputs, device)) for _ in range(2)]
            return [np.asarray(x) for x in jax.tree.leaves(runs)]


def random_array(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype)
        wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.asarray(wide >> rng.integers(0, limits.bits, shape, dtype))  # Of every magnitude.
    real, imaginary = rng.normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def _edges(dtype: np.dtype) -> np.ndarray:
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, limits.bits, -1 if limits.min else 2], dtype)
    with np.errstate(over="ignore"):
        return np.array(_SPECIAL).astype(dtype)


def compare(actual: np.ndarray, expected: np.ndarray, slack: float = 1) -> Outcome:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        kinds = [f"{x.dtype}{list(x.shape)}" for x in (actual, expected)]
        return Outcome(np.inf, f"the result is {kinds[0]}, not {kinds[1]}")
    if jnp.issubdtype(actual.dtype, jnp.inexact):
        a, b = actual.astype(np.complex128), expected.astype(np.complex128)
        tolerance = slack * _TOLERANCES[jnp.finfo(actual.dtype).dtype.name]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(abs(a - b) / (1 + abs(b)) / tolerance, nan=np.inf, posinf=np.inf)
        errors = np.where((a == b) | np.isnan(a) & np.isnan(b), 0, errors)
    else:
        errors = np.where(actual == expected, 0, np.inf)
    if (worst := float(errors.max(initial=0))) <= 1:
        return Outcome(worst)
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = f"{(errors > 1).sum()} of {errors.size} elements differ"
    return Outcome(worst, f"{count}; at {list(at)}: {actual[at]}, not {expected[at]}")
