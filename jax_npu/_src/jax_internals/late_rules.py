"""Lowering rules for primitives whose modules are slow to import, such as Pallas.

To name such a primitive, every JAX program would have to import its module. So its rule is
registered when JAX first looks for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jax._src.interpreters import mlir


class _Rules(dict[Any, Any]):
    """A platform's lowering rules, by primitive."""

    def __init__(self, platform: str, known: dict[Any, Any]) -> None:
        super().__init__(known)
        self._platform = platform
        self.by_name: dict[str, Callable[..., Any]] = {}

    def __contains__(self, primitive: Any) -> bool:
        if primitive.name in self.by_name and not super().__contains__(primitive):
            mlir.register_lowering(primitive, self.by_name[primitive.name], self._platform)
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401


def register_by_name(name: str, rule: Callable[..., Any], platform: str) -> None:
    rules = mlir._platform_specific_lowerings[platform]
    if not isinstance(rules, _Rules):
        rules = mlir._platform_specific_lowerings[platform] = _Rules(platform, rules)
    rules.by_name[name] = rule
