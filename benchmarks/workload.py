"""What is measured."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Workload:
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    torch: Callable[..., Any] | None = None
    """The same work in torch. It is given the arguments that are arrays, as tensors."""
    stateful: bool = False
    """`fn` returns (state, result). The state is donated, and is the next call's first argument."""
    tolerance: float = 1e-5
    """The largest error in a result, as a share of its largest element."""
    comparable: Callable[[Any], Any] = lambda result: result
    """What is compared in place of a result that is not unique. It is not timed."""


Builder = Callable[[], Workload]


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def integers(limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(limit, size=shape, dtype=np.int32)
