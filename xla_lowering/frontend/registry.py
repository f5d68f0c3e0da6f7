"""The tables of import rules. A rule takes an `Op` and its operands, and returns its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from xla_lowering.ir.value import Value

Rule = Callable[..., Value | Sequence[Value]]
_Rule = TypeVar("_Rule", bound=Rule)


class Table(dict[str, Rule]):
    def __call__(self, *names: str) -> Callable[[_Rule], _Rule]:
        def register(rule: _Rule) -> _Rule:
            # A rule may override an earlier one in its own file. Files load in no fixed order.
            files = {self[name].__module__ for name in names if name in self}
            assert files <= {rule.__module__}, f"one of {names} has rules in two files"
            self.update(dict.fromkeys(names, rule))
            return rule

        return register


# By name, less the prefix "stablehlo.".
imports = Table()
# By `call_target_name`.
custom_calls = Table()
ANY_HANDLER = ""  # Its rule takes the targets that have none.
# By name. Without a rule, or if it returns NotImplemented, a composite is its decomposition.
composites = Table()
