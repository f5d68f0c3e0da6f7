"""The inputs of a trial, and how far a kernel's answers may be from its twin's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from jax_npu._src.trials.trial import Trial
from xla_lowering.ir.dtypes import BOOL, BY_NAME, F16, F32, DType

# A large array repeats this many random elements. No tile's length shares a factor with a prime.
_PERIOD = 65521
_TOLERANCES = {"bf16": 1.6e-2, "f16": 2e-3, "f32": 2e-5}
_CHUNK = 1 << 20


def _specials(dtype: DType, may_cancel: bool) -> np.ndarray:
    if dtype.is_float:
        # If two large ones cancelled, a sum would depend on its order, and no nudge would show it.
        large = [200, -230] if dtype is F16 else [3e9, -4.1e9]
        sizes = [0, 0.5, 1, 2.5, 90, math.inf]
        if may_cancel:
            large, sizes = [], [x for x in sizes if x != 90]
        return np.array([math.nan, *large, *sizes, *np.negative(sizes)], dtype.numpy)
    ends = [] if dtype is BOOL else [dtype.lowest, dtype.highest, 2, dtype.bits, -1]
    return np.array([0, 1, *ends]).astype(dtype.numpy)


def _ordinary(rng: np.random.Generator, dtype: DType, count: int, is_tame: bool) -> np.ndarray:
    """Roots and logarithms need tame floats, and comparisons of indices need tame integers."""
    if dtype is BOOL:
        return rng.random(count) < 0.5
    if dtype.is_float:
        drawn = rng.uniform(0.05, 1, count) if is_tame else rng.normal(size=count)
        return drawn.astype(dtype.numpy)
    if is_tame:
        return rng.integers(0, 7, count, dtype.numpy)
    wide = rng.integers(dtype.lowest, dtype.highest, count, dtype.numpy, endpoint=True)
    return wide >> rng.integers(0, dtype.bits, count, dtype.numpy)  # Of every magnitude.


class Sample(NamedTuple):
    """One set of inputs."""

    trial: Trial
    seed: int

    def inputs(self, nudge: int = 0) -> list[np.ndarray]:
        """A `nudge` moves each ordinary float by about a rounding error, in its own direction."""
        trial, seed = self
        rng, directions = np.random.default_rng(seed), np.random.default_rng([seed, nudge])
        largest = max((math.prod(x.shape) for x in trial.parameters), default=0)
        arrays = []
        for x in trial.parameters:
            (dtype, shape), size = x.type, math.prod(x.shape)
            if x.limit is not None:
                arrays.append(rng.integers(0, x.limit, shape, dtype.numpy, endpoint=True))
                continue
            block = _ordinary(rng, dtype, min(size, _PERIOD), is_tame=seed % 2 == 1)
            if nudge and dtype.is_float:
                eps = float(ml_dtypes.finfo(BY_NAME[trial.coarsest].numpy).eps)
                step = eps * (16 if trial.coarsest == F32.name else 1)
                block = block * directions.choice([1 - step, 1 + step], block.size)
            array = np.resize(block.astype(dtype.numpy), size)
            if trial.diagonal and not arrays:
                (batch, n), (stride, step), offset = trial.diagonal
                array[np.add.outer(np.arange(batch) * stride, np.arange(n) * step) + offset] += n
            # One NaN would be all of a row's answer, or through a scalar all of the kernel's.
            if seed >= 4 or (seed >= 2 and size == largest):
                count = min(rng.binomial(size, 1 / (1 + trial.columns)), _PERIOD)
                specials = _specials(dtype, trial.may_cancel)
                array[rng.integers(size, size=count)] = rng.choice(specials, count)
            arrays.append(array.reshape(shape))
        return arrays


def samples(trial: Trial) -> list[Sample]:
    """It takes many of a small kernel's to bring its special values together."""
    if not trial.takes_specials:
        return [Sample(trial, seed) for seed in range(2)]
    rows = max(math.prod(x.shape) for x in (*trial.parameters, *trial.results)) // trial.columns
    more = min(2048 // max(rows, 1), _PERIOD // trial.columns, 27)  # A long loop's twin is slow.
    return [Sample(trial, seed) for seed in range(5 + more)]


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Zeros of either sign are one answer, and so are all NaNs."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    gaps = np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | np.isnan(a) & np.isnan(b), 0, gaps)


@np.errstate(all="ignore")
def difference(
    trial: Trial, actual: np.ndarray, expected: np.ndarray, nudged: Iterable[np.ndarray] = ()
) -> str:
    """In words, if there is one.

    Where the twin's own answer moves when its inputs are `nudged`, as in a sum that cancels or a
    comparison that nearly ties, a kernel that rounds otherwise may be as far off. Those answers
    are drawn only while some element needs one.
    """
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    tolerance = 0 if expected.dtype.kind in "biu" else _TOLERANCES[trial.coarsest]
    sizes = abs(expected[:_PERIOD].astype(np.float64))
    typical = np.median(finite) if (finite := sizes[np.isfinite(sizes)]).size else 0

    def is_off(at: slice, other: np.ndarray) -> np.ndarray:
        a, b = actual[at], expected[at]
        allowed = tolerance * (typical + np.nan_to_num(abs(b.astype(np.float64)), posinf=0))
        return _gaps(a, b) > allowed + 2 * _gaps(other.reshape(-1)[at], b)

    chunks = [slice(start, start + _CHUNK) for start in range(0, actual.size, _CHUNK)]
    wrong = np.zeros(actual.size, bool)
    for at in chunks:
        wrong[at] = actual[at].tobytes() != expected[at].tobytes()
    for other in itertools.chain([expected], nudged):
        for at in chunks:
            if wrong[at].any():
                wrong[at] &= is_off(at, other)
        if not wrong.any():
            return ""
    first = wrong.argmax()
    return f"element {first} is {actual[first]}, not {expected[first]}"
