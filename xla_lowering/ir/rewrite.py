"""A pass over a graph: it applies rules and matches, and makes one node of equal ones.

Each region is rewritten on its own, so nothing is ever shared across a branch or a loop.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from xla_lowering.ir.graph import Graph, ancestors, remake
from xla_lowering.ir.matching import Finders, find_matches
from xla_lowering.ir.value import Rules, Value


@dataclasses.dataclass(frozen=True)
class Pass:
    rules: Rules = dataclasses.field(default_factory=Rules)
    finders: Finders = dataclasses.field(default_factory=Finders)
    finish: Callable[[Value], Value] | None = None  # For each result of the graph and its regions.
    # Picks among the candidates for a node, once each has been rewritten.
    choose: Callable[[Value, Sequence[Value]], Value] = lambda _, candidates: candidates[0]

    def __call__(self, graph: Graph) -> Graph:
        is_shared = graph.order is not None
        if is_shared and not self.finish and graph.ops.isdisjoint([*self.rules, *self.finders]):
            return graph
        return _Walk(self, set()).run(graph, "")


class _Walk:
    def __init__(self, how: Pass, finished: set[Graph]) -> None:
        self._how, self._finished = how, finished
        self._done: dict[Value, Value] = {}  # What each node has become.
        self._known: dict[tuple, Value] = {}  # The same, by structure.
        self._order: list[Value] = []

    def run(self, graph: Graph, source: object) -> Graph:
        if graph in self._finished:  # A rule has handed a region on.
            return graph
        done, finish = self._done, self._how.finish
        nodes, matches = find_matches(graph, self._how.finders)
        for node in nodes:
            if match := matches.get(node):
                done[node] = self._absorb(match.build(*map(done.get, match.inputs)), node.source)
                assert done[node].type == node.type, match
            else:
                self._add(node, source)
        results = [done[x] for x in graph.results]
        if finish:
            results = [self._absorb(finish(x), x.source or source) for x in results]
        self._finished.add(rewritten := Graph(graph.parameters, tuple(results), self._order))
        return rewritten

    def _absorb(self, value: Value, source: object) -> Value:
        """Rewrites the new nodes that `value` is made of."""
        if value not in self._done:
            for node in ancestors([value], stop=self._done):
                self._add(node, source)
        return self._done[value]

    def _add(self, node: Value, source: object) -> None:
        done = self._done
        if node.source is None:
            node.source = source
        operands = tuple([done[x] for x in node.operands])
        changed: dict[str, Any] = {}
        if regions := node.attrs.get("regions"):
            new = tuple(_Walk(self._how, self._finished).run(r, node.source) for r in regions)
            changed = {} if new == regions else {"regions": new}
        if operands == node.operands and not changed:
            done[node] = self._settle(node)
        elif (
            remade := remake(node, operands, **changed)
        ).operands == operands and remade not in done:
            done[node] = self._settle(remade)
        else:
            done[node] = self._absorb(remade, node.source)

    def _settle(self, node: Value) -> Value:
        """For a node whose operands and regions are final."""
        key = (node.op, node.operands, node.dtype, node.shape, *node.attrs.values())
        if node.op != "parameter" and (known := self._known.get(key)) is not None:
            return known
        result = None
        for rule in self._how.rules.get(node.op, ()):
            answer = rule(node, *node.operands, **node.attrs)
            if isinstance(answer, Value):
                result = self._absorb(answer, node.source)
            elif answer and (candidates := [self._absorb(x, node.source) for x in answer]):
                result = self._how.choose(node, candidates)
            if result is not None:
                break
        else:
            self._done[node] = result = node
            self._order.append(node)
        self._known[key] = result
        return result
