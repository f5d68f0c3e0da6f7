"""What a program is compiled for: a chip, and a release of CANN."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

from xla_lowering.target.chip import Chip
from xla_lowering.target.chips import DEFAULT_CHIP
from xla_lowering.target.kernel import Kernel
from xla_lowering.target.spec import OPERATORS, kernels_of
from xla_lowering.target.trace import NEWEST, Release


@dataclasses.dataclass(frozen=True)
class Target:
    chip: Chip = DEFAULT_CHIP
    release: str | None = None  # As in "CANN 8.5.0". None is the newest.
    missing: frozenset[str] = frozenset()  # The operators that its libraries do not export.
    fuses: bool = False
    replays_graphs: bool = True
    is_deterministic: bool = False  # Each run must give the same bits.
    may_use_host: bool = True  # For what the card too can compute, but more slowly.

    def has(self, *operators: str) -> bool:
        return self.missing.isdisjoint(operators)

    @functools.cached_property
    def _version(self) -> Release:
        """An unknown one counts as old."""
        if self.release is None:
            return NEWEST
        return tuple(map(int, re.findall(r"\b\d+\b", self.release)))

    def is_at_least(self, *version: int) -> bool:
        """For a form that an operator gained later."""
        return self.release is None or self._version >= version

    def refusal(self, operator: str, arguments: Sequence[Any]) -> str | None:
        """Returns why a call is not legal here, or None if it is."""
        if not self.has(operator):
            return f"{self.release or 'CANN'} lacks {operator}"
        return OPERATORS[operator].refusal(arguments)

    def kernels_of(self, operator: str, arguments: Sequence[Any]) -> list[Kernel]:
        return kernels_of(operator, arguments, self._version)

    def seconds(self, operator: str, arguments: Sequence[Any]) -> float:
        """The card's time for one call."""
        return sum(map(self.chip.seconds, self.kernels_of(operator, arguments)))
