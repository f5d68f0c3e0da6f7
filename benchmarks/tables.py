"""Figures as Markdown."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Target(NamedTuple):
    what: str
    measured: str
    goal: str
    met: bool


@dataclasses.dataclass
class Section:
    title: str
    header: Sequence[str]
    rows: list[Sequence[str]] = dataclasses.field(default_factory=list)
    targets: list[Target] = dataclasses.field(default_factory=list)
    speedups: dict[str, float] = dataclasses.field(default_factory=dict)  # For the chart.

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows)]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        lines = [
            " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in (self.header, rule, *self.rows)
        ]
        return f"### {self.title}\n\n" + "".join(f"| {line} |\n" for line in lines)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def size(count: int) -> str:
    return f"{count / 1e6:,.{0 if count >= 1e8 else 1 if count >= 1e6 else 3}f} MB"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def at_least(what: str, ratio: float, goal: float) -> Target:
    return Target(what, times(ratio), f"at least {goal:g}x", ratio >= goal)


def at_most(what: str, ratio: float, goal: float) -> Target:
    return Target(what, times(ratio), f"at most {goal:g}x", ratio <= goal)


def speed_targets(what: str, speedups: Iterable[float], mean: float, worst: float) -> list[Target]:
    ratios = list(speedups)
    return [
        at_least(f"{what}, geometric mean", statistics.geometric_mean(ratios), mean),
        at_least(f"{what}, worst", min(ratios), worst),
    ]


def summary(sections: Iterable[Section]) -> Section:
    targets = [target for section in sections for target in section.targets]
    rows = [(*target[:3], "yes" if target.met else "**no**") for target in targets]
    return Section("Targets", ("", "Measured", "Target", "Met"), rows)
