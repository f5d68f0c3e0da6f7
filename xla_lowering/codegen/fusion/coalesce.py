"""Merges steps into bunches in one pass, without ever making a cycle.

A bunch is open until another needs it, and can take in any step while it is: nothing waits for it.
From then on it has a time, later than that of all it needs, and takes only steps that could run by
then.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Container, Iterable, Sequence
from typing import Literal, NamedTuple

from xla_lowering.codegen.fusion.group import Domain
from xla_lowering.codegen.fusion.statements import Statement
from xla_lowering.ir.value import Value

_MOMENT = 2.0**-12
Kind = Literal["scatter", "scan", "lookup"]  # These share a nest with no other kind.


class Load(NamedTuple):
    """What decides whether more can be merged."""

    domain: Domain
    cost: int
    kind: Kind | None = None


@dataclasses.dataclass(eq=False)
class Step:
    """A node that does not fuse, which has no load, or the statements of a nest."""

    makes: Sequence[Value]
    needs: Sequence[Value]
    load: Load | None = None
    statements: Sequence[Statement] = ()


@dataclasses.dataclass(eq=False)
class Bunch:
    steps: list[Step]
    makes: set[Value]
    load: Load | None
    after: float = 0  # The time of the last bunch that it needs.
    time: float | None = None


class Policy(abc.ABC):
    @abc.abstractmethod
    def joined(self, step: Step, own: Load, other: Load, makes: Container[Value]) -> Load | None:
        """The load of `step`'s bunch together with one that `makes` those values, if they fit."""

    @abc.abstractmethod
    def siblings(self, step: Step) -> Iterable[Value]:
        """Values that `step` does not need, but would gain from being made with."""

    def may_go_early(self, step: Step, other: Load) -> bool:
        """Whether `step` should join a bunch that has a time, and so leave its readers behind."""
        return True


def coalesce(steps: Sequence[Step], policy: Policy) -> list[Bunch]:
    """Both the steps and the bunches come after all that they need."""
    bunch_of: dict[Value, Bunch] = {}
    clock = 0.0
    for step in steps:
        needed = list(dict.fromkeys(bunch_of[x] for x in step.needs))
        own = Bunch([step], set(step.makes), step.load)
        partners = _partners(step, own, needed, bunch_of, policy) if step.load else []
        for other in needed:
            if other in partners:
                continue
            if other.time is None and own.time is not None:
                other.time = (other.after + own.time) / 2
            elif other.time is None:
                other.time = clock = clock + 1
            own.after = max(own.after, other.time)
        if not step.load:
            own.time = own.after + _MOMENT
            clock = max(clock, own.time)
        bunch_of.update(dict.fromkeys(step.makes, own))
        if partners:
            _merge(own, partners, bunch_of)
    position = {step: i for i, step in enumerate(steps)}
    bunches = list(dict.fromkeys(bunch_of.values()))
    for bunch in bunches:
        bunch.steps.sort(key=position.__getitem__)
    return sorted(bunches, key=lambda bunch: clock + 1 if bunch.time is None else bunch.time)


def _partners(
    step: Step, own: Bunch, needed: list[Bunch], bunch_of: dict[Value, Bunch], policy: Policy
) -> list[Bunch]:
    """The bunches that `own` is to merge with. It gets the load and the time of the whole."""
    candidates = dict.fromkeys([*needed, *(bunch_of[x] for x in policy.siblings(step))])
    partners: list[Bunch] = []

    def can_precede(bunch: Bunch, time: float) -> bool:
        return time - bunch.after > _MOMENT**2 if bunch.time is None else bunch.time < time

    # Those with reductions go first, since they settle the domain.
    for other in sorted(candidates, key=lambda b: not b.load or b.load.domain.columns == 1):
        if not (own.load and other.load):
            continue
        if other.time is None:
            fits = own.time is None or can_precede(other, own.time)
        else:
            fits = own.time is None and policy.may_go_early(step, other.load)
            fits &= all(can_precede(b, other.time) for b in (*needed, *partners) if b is not other)
        if fits and (load := policy.joined(step, own.load, other.load, other.makes)):
            own.load, own.time = load, other.time or own.time
            partners.append(other)
    return partners


def _merge(own: Bunch, partners: list[Bunch], bunch_of: dict[Value, Bunch]) -> None:
    *smaller, kept = sorted([own, *partners], key=lambda bunch: len(bunch.makes))
    kept.load, kept.time = own.load, own.time
    for bunch in smaller:
        kept.after = max(kept.after, bunch.after)
        kept.steps += bunch.steps
        kept.makes |= bunch.makes
        bunch_of.update(dict.fromkeys(bunch.makes, kept))
