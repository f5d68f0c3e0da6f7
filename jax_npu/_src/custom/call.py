"""A call of a user's aclnn operator, as the parameter of a JAX primitive."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_npu._src.custom import arguments, packages, signatures


@dataclasses.dataclass(frozen=True, repr=False)
class Call:
    """All of a call but its arrays. jax_internals/aclnn.py lowers it."""

    name: str
    given: tuple[Any, ...]  # The arguments, parted from their arrays.
    whole: tuple[Any, ...]  # With the results in their places.
    aliases: tuple[tuple[int, int], ...]
    signature: signatures.Signature | None
    reference: Callable[..., Any] | None

    def __repr__(self) -> str:
        return self.name

    def configuration(self) -> str | None:
        """None if the reference is to run."""
        operator = packages.find(self.name)
        if operator is None and self.reference:
            return None
        if operator is None and self.signature is None:
            raise NotImplementedError(f"{packages.absence(self.name)}, and it has no `reference`")
        if operator and self.signature is not None:
            packages.require_agreement(self.name, operator, self.signature)
        signature = operator.signature if operator and self.signature is None else self.signature
        if signature is None:
            raise ValueError(f"no installed header declares {self.name}: pass its `signature`")
        return arguments.configuration(self.name, signature, self.whole, dict(self.aliases))

    def by_reference(self, results: Sequence[Any], *arrays: jax.Array) -> list[jax.Array]:
        assert self.reference is not None
        computed = jax.tree.leaves(self.reference(*arguments.rejoin(self.given, arrays)))
        computed = list(map(jnp.asarray, computed))
        if (found := types_of(computed)) != types_of(results):
            raise TypeError(f"the reference of {self.name} gives {found}, for {types_of(results)}")
        return computed


def types_of(arrays: Sequence[Any]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
