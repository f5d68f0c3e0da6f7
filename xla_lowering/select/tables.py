"""The tables that the modules of this package add their rules and finders to."""

from __future__ import annotations

import functools
from collections.abc import Callable

from xla_lowering.ir.matching import Finders
from xla_lowering.ir.value import Rule, Rules
from xla_lowering.target import Target


class Selections(Rules):
    """Some of its rules ask the target, which they take first."""

    def __init__(self) -> None:
        super().__init__()
        self._asking: set[Rule] = set()

    def asking(self, *ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self._asking.add(rule)
            return self(*ops)(rule)

        return register

    def given(self, target: Target) -> Rules:
        bound = {rule: functools.partial(rule, target) for rule in self._asking}
        return Rules({op: [bound.get(rule, rule) for rule in self[op]] for op in self})


class Declined(Exception):
    """Says why the library's operator cannot take an op."""


def require(holds: object, reason: str) -> None:
    """For what an operator must do to compute the op. What is legal is in its record."""
    if not holds:
        raise Declined(reason)


# A composite, on the library's operator for it. These come before fusion.
offers = Selections()
# A primitive that fusion has left, on the library's operators.
selects = Selections()
# Several such primitives in one launch. The pairs come second, lest they take an idiom apart.
idioms = Finders()
pairs = Finders()
# The pairs that go before fusion, which would spend a kernel on a bias that has no neighbour.
biases = Finders()
