"""Replays a plan on addresses alone: no step may read bytes that have since been overwritten.
Nor may it touch what a side stream has yet to write, or write what one has yet to read.

It knows nothing of lives or merges, and so is a second opinion on `storage` and `arena`.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Hashable
from typing import NamedTuple

from xla_lowering.ir.value import Value
from xla_lowering.plan.lanes import lane_of
from xla_lowering.plan.schedule import in_place_pairs, owner_of
from xla_lowering.plan.storage import Buffer, Plan
from xla_lowering.program import Lane


class BadPlan(AssertionError):
    pass


class Place(NamedTuple):
    space: Hashable
    start: int
    end: int

    @staticmethod
    def of(buffer: Buffer) -> Place:
        start = 0 if buffer.home else buffer.offset
        return Place(
            (buffer.host or buffer).home or ("arena", buffer.pinned), start, start + buffer.nbytes
        )

    def overlaps(self, other: Place) -> bool:
        return self.space == other.space and max(self.start, other.start) < min(self.end, other.end)


class Flight(NamedTuple):
    step: Value
    reads: list[Place]
    writes: list[Place]


class Memory:
    """What each place holds."""

    def __init__(self, writable: set[Hashable]) -> None:
        self._writable = writable
        self._places: dict[Hashable, list[Place]] = collections.defaultdict(list)
        self._contents: dict[Place, Hashable] = {}
        self.flights: dict[Lane, list[Flight]] = collections.defaultdict(list)

    def _claim(self, place: Place, by: Value, to_write: bool) -> None:
        for step, reads, writes in (each for lane in self.flights.values() for each in lane):
            if any(map(place.overlaps, writes + reads * to_write)):
                raise BadPlan(f"{by} at {by.source} uses {place} while {step} still does")

    def give(self, place: Place, contents: Hashable) -> None:
        if place.start == place.end:
            return
        places = self._places[place.space]
        end = first = bisect.bisect(places, place.end - 1, key=lambda other: other.start)
        while first and places[first - 1].overlaps(place):
            first -= 1
            del self._contents[places[first]]
        places[first:end], self._contents[place] = [place], contents

    def write(self, place: Place, contents: Hashable, by: Value) -> None:
        if place.start < place.end and place.space not in self._writable:
            raise BadPlan(f"{by} at {by.source} writes to {place.space}, which is not its own")
        self._claim(place, by, to_write=True)
        self.give(place, contents)

    def read(self, place: Place, contents: Hashable, by: Value) -> None:
        self._claim(place, by, to_write=False)
        if place.start < place.end and (found := self._contents.get(place)) != contents:
            raise BadPlan(f"{by} at {by.source} wants {contents}, but {place} holds {found}")

    def copy(self, to: Place, origin: Place, contents: Hashable, by: Value) -> None:
        self.read(origin, contents, by)
        if to[:2] != origin[:2]:
            if to.overlaps(origin):
                raise BadPlan(f"{by} at {by.source} copies {origin} to {to}, which overlaps it")
            self.write(to, contents, by)


def verify_plan(plan: Plan) -> None:
    overwritten = [("parameter", i) for i in plan.returns_in.values()]
    memory = Memory(
        {
            ("arena", False),
            ("arena", True),
            *overwritten,
            *(buffer.home for buffer in plan.destinations),
        }
    )
    for x in (*plan.graph.parameters, *(x for x in plan.graph.nodes if x.op == "constant")):
        memory.give(Place.of(plan.buffer_of(x)), (x, 0))
    for step in plan.steps:
        if step.op == "wait":
            flights = memory.flights[step.attrs["lane"]]
            del flights[: max(len(flights) - step.attrs["pending"], 0)]
        else:
            _run(plan, step, memory)
    if left := [flight.step for lane in memory.flights.values() for flight in lane]:
        raise BadPlan(f"nothing waits for {left[0]} at {left[0].source}")
    sources = [Place.of(plan.buffer_of(x)) for x in plan.graph.results]
    ends = [Place.of(buffer) for buffer in plan.destinations]
    for i, buffer in plan.staging.items():
        x = plan.graph.results[i]
        memory.copy(Place.of(buffer), sources[i], owner_of(x), x)
        sources[i] = Place.of(buffer)
    for x, to, origin in zip(plan.graph.results, ends, sources):
        memory.copy(to, origin, owner_of(x), x)
    for x, place in zip(plan.graph.results, ends):
        memory.read(place, owner_of(x), x)


def _run(plan: Plan, step: Value, memory: Memory) -> None:
    inputs = [Place.of(plan.buffer_of(x)) for x in step.operands]
    outputs = [Place.of(buffer) for buffer in plan.outputs_of(step)]
    pairs = in_place_pairs(step)
    for output, i in pairs:
        memory.copy(outputs[output], inputs[i], owner_of(step.operands[i]), step)
    for output, i in pairs:
        inputs[i] = outputs[output]
    for x, place in zip(step.operands, inputs):
        memory.read(place, owner_of(x), step)

    scratch = [Place.of(each[step]) for each in (plan.scratch, plan.pinned_scratch) if step in each]
    written = [*outputs, *scratch]
    allowed = {*pairs, *step.attrs.get("overwritable", ())}
    for output, to in enumerate(written):
        for i, (x, place) in enumerate(zip(step.operands, inputs)):
            if not to.overlaps(place):
                continue
            in_step = (
                step.attrs.get("elementwise")
                and x.layout.is_dense
                and x.nbytes == to.end - to.start
            )
            if to != place or not (in_step or (output, i) in allowed):
                raise BadPlan(f"{step} at {step.source} overwrites {x} while it reads it")
        memory.write(to, (step, output), step)
    for output, place in enumerate(outputs):
        memory.read(place, (step, output), step)
    if lane := lane_of(step):
        memory.flights[lane].append(Flight(step, inputs, outputs))
    for region in plan.regions.get(step, ()):
        verify_plan(region)
