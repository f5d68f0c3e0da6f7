"""Finders look at a whole graph and say what to replace. A `Pass` then rebuilds it once.

A rule sees only a node's operands. A finder also sees its users, which is how it gets from a
function to its gradient, and how it knows that a node will die.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, attribute
from xla_lowering.ir.table import Table
from xla_lowering.ir.value import Value


class Match(NamedTuple):
    """`node` is `build(*inputs)`. `build` is given what has become of the inputs by then."""

    node: Value
    inputs: Sequence[Value]
    build: Callable[..., Value]


def replacing(old: Value, new: Value) -> Match:
    """`new` may be made of any values of the graph that do not depend on `old`."""
    return Match(old, [new], lambda x: x)


class Users:
    def __init__(self, graph: Graph) -> None:
        self.results = set(graph.results)
        self.position = {node: i for i, node in enumerate(graph.nodes)}
        self._users: dict[Value, list[Value]] = collections.defaultdict(list)
        for node in graph.nodes:
            for operand in node.operands:
                self._users[operand].append(node)

    def __getitem__(self, value: Value) -> Sequence[Value]:
        return self._users.get(value, ())

    def only(self, value: Value) -> Value | None:
        """The one use of `value`, if it has no other."""
        return self[value][0] if len(self[value]) == 1 and value not in self.results else None


Finder = Callable[[Value, Users], Iterable[Match]]


class Finders(Table[Finder]):
    """Finders, by the op that they start from. An instance is also the decorator that adds one.

    `makes` names the operators that a finder's matches call.
    """

    def __init__(self, *contents: Any) -> None:
        super().__init__(*contents)
        self._makes: dict[Finder, list[str]] = {}

    def __call__(self, *ops: str, makes: str = "", priority: int = 0) -> Callable[[Finder], Finder]:
        def register(finder: Finder) -> Finder:
            self._makes[finder] = makes.split()
            for op in ops:
                self.add(op, finder, priority)
            return finder

        return register

    def where(self, wanted: Callable[..., bool]) -> Finders:
        """Returns the finders for which `wanted(*makes)` holds."""
        kept = {op: [each for each in self[op] if wanted(*self._makes[each])] for op in self}
        return Finders({op: finders for op, finders in kept.items() if finders})


def find_matches(graph: Graph, finders: Finders) -> tuple[list[Value], dict[Value, Match]]:
    """The nodes, each after its match's inputs or else its operands, and the matches."""
    matches: dict[Value, Match] = {}
    if starts := finders and [node for node in graph.nodes if node.op in finders]:
        users = Users(graph)
        for node in starts:
            for finder in finders[node.op]:
                for match in finder(node, users):
                    attribute(match.inputs, match.node.source)
                    matches.setdefault(match.node, match)
    return _in_order(graph.nodes, matches) if matches else graph.nodes, matches


def _in_order(nodes: Sequence[Value], matches: dict[Value, Match]) -> list[Value]:
    """Drops each match that needs what is made from its own node."""
    order: dict[Value, None] = {}
    path: dict[Value, Iterator[Value]] = {}

    def enter(node: Value) -> None:
        path[node] = iter(matches[node].inputs if node in matches else node.operands)

    for root in nodes:
        if root not in order:
            enter(root)
        while path:
            needed = next((x for x in next(reversed(path.values())) if x not in order), None)
            if needed is None:
                order[path.popitem()[0]] = None
            elif needed not in path:
                enter(needed)
            else:
                while (last := path.popitem()[0]) not in matches:
                    pass
                del matches[last]
                enter(last)
    return list(order)


def other_than(node: Value, op: str, number: float) -> Value | None:
    """The x for which `node` is `op(x, number)` or `op(number, x)`."""
    if node.op != op:
        return None
    a, b = node.operands
    return a if ops.scalar_of(b) == number else b if ops.scalar_of(a) == number else None


def either_way(node: Value) -> tuple[tuple[Value, ...], ...]:
    """The two operands of an op that commutes, in both orders."""
    return node.operands, node.operands[::-1]
