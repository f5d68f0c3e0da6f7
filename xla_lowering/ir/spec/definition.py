"""An op is defined by a function with the signature of its rules, which says if a node is sound."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import OPS, Type

Outputs = tuple[Type, ...]
Regions = tuple[Graph, ...]
Axes = tuple[int, ...]


class Level(enum.IntEnum):
    """Lowering leaves no op of a level above its own."""

    STEP = 0  # What a Program is made of.
    PRIMITIVE = 1  # What fusion and selection take.
    STRUCTURED = 2  # What is imported or recognised, and then selected or decomposed whole.


class Definition(NamedTuple):
    level: Level
    is_sound: Callable[..., bool]


def defining(level: Level) -> Callable[..., Callable[[Callable[..., bool]], None]]:
    def defines(*ops: str) -> Callable[[Callable[..., bool]], None]:
        return lambda is_sound: OPS.update(dict.fromkeys(ops, Definition(level, is_sound)))

    return defines
