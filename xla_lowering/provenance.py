"""Where a Program's memory and its slow paths are in the user's source, for the report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.ir.value import Type
from xla_lowering.program import Step

INTERPRETED = "interpreted_pallas"
# The causes for which a Pallas kernel is interpreted on purpose.
ASKED_TO_INTERPRET, UNFUSED = "it has interpret=True", "fusion is off"
_PARENTHESES = str.maketrans("[]", "()")


def interpreted_scope(kernel: str, cause: str) -> str:
    """Returns the scope of an interpreted Pallas kernel's ops, by which the report finds them."""
    return INTERPRETED + "".join(f"[{x.translate(_PARENTHESES)}]" for x in (kernel, cause))


class Array(NamedTuple):
    type: Type
    source: str


class Temporary(NamedTuple):
    """An array in the card's arena, which is held from one step to another."""

    array: Array
    first: Step
    last: Step


class Note(NamedTuple):
    """Says that a formula runs op by op."""

    formula: str
    reason: str
    source: str
    steps: frozenset[str]  # The sources of its ops, which give its cost.


class Provenance(NamedTuple):
    argument_names: Sequence[str]
    results: Sequence[Array]
    temporaries: Sequence[Temporary]
