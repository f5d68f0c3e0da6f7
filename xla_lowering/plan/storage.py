"""Decides which values of a graph share memory, and where in the arena the rest lie.

Every value starts with a buffer of its own, and each in-place step and each result with a copy.
Two buffers merge, and that copy goes, if no two of their values are needed at once.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from xla_lowering.ir.graph import Graph
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.value import Type, Value
from xla_lowering.plan import arena
from xla_lowering.plan.lanes import lane_of
from xla_lowering.plan.overlap import overlap
from xla_lowering.plan.schedule import Owner, bytes_of, in_place_pairs, owner_of, schedule
from xla_lowering.target import Target

_CHEAP_TO_COPY = 1 << 18  # Bytes.


class Setting(NamedTuple):
    target: Target
    pinned: frozenset[Owner] = frozenset()  # What lies in the host's memory.


class Life(NamedTuple):
    first: int  # The step that writes it.
    last: int  # The last that reads it.
    owner: Owner | None


@dataclasses.dataclass(eq=False)
class Buffer:
    nbytes: int
    lives: list[Life]
    # Memory that the graph is given: ("parameter", i), ("result", i) or ("constant", node).
    home: tuple | None = None
    writable: bool = True
    offset: int = 0  # In its host, or else in the graph's part of the arena, if it has no home.
    host: Buffer | None = None  # A result that is not written until this has died.
    pinned: bool = False  # It is in the host's memory, where there is a second arena.


def _may_overwrite(step: Value, output: int, owner: Owner) -> bool:
    """Whether `step` can write an output over an input as it reads it."""
    positions = [i for i, x in enumerate(step.operands) if owner_of(x) == owner]
    result = step.attrs["outputs"][output]
    starts = dict(in_place_pairs(step))
    if output in starts:
        if starts[output] not in positions:
            return False  # The copy that fills it comes before the step has read anything.
        if set(positions) <= set(starts.values()):
            return True  # The other outputs that start as it get their copies first.
    if step.attrs.get("elementwise"):
        return all(
            step.operands[i].type == result and step.operands[i].layout.is_dense for i in positions
        )
    return all((output, i) in step.attrs.get("overwritable", ()) for i in positions)


class Plan:
    """`returns_in[r] = p` says that the result r must end up in the memory of the parameter p.

    A loop's body that cannot compute a carry in place would copy it back on every trip. If that
    carry `may_alternate`, it gets a second buffer instead, and the two swap roles after each trip.
    """

    def __init__(
        self,
        graph: Graph,
        returns_in: Mapping[int, int],
        setting: Setting,
        may_alternate: Collection[int] = (),
    ) -> None:
        self.graph, self.returns_in, self._pinned = graph, returns_in, setting.pinned
        self.target, owners = setting.target, list(map(owner_of, graph.results))
        may_alternate = [i for i in may_alternate if owners[i] not in self._pinned]
        # A side stream would rather fill a second buffer than wait for the first to be read.
        ordered = {
            r: p
            for r, p in returns_in.items()
            if not (lane_of(owners[r][0]) and r in may_alternate)
        }
        self.steps = overlap(schedule(graph, ordered, self._pinned), graph, ordered, *setting)
        self._buffers: dict[Owner, Buffer] = {}
        self._create_buffers(set(returns_in.values()))
        self.destinations = [
            self.buffer_of(graph.parameters[returns_in[i]])
            if i in returns_in
            else Buffer(result.nbytes, [], ("result", i), pinned=owners[i] in self._pinned)
            for i, result in enumerate(graph.results)
        ]
        self.alternating: list[int] = []
        self._share_buffers(may_alternate)
        self.regions = {
            step: _plan_regions(step, setting) for step in self.steps if "regions" in step.attrs
        }
        # A last copy goes by way of these if another one would overwrite its source.
        end, destinations = len(self.steps), set(self.destinations)
        self.staging = {
            i: Buffer(result.nbytes, [Life(end, end, None)], pinned=to.pinned)
            for i, (result, to) in enumerate(zip(graph.results, self.destinations))
            if self.buffer_of(result) is not to
            and self.buffer_of(result) in destinations
            and self.buffer_of(result) is not self._settled(self.buffer_of(result))
        }
        # What a step's regions use lasts as long as the step.
        self.scratch = {
            step: Buffer(max(r.extras[-1] for r in self.regions[step]) + 64, [Life(t, t, None)])
            for t, step in enumerate(self.steps)
            if step in self.regions
        }
        self.pinned_scratch = {
            step: Buffer(max(r.pinned_bytes for r in self.regions[step]), own.lives, pinned=True)
            for step, own in self.scratch.items()
        }
        everything = self._buffers, self.staging, self.scratch, self.pinned_scratch
        temporary = dict.fromkeys(b for each in everything for b in each.values() if not b.home)
        self.pinned_bytes: int = _place([buffer for buffer in temporary if buffer.pinned])
        self.arena_bytes: int = self._pack([buffer for buffer in temporary if not buffer.pinned])
        # After the arena come the second buffers, and then the predicate of a while loop.
        sizes = (arena.padded(graph.results[i].nbytes) for i in self.alternating)
        self.extras: list[int] = list(itertools.accumulate(sizes, initial=self.arena_bytes))

    def buffer_of(self, value: Value) -> Buffer:
        return self._buffers[owner_of(value)]

    def outputs_of(self, step: Value) -> list[Buffer]:
        return [self._buffers[step, i] for i in range(len(step.attrs["outputs"]))]

    def temporaries(self) -> Iterator[tuple[int, int, Type, object]]:
        """Yields the first and last step, the type and the source of each array in the arena.

        What a step's regions hold is left to their own plans, but for their second buffers.
        """
        for buffer in dict.fromkeys(self._buffers.values()):
            if buffer.home or buffer.host or buffer.pinned:
                continue
            ends = [*(life.first - 1 for life in buffer.lives[1:]), buffer.lives[-1].last]
            for (first, _, owner), last in zip(buffer.lives, ends):
                assert owner is not None
                step, output = owner
                yield first, last, step.attrs["outputs"][output], step.source
        for i, buffer in self.staging.items():
            if not buffer.pinned and not buffer.host:
                result = self.graph.results[i]
                yield len(self.steps), len(self.steps), result.type, result.source
        for step, regions in self.regions.items():
            at, body = self.scratch[step].lives[0].first, regions[-1]
            yield from ((at, at, body.graph.results[i].type, step.source) for i in body.alternating)

    def _settled(self, buffer: Buffer) -> Buffer | None:
        """`buffer`, if the result that is bound for it is there already."""
        result = self.graph.results[self.destinations.index(buffer)]
        return buffer if self.buffer_of(result) is buffer else None

    def _create_buffers(self, overwritten: set[int]) -> None:
        last = {owner_of(x): t for t, step in enumerate(self.steps) for x in step.operands}
        last |= dict.fromkeys(map(owner_of, self.graph.results), len(self.steps))

        def create(owner: Owner, first: int, home: tuple | None, writable: bool) -> None:
            lives = [Life(first, last.get(owner, first), owner)]
            self._buffers[owner] = Buffer(
                bytes_of(owner), lives, home, writable, pinned=owner in self._pinned
            )

        for i, parameter in enumerate(self.graph.parameters):
            create((parameter, 0), -1, ("parameter", i), i in overwritten)
        for node in self.graph.nodes:
            if node.op == "constant":
                create((node, 0), -1, ("constant", node), False)
        for t, step in enumerate(self.steps):
            for i in range(len(step.attrs["outputs"])):
                # A memcpy writes these. They stay in the arena, as a loop's slice is not aligned.
                create((step, i), t, None, step.op not in ("host", "device_index"))

    def _lend_operands(self) -> None:
        """A step on a side stream writes over its operand, or else reads it until it is awaited."""
        awaited = {
            owner_of(x): t
            for t, step in reversed(list(enumerate(self.steps)))
            if step.op == "wait"
            for x in step.operands
        }
        for step in filter(lane_of, self.steps):
            for output, operand in step.attrs.get("overwritable", ()):
                buffer, result = self.buffer_of(step.operands[operand]), self._buffers[step, output]
                if self._merge(buffer, result) is not self._buffers[step, output]:
                    last = max(buffer.lives[-1].last, awaited[step, output])
                    buffer.lives[-1] = buffer.lives[-1]._replace(last=last)

    def _share_buffers(self, may_alternate: Iterable[int]) -> None:
        self._lend_operands()
        for step in self.steps:
            for output, operand in in_place_pairs(step):
                self._merge(self.buffer_of(step.operands[operand]), self._buffers[step, output])
        for i, result in enumerate(self.graph.results):
            self.destinations[i] = self._merge(self.destinations[i], self.buffer_of(result))
        for i in may_alternate:
            result = self.graph.results[i]
            if result.nbytes and self.buffer_of(result) is not self.destinations[i]:
                second = self._merge(
                    Buffer(result.nbytes, [], ("result", i)), self.buffer_of(result)
                )
                if self.buffer_of(result) is second:
                    self.destinations[i] = second
                    self.alternating.append(i)
        # Writing over an input that dies costs no copy either way, but it spares memory and cache.
        for step in self.steps:
            if step.attrs.get("elementwise") or step.attrs.get("overwritable"):
                for i in range(len(step.attrs["outputs"])):
                    for x in step.operands:
                        self._merge(self.buffer_of(x), self._buffers[step, i])

    def _merge(self, a: Buffer, b: Buffer) -> Buffer:
        """Merges the two if that is safe. Returns what `a` now is."""
        is_alike = (a.nbytes, a.pinned) == (b.nbytes, b.pinned) and a.writable and b.writable
        if a is b or not is_alike or (a.home and b.home):
            return a
        kept, lost = (a, b) if a.home or (not b.home and len(a.lives) >= len(b.lives)) else (b, a)
        for life in lost.lives:
            at = bisect.bisect(kept.lives, life.first, key=lambda other: other.first)
            if at and not self._precedes(kept.lives[at - 1], life):
                return a
            if at < len(kept.lives) and not self._precedes(life, kept.lives[at]):
                return a
        for life in lost.lives:
            bisect.insort(kept.lives, life, key=lambda other: other.first)
            assert life.owner is not None
            self._buffers[life.owner] = kept
        return kept

    def _precedes(self, earlier: Life, later: Life) -> bool:
        if earlier.last != later.first or earlier.first == later.first:
            return earlier.last < later.first
        assert earlier.owner is not None and later.owner is not None
        return _may_overwrite(*later.owner, earlier.owner)

    def _pack(self, temporary: list[Buffer]) -> int:
        total = _place(temporary)
        results = [each for each in self.destinations if each.home and each.home[0] == "result"]
        host = max((x for x in results if not x.pinned), key=lambda x: x.nbytes, default=None)
        if host is None or 4 * host.nbytes <= total:
            return total
        # A large result, such as a model's logits, is idle for most of a program.
        written = host.lives[0].first if host.lives else len(self.steps)
        scratch = set(self.scratch.values())  # A region's offsets are in the arena.
        early = [
            each
            for each in temporary
            if each.lives[-1].last < written and each.writable and each not in scratch
        ]
        _place(early)
        for each in early:
            each.host = host if each.offset + arena.padded(each.nbytes) <= host.nbytes else None
        return _place([each for each in temporary if not each.host])


def _place(buffers: list[Buffer]) -> int:
    """Sets their offsets, and returns the bytes that they need together."""
    blocks = [(arena.padded(b.nbytes), b.lives[0].first, b.lives[-1].last) for b in buffers]
    offsets, total = arena.pack(blocks)
    for buffer, offset in zip(buffers, offsets):
        buffer.offset = offset
    return total


def _plan_regions(step: Value, setting: Setting) -> list[Plan]:
    if step.op == "case":
        updated = {output: operand - 1 for output, operand in in_place_pairs(step)}
        return [Plan(branch, updated, setting) for branch in step.attrs["regions"]]
    *test, body = step.attrs["regions"]
    carries = dict(in_place_pairs(step))
    whole = [i for i in carries if not step.attrs["slices"][i]] if (trips_of(step) or 0) > 1 else []
    if "repeat" in body.ops and not any(step.attrs.get("slices", ())):
        # The inner loop can replay as a graph only if its addresses are the same on every trip.
        whole = [i for i in whole if body.results[i].nbytes > _CHEAP_TO_COPY]
    return [*(Plan(region, {}, setting) for region in test), Plan(body, carries, setting, whole)]
