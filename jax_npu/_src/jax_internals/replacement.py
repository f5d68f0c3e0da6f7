"""Replaces a function of JAX for the calls that concern the NPU, and for no others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from jax_npu._src.backend import PLATFORM


def is_npu(x: Any) -> bool:
    """Whether `x` is the NPU's client, or one of its devices."""
    return getattr(x, "platform", None) == PLATFORM


def is_on_npu(x: Any) -> bool:
    """Whether `x` is an array on one or more NPUs."""
    is_array = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
    return is_array and is_npu(next(iter(x.sharding.device_set)))


class Replacement:
    """A call with an argument that `selects` accepts goes to `ours`, with JAX's function first.

    Any other call reaches JAX's function as it was made, whatever that function's signature has
    become. Making a replacement changes nothing, and fails if the function is gone.
    """

    def __init__(
        self, owner: Any, name: str, selects: Callable[[Any], bool], ours: Callable[..., Any]
    ) -> None:
        usual = getattr(owner, name)

        @functools.wraps(usual)
        def either(*args: Any, **kwargs: Any) -> Any:
            if any(map(selects, (*args, *kwargs.values()))):
                return ours(usual, *args, **kwargs)
            return usual(*args, **kwargs)

        self.apply = functools.partial(setattr, owner, name, either)
        self.undo = functools.partial(setattr, owner, name, usual)
