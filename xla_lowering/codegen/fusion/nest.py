"""From a nest of statements to a Group."""

from __future__ import annotations

import collections
import functools
from collections.abc import Container

from xla_lowering.codegen.fusion.coalesce import Step
from xla_lowering.codegen.fusion.group import REDUCTIONS, SCATTERS, Group
from xla_lowering.codegen.fusion.policy import instructions_of
from xla_lowering.ir.graph import Graph, ancestors, parameter
from xla_lowering.ir.value import Value

_TELLING = REDUCTIONS | {*SCATTERS, "take", "scan"}


class Nest:
    """`needed` has the values that are read outside the nest that makes them."""

    def __init__(self, step: Step, needed: Container[Value]) -> None:
        assert step.load
        self._domain = step.load.domain
        self._statements = {s.value: s for s in step.statements}
        self.outputs = [x for x in self._statements if x in needed or x.op in SCATTERS]
        every_read = [x for statement in step.statements for x in statement.reads]
        self._inputs = list(dict.fromkeys(x for x in every_read if x not in self._statements))
        self._scatters = [x for x in self.outputs if x.op in SCATTERS]
        self.operands = [*self._inputs, *(x.operands[0] for x in self._scatters)]

    @functools.cached_property
    def nodes(self) -> list[Value]:
        """All that it computes, operands first."""
        roots = [x for s in self._statements for x in (s.operands[1:] if s.op in SCATTERS else [s])]
        inside = ancestors(roots, stop={*self._inputs, *self._scatters})
        return sorted([*inside, *self._scatters], key=lambda node: node.serial)

    def group(self) -> Group:
        parameters = tuple(parameter(x.type) for x in self.operands)
        copies = dict(zip(self._inputs, parameters))
        arrays = dict(zip(self._scatters, parameters[len(self._inputs) :]))
        for node in self.nodes:
            first = (arrays[node],) if node in arrays else ()
            operands = first + tuple([copies[x] for x in node.operands[len(first) :]])
            copies[node] = Value(node.op, operands, *node.type, node.attrs, node.source)
        return Group(Graph(parameters, tuple(copies[x] for x in self.outputs)), self._domain)

    @property
    def in_place(self) -> list[tuple[int, int]]:
        first = len(self._inputs)
        return [(self.outputs.index(x), first + i) for i, x in enumerate(self._scatters)]

    def in_step(self) -> list[tuple[int, int]]:
        """Returns each (output, input) whose elements are read only where theirs are written."""
        paths: dict[Value, set[tuple]] = collections.defaultdict(set)
        for statement in self._statements.values():
            for x, counts in statement.reads.items():
                paths[x] |= {(path, statement.domain.size) for path in counts}
        return [
            (j, i)
            for j, y in enumerate(self.outputs)
            for i, x in enumerate(self._inputs)
            if paths[x] == {((), y.size)} and (x.size, x.nbytes) == (y.size, y.nbytes)
            if y.op not in SCATTERS
        ]

    @property
    def flops(self) -> int:
        arithmetic = [x for x in self.nodes if x.dtype.is_float and instructions_of(x)]
        moves = {*SCATTERS, "take", "concatenate"}
        return sum(max(y.size for y in (x, *x.operands)) for x in arithmetic if x.op not in moves)

    @functools.cached_property
    def _highlights(self) -> list[Value]:
        """Its nodes, the most telling first."""

        def weight(x: Value) -> tuple[bool, int]:
            return x.op in _TELLING, instructions_of(x) * x.size * (1 + x.dtype.is_float)

        return sorted(self.nodes, key=weight, reverse=True)

    @property
    def source(self) -> object:
        return self._highlights[0].source

    @property
    def name(self) -> str:
        telling = [x.op for x in self._highlights if instructions_of(x)] or ["copy"]
        return "_".join(["fused", *list(dict.fromkeys(telling))[:3]])
