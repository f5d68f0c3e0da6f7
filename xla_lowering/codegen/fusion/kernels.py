"""From nests of statements to a Group, and to the attributes of its `kernel` node."""

from __future__ import annotations

import collections
import functools
from collections.abc import Container, Iterator, Sequence
from typing import Any

from xla_lowering.codegen.fusion.coalesce import Step
from xla_lowering.codegen.fusion.group import REDUCTIONS, Code, Emitter, Group, Nest
from xla_lowering.codegen.fusion.statements import Statement
from xla_lowering.ir import views
from xla_lowering.ir.graph import Graph, ancestors, parameter
from xla_lowering.ir.value import Value


class Kernel:
    """`needed` has the values that are read outside the nest that makes them."""

    def __init__(
        self, nests: Sequence[Step], needed: Container[Value], emitter: Emitter, is_in_loop: bool
    ) -> None:
        self._nests, self._emitter, self._is_in_loop = nests, emitter, is_in_loop
        self.statements = {s.value: s for nest in nests for s in nest.statements}
        self._cost_of = emitter.costs.of
        # When each statement runs: its nest, and its stage there.
        self._when: dict[Value, tuple[int, int]] = {}
        self._stashed: dict[Value, None] = {}
        self.outputs: list[Value] = []
        for i, nest in enumerate(nests):
            self._plan_stages(i, nest, needed)
        every_read = [x for statement in self.statements.values() for x in statement.reads]
        self.inputs = list(dict.fromkeys(x for x in every_read if x not in self.statements))
        self._puts = [x for x in self.outputs if x.op == "put"]
        self.operands = [*self.inputs, *(put.operands[0] for put in self._puts)]

    def _plan_stages(self, i: int, nest: Step, needed: Container[Value]) -> None:
        assert nest.load
        domain, stage_of, kept = nest.load.domain, dict[Value, int](), set[Value]()
        for statement in nest.statements:
            members = [x for x in statement.reads if x in stage_of]
            stage = max((stage_of[x] + (x.op in REDUCTIONS) for x in members), default=0)
            stage_of[statement.value] = stage
            kept.update(x for x in members if stage_of[x] < stage and x.size != domain.rows)
        room = self._emitter.costs.stash_bytes
        for x, stage in stage_of.items():
            self._when[x] = i, stage
            row_bytes = domain.columns * x.dtype.itemsize
            if x in needed or x.op == "put" or (x in kept and row_bytes > room):
                self.outputs.append(x)
            elif x in kept:
                self._stashed[x], room = None, room - row_bytes

    def passed(self, operand: Value) -> Value:
        """A view that the emitter cannot read is copied first, but without its repeats."""
        is_copied = operand.layout.is_broadcast and not self._emitter.takes(operand)
        return views.unbroadcast(operand) if is_copied else operand

    @functools.cached_property
    def nodes(self) -> list[Value]:
        """All that it computes, operands first."""
        roots = [x for s in self.statements for x in (s.operands[1:] if s.op == "put" else [s])]
        inside = ancestors(roots, stop={*self.inputs, *self._puts})
        return sorted([*inside, *self._puts], key=lambda node: node.serial)

    def group(self) -> Group:
        parameters = tuple(parameter(self.passed(x).type) for x in self.operands)
        copies = {x: each.broadcast_to(x.shape) for x, each in zip(self.inputs, parameters)}
        arrays = dict(zip(self._puts, parameters[len(self.inputs) :]))
        for node in self.nodes:
            first = (arrays[node],) if node in arrays else ()
            operands = first + tuple([copies[x] for x in node.operands[len(first) :]])
            copies[node] = Value(node.op, operands, *node.type, node.attrs, node.source)

        def nest_of(step: Step) -> Nest:
            assert step.load
            stages = collections.defaultdict(list)
            for x in step.makes:
                stages[self._when[x]].append(copies[x])
            return Nest(
                step.load.domain,
                tuple(tuple(stages[when]) for when in sorted(stages)),
                tuple(copies[x] for x in step.makes if x in self._stashed),
                sum(s.cost * s.domain.size for s in step.statements),
            )

        graph = Graph(parameters, tuple(copies[x] for x in self.outputs))
        return Group(graph, tuple(map(nest_of, self._nests)), self._is_in_loop)

    def attributes(self, code: Code) -> dict[str, Any]:
        first = len(self.inputs)
        in_place = [(self.outputs.index(x), first + i) for i, x in enumerate(self._puts)]
        readers = collections.defaultdict(list)
        for statement in self.statements.values():
            for x in statement.reads:
                readers[x].append(statement)
        read = [
            min(sum(sum(s.reads[x].values()) for s in readers[x]), self.passed(x).size)
            * x.dtype.itemsize
            for x in self.inputs
        ]
        overwritable = frozenset([*in_place, *self._overwritable(readers)])
        if code.reads is not None:
            read = [read[i] for i in (*code.reads, *(code.reads[k] for k in code.reloads))]
            overwritable = frozenset(
                (j, k) for j, k in code.overwrites if (j, code.reads[k]) in overwritable
            )
        written = sum((x.operands[2] if x.op == "put" else x).nbytes for x in self.outputs)
        arithmetic = [x for x in self.nodes if x.dtype.is_float and self._cost_of(x)]
        return {
            "name": self._name(),
            "in_place": tuple(in_place),
            "overwritable": overwritable,
            "traffic": round(sum(read)) + written,
            "flops": sum(
                (x.operands[0] if x.op in REDUCTIONS else x).size
                for x in arithmetic
                if x.op not in ("take", "put", "concatenate")
            ),
        }

    def _overwritable(self, readers: dict[Value, list[Statement]]) -> Iterator[tuple[int, int]]:
        """(output, input), where no element of the input is read once the output's is written."""

        def is_done(reader: Statement, x: Value, output: Value) -> bool:
            reads, writes = self._when[reader.value], self._when[output]
            in_step = reader.reads[x].keys() == {()} and x.size == output.size
            return reads[0] < writes[0] or (reads <= writes and in_step and output.op != "put")

        for j, output in enumerate(self.outputs):
            for i, x in enumerate(self.inputs):
                if x.nbytes == output.nbytes and all(is_done(s, x, output) for s in readers[x]):
                    yield j, i

    @functools.cached_property
    def _highlights(self) -> list[Value]:
        """Its nodes, the most telling first."""

        def weight(x: Value) -> tuple[bool, int]:
            work = self._cost_of(x) * x.size * (1 + x.dtype.is_float)
            return x.op in (*REDUCTIONS, "take", "put"), work

        return sorted(self.nodes, key=weight, reverse=True)

    @property
    def source(self) -> object:
        return self._highlights[0].source

    def _name(self) -> str:
        telling = [x.op for x in self._highlights if self._cost_of(x)] or ["copy"]
        return "_".join(["fused", *list(dict.fromkeys(telling))[:3]])
