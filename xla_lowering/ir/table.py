"""A table of rules by op, whose order does not depend on the order in which files are loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class Table(dict[str, list[_Rule]]):
    """An op's rules are tried from the highest priority to the lowest.

    Rules of equal priority are tried as they are written, so they must be written in one file.
    """

    def __init__(self, *contents: Any) -> None:
        super().__init__(*contents)
        self._priorities: dict[_Rule, int] = {}

    def add(self, op: str, rule: _Rule, priority: int) -> None:
        self._priorities[rule] = priority
        rules = self.setdefault(op, [])
        for other in rules:
            if self._priorities[other] == priority and other.__module__ != rule.__module__:
                raise ValueError(
                    f"{rule.__name__} in {rule.__module__} and {other.__name__} in "
                    f"{other.__module__} both take {op}: give one of them a priority"
                )
        rules.append(rule)
        rules.sort(key=self._priorities.__getitem__, reverse=True)
