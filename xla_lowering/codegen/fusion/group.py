"""The ops that are to become one kernel."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout, compose
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import ELEMENTWISE, Rules, Value

REDUCTIONS = frozenset({"reduce", "arg_reduce"})
# These change their first operand in place, and say how an update combines with what is there.
SCATTERS = {"put": None, "index_add": "add", "index_max": "maximum"}
# The composites that a group can hold whole, so that if it runs unfused the library has them.
ACTIVATIONS = frozenset({"logistic", "gated", "gated_gradient"})
ROWWISE = frozenset({"softmax", "log_softmax", "softmax_gradient", "log_softmax_gradient"})
POINTWISE = ELEMENTWISE | ACTIVATIONS | {"mulhi"}
_SHORT = 4  # A row of fewer elements is not worth a vector of its own.


class Domain(NamedTuple):
    """The points that a kernel visits. Reductions and scans combine the columns of each row."""

    rows: int
    columns: int = 1
    across: bool = False  # Neighbours in memory are in different rows, so vectors span rows.

    @property
    def size(self) -> int:
        return self.rows * self.columns


def combined_axes(node: Value) -> tuple[int, ...]:
    return (node.attrs["axis"],) if node.op == "scan" else node.attrs["axes"]


def as_rows(node: Value) -> Layout:
    """The operand of a reduction or a scan, with the axes that it combines last."""
    shape, strides, _ = Layout.dense(node.operands[0].shape)
    order = sorted(range(len(shape)), key=combined_axes(node).__contains__)
    return Layout(tuple(shape[a] for a in order), tuple(strides[a] for a in order))


def indexed_axis(node: Value) -> int:
    """Of a `take` or a scatter."""
    return node.attrs.get("axis", 1)


def domain_of(value: Value) -> Domain:
    if value.op in ROWWISE:
        columns = math.prod(value.shape[value.attrs["axes"][0] :])
        return Domain(value.size // columns, columns)
    if value.op not in REDUCTIONS and value.op != "scan":
        return Domain(value.operands[2].size if value.op in SCATTERS else value.size)
    x, axes = value.operands[0], combined_axes(value)
    strides = (compose(as_rows(value), x.layout) or as_rows(value)).strides
    kept, reduced = (
        min((abs(stride) for stride in part if stride), default=math.inf)
        for part in (strides[: -len(axes)], strides[-len(axes) :])
    )
    columns = math.prod(x.shape[axis] for axis in axes)
    rows = x.size // columns
    return Domain(rows, columns, rows > 1 and (columns < _SHORT or kept < reduced))


class Sweep(NamedTuple):
    """One pass along a row. It sees the reductions of the passes before it."""

    reductions: tuple[Value, ...]
    stored: tuple[Value, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Its kernel takes a pointer to each parameter and then to each result, all dense.

    A result has an element for every row of the domain, or for every point. Any other node is
    computed wherever it is read. A scatter's array is a parameter of its own, and the result starts
    with its contents. Groups of the same structure are equal, so that work on one can be cached.
    """

    graph: Graph
    domain: Domain

    @functools.cached_property
    def primitives(self) -> Graph:
        """The graph, with its composites written out."""
        composites = self.graph.ops & (ACTIVATIONS | ROWWISE)
        rules = Rules({op: decomposes[op] for op in ACTIVATIONS | ROWWISE})
        return Pass(rules)(self.graph) if composites else self.graph

    def is_by_row(self, result: Value) -> bool:
        return self.domain.columns > 1 and result.size == self.domain.rows

    @functools.cached_property
    def sweeps(self) -> list[Sweep]:
        """Only the last stores anything, so that a result may take an operand's place."""
        graph, waits = self.primitives, dict[Value, int]()
        for node in graph.nodes:
            waits[node] = max((waits[x] + (x.op in REDUCTIONS) for x in node.operands), default=0)
        reductions = [x for x in graph.nodes if x.op in REDUCTIONS]
        points = tuple(x for x in graph.results if not self.is_by_row(x))
        last = max(waits[x] for x in (*reductions, *points))
        return [
            Sweep(tuple(x for x in reductions if waits[x] == i), points if i == last else ())
            for i in range(last + 1)
        ]

    @property
    def _structure(self) -> Hashable:
        return self.graph.structure, self.domain

    def __hash__(self) -> int:
        return hash(self._structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self._structure == other._structure
