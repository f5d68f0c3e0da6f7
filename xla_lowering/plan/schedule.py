"""The order of a graph's steps: the user's, except where another saves memory or a copy."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Container, Iterator, Mapping

from xla_lowering.ir.attributes import Collective
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import Value

# A parameter or a constant with the index 0, or a step with the index of one of its outputs.
Owner = tuple[Value, int]

ALIASES = ("view", "reinterpret", "after")
_NEGLIGIBLE = 64  # Bytes.


def owner_of(value: Value) -> Owner:
    """What `value` is an alias of."""
    while value.op in ALIASES:
        value = value.operands[0]
    return (value.operands[0], value.attrs["index"]) if value.op == "result" else (value, 0)


def barriers_of(value: Value) -> Iterator[Value]:
    while value.op in ALIASES:
        yield from value.operands[1:]
        value = value.operands[0]


def bytes_of(owner: Owner) -> int:
    node, index = owner
    return node.attrs["outputs"][index].nbytes if "outputs" in node.attrs else node.nbytes


def in_place_pairs(step: Value) -> list[tuple[int, int]]:
    """(output, operand), for each output that starts as that operand and is then changed."""
    if step.op in ("while", "repeat"):
        return [(i, i) for i in range(len(step.attrs["outputs"]))]
    return list(step.attrs.get("in_place", ()))


def owners_made_by(step: Value) -> list[Owner]:
    return [(step, i) for i in range(len(step.attrs["outputs"]))]


def replaced_by(graph: Graph, returns_in: Mapping[int, int]) -> dict[Value, list[Owner]]:
    """The parameters in whose memory each step's outputs must end up."""
    replaces: dict[Value, list[Owner]] = collections.defaultdict(list)
    for result, parameter in returns_in.items():
        replaces[owner_of(graph.results[result])[0]].append((graph.parameters[parameter], 0))
    return replaces


def _positions(steps: list[Value], followers: Mapping[Value, list[Value]]) -> dict[Value, tuple]:
    """The user's order, except that what is fetched comes just before it is needed."""
    position = {step: (i, i) for i, step in enumerate(steps)}
    fetches = {
        step
        for step in steps
        if step.attrs.get("kind") is Collective.AllGather or step.attrs.get("to_host") is False
    }
    late: set[Value] = set()
    for step in reversed(steps) if fetches else ():
        sources = {node for node, _ in map(owner_of, step.operands) if node.op != "constant"}
        if step in fetches:
            waits = any((step, 0) in map(owner_of, each.operands) for each in followers[step])
        else:  # So does a cast or a copy on its way.
            on_the_way = sources <= fetches or late.issuperset(followers[step])
            waits = len(sources) == 1 and on_the_way and bool(followers[step])
        if waits:
            late.add(step)
            position[step] = min(position[each][0] for each in followers[step]), position[step][1]
    return position


def schedule(graph: Graph, returns_in: Mapping[int, int], pinned: Container[Owner]) -> list[Value]:
    def on_card(owners: list[Owner]) -> int:
        return sum(bytes_of(owner) for owner in owners if owner not in pinned)

    steps = [node for node in graph.nodes if "outputs" in node.attrs]
    reads = {step: set(map(owner_of, step.operands)) for step in steps}
    readers: dict[Owner, set[Value]] = collections.defaultdict(set)
    followers: dict[Value, list[Value]] = collections.defaultdict(list)
    awaited = {}
    for step in steps:
        for owner in reads[step]:
            readers[owner].add(step)
        producers = {node for node, _ in reads[step] if node in reads}
        producers.update(barrier for x in step.operands for barrier in barriers_of(x))
        awaited[step] = len(producers)
        for producer in producers:
            followers[producer].append(step)
    results, replaces = set(map(owner_of, graph.results)), replaced_by(graph, returns_in)
    position = _positions(steps, followers)
    successors = collections.defaultdict(list, {o: [s] for s in replaces for o in replaces[s]})
    ready: list[tuple[int, tuple, Value]] = []
    offered: set[Value] = set()

    def offer(step: Value) -> None:
        overwritten = [owner_of(step.operands[i]) for _, i in in_place_pairs(step)] + replaces[step]
        dying = [
            x for x in reads[step] if len(readers[x]) == 1 and x[0] in reads and x not in results
        ]
        if any(len(readers[owner]) > (step in readers[owner]) for owner in overwritten):
            urgency = 2  # Before the other readers have run, it would need a copy.
        else:
            # A few scalars cost nothing to keep, and what waits for them may free a lot.
            freed = on_card([*dying, *replaces[step]]) + _NEGLIGIBLE
            urgency = 0 if freed >= on_card(owners_made_by(step)) else 1
        offered.add(step)
        heapq.heappush(ready, (urgency, position[step], step))

    for step in steps:
        if not awaited[step]:
            offer(step)
    order: dict[Value, None] = {}
    while ready:
        step = heapq.heappop(ready)[2]
        if step in order:
            continue
        order[step] = None
        for owner in reads[step]:
            readers[owner].discard(step)
        for owner in reads[step]:
            if len(readers[owner]) <= 1:
                for waiting in {*readers[owner], *successors[owner]} & offered:
                    offer(waiting)
        for follower in followers[step]:
            awaited[follower] -= 1
            if not awaited[follower]:
                offer(follower)
    return list(order)
