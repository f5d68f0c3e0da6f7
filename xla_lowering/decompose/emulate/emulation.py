"""What every emulated type shares: data movement, control flow, and the edges of a program.

A rule takes its operands apart with `split`, and puts its result together with `join`. The next
rule undoes that `join`, so in the end no value of the type is left.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.graph import Graph, attribute, remake
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import OPS, Rules, Type, Value, bundle, make, make_many


class Emulation(abc.ABC):
    """A way to hold each array of some types as arrays of the same shape, its parts."""

    part_count: int

    @abc.abstractmethod
    def covers(self, dtype: DType) -> bool: ...

    @abc.abstractmethod
    def join(self, dtype: DType, *parts: Value) -> Value: ...

    @abc.abstractmethod
    def take_apart(self, x: Value) -> Sequence[Value]:
        """The ops that undo `join`."""

    @abc.abstractmethod
    def parts_of_constant(self, x: Value) -> Sequence[Value]: ...

    @abc.abstractmethod
    def stored_type(self, of: Type) -> Type:
        """A type of the card for the bytes that such an array has outside the program."""

    @abc.abstractmethod
    def pack(self, *parts: Value) -> Value:
        """The parts, as one array of the stored type."""

    @abc.abstractmethod
    def unpack(self, stored: Value) -> Sequence[Value]: ...

    @abc.abstractmethod
    def compute(self, out: Value, *operands: Value, **attrs: Any) -> Value | None:
        """The rule for an op that does more than move elements."""

    def split(self, x: Value) -> Sequence[Value]:
        if not self.covers(x.dtype):
            return [x]
        layouts = []
        while x.op == "view":
            layouts.append(x.layout)
            x = x.base
        if x.op == "constant":
            parts = self.parts_of_constant(x)
        elif x.op in ("complex", "bitcast") and x.operands[0].dtype is self._part(x):
            parts = x.operands
        else:
            parts = self.take_apart(x)
        for layout in reversed(layouts):
            parts = [views.strided(part, *layout) for part in parts]
        return parts

    def remove_from(self, graph: Graph) -> Graph:
        if not self._occurs_in(graph):
            return graph

        def on_stored(*stored: Value) -> list[Value]:
            results = graph(*map(self._load, stored, (x.dtype for x in graph.parameters)))
            stored_results = list(map(self._store, results))
            for x, result in zip(stored_results, results):
                attribute([x], result.source or "")
            return stored_results

        rules = Rules({op: [self._rule] for op in OPS}).then(decomposes)
        return Pass(rules)(Graph.trace(on_stored, [self._stored(x.type) for x in graph.parameters]))

    def _part(self, x: Value | Type) -> DType:
        return self.stored_type(Type(x.dtype, ())).dtype

    def _occurs_in(self, graph: Graph) -> bool:
        types = {x.dtype for x in graph.nodes} | {x.dtype for x in graph.parameters}
        return any(map(self.covers, types)) or any(map(self._occurs_in, graph.regions))

    def _load(self, stored: Value, dtype: DType) -> Value:
        return self.join(dtype, *self.unpack(stored)) if self.covers(dtype) else stored

    def _store(self, x: Value) -> Value:
        return self.pack(*self.split(x)) if self.covers(x.dtype) else x

    def _stored(self, of: Type) -> Type:
        return self.stored_type(of) if self.covers(of.dtype) else of

    def _rule(self, out: Value, *operands: Value, **attrs: Any) -> Value | None:
        if out.op in ("parameter", "constant", "view", "bundle"):
            return None
        if not any(self.covers(x.dtype) for x in (out, *operands, *attrs.get("outputs", ()))):
            return None
        if "regions" in attrs:
            return self._with_regions(out)
        if out.op == "barrier":
            return remake(out, self._flat(operands))
        if out.op == "reinterpret":
            stored = ops.reinterpret(self._store(operands[0]), *self._stored(out.type))
            return self._load(stored, out.dtype)
        if out.op in ("host", "transfer", "user_call", "handler"):
            outputs = attrs.pop("outputs")
            inputs, types = list(map(self._store, operands)), list(map(self._stored, outputs))
            results = make_many(out.op, inputs, types, **attrs)
            return bundle([self._load(x, of.dtype) for x, of in zip(results, outputs)])
        if out.op in ("after", "select", "concatenate", "take", "put"):
            return self.part_by_part(out, *operands, **attrs)
        return self.compute(out, *operands, **attrs)

    def _flat(self, values: Iterable[Value]) -> list[Value]:
        return [part for x in values for part in self.split(x)]

    def _flat_types(self, wholes: Iterable[Value | Type]) -> list[Type]:
        return [
            Type(self._part(x) if self.covers(x.dtype) else x.dtype, x.shape)
            for x in wholes
            for _ in range(self.part_count if self.covers(x.dtype) else 1)
        ]

    def _whole(self, parts: Iterable[Value], wholes: Iterable[Value | Type]) -> list[Value]:
        rest = iter(parts)
        return [
            self.join(x.dtype, *[next(rest) for _ in range(self.part_count)])
            if self.covers(x.dtype)
            else next(rest)
            for x in wholes
        ]

    def _with_regions(self, node: Value) -> Value:
        """A loop or a case that is handed parts, and hands parts back."""

        def on_parts(region: Graph) -> Graph:
            return Graph.trace(
                lambda *parts: self._flat(region(*self._whole(parts, region.parameters))),
                self._flat_types(region.parameters),
            )

        attrs = {"regions": tuple(map(on_parts, node.attrs["regions"]))}
        if node.op == "repeat":
            pairs = zip(node.attrs["slices"], node.operands)
            attrs["slices"] = tuple(where for where, x in pairs for _ in self._flat_types([x]))
        outputs = node.attrs["outputs"]
        parts = make_many(node.op, self._flat(node.operands), self._flat_types(outputs), **attrs)
        return bundle(self._whole(parts, outputs))

    def part_by_part(self, out: Value, *operands: Value, **attrs: Any) -> Value:
        """The same op on each part. An operand of another type, such as an index, serves all."""
        columns = [
            self.split(x) if self.covers(x.dtype) else [x] * self.part_count for x in operands
        ]
        dtype = next(c[0].dtype for c, x in zip(columns, operands) if self.covers(x.dtype))
        parts = [make(out.op, row, dtype, out.shape, **attrs) for row in zip(*columns)]
        return self.join(out.dtype, *parts)
