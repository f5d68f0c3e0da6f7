"""What an emitter is given, and what it returns."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from xla_lowering.codegen.fusion.costs import Costs
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout, compose
from xla_lowering.ir.value import ELEMENTWISE, Rules, Value

REDUCTIONS = frozenset({"reduce", "arg_reduce"})
# The composites that a group can hold whole, so that if it runs unfused the library has them.
ACTIVATIONS = frozenset({"logistic", "gated", "gated_gradient"})
ROWWISE = frozenset({"softmax", "log_softmax", "softmax_gradient", "log_softmax_gradient"})
POINTWISE = ELEMENTWISE | ACTIVATIONS
_SHORT = 4  # A row of fewer elements is not worth a vector of its own.


class Domain(NamedTuple):
    """The points that a loop nest visits. Reductions combine the columns of each row."""

    rows: int
    columns: int = 1
    across: bool = False  # Neighbours in memory are in different rows, so vectors span rows.

    @property
    def size(self) -> int:
        return self.rows * self.columns


def as_rows(reduction: Value) -> Layout:
    """A reduction's operand, with the axes that are kept first."""
    shape, strides, _ = Layout.dense(reduction.operands[0].shape)
    order = sorted(range(len(shape)), key=lambda axis: axis in reduction.attrs["axes"])
    return Layout(tuple(shape[a] for a in order), tuple(strides[a] for a in order))


def domain_of(value: Value) -> Domain:
    if value.op in ROWWISE:
        columns = math.prod(value.shape[value.attrs["axes"][0] :])
        return Domain(value.size // columns, columns)
    if value.op not in REDUCTIONS:
        return Domain(value.operands[2].size if value.op == "put" else value.size)
    x = value.operands[0]
    strides = (compose(as_rows(value), x.layout) or as_rows(value)).strides
    kept, reduced = (
        min((abs(stride) for stride in part if stride), default=math.inf)
        for part in (strides[: value.rank], strides[value.rank :])
    )
    columns = x.size // value.size
    return Domain(value.size, columns, value.size > 1 and (columns < _SHORT or kept < reduced))


class Nest(NamedTuple):
    """Values that one pass over a domain computes.

    Each has an element for every row or for every point. A stage is one pass along a row, and
    sees the reductions of the stages before it.
    """

    domain: Domain
    stages: tuple[tuple[Value, ...], ...]
    stashed: tuple[Value, ...]  # A later stage reads these, and they are not results.
    cost: int  # Simple instructions, over the whole domain.


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """One kernel. It takes a pointer to each parameter and then to each result, all dense.

    The nests run in order. A node that is in no nest is computed wherever it is read. The array of
    a `put` is a parameter of its own, and the result starts with its contents.
    Groups of the same structure are equal, so an emitter can cache by them.
    """

    graph: Graph
    nests: tuple[Nest, ...]
    is_in_loop: bool = False

    @functools.cached_property
    def _structure(self) -> tuple:
        nodes = dict.fromkeys([*self.graph.parameters, *self.graph.nodes])
        number = {node: i for i, node in enumerate(nodes)}.__getitem__
        return (
            *((x.op, x.dtype, x.shape, *x.attrs.values(), *map(number, x.operands)) for x in nodes),
            (self.is_in_loop, *map(number, self.graph.results)),
            *((n.domain, *(tuple(map(number, stage)) for stage in n.stages)) for n in self.nests),
        )

    def __hash__(self) -> int:
        return hash(self._structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self._structure == other._structure


class Code(NamedTuple):
    binary: bytes
    symbol: str
    blocks: int
    reads: tuple[int, ...] | None = None  # Which of the group's parameters it takes, if not all.
    # These two go with `reads`, and number the parameters as it takes them.
    reloads: tuple[int, ...] = ()  # One for each pass over a parameter, after the first.
    overwrites: tuple[tuple[int, int], ...] = ()  # The results and parameters that may be one.
    instructions: int | None = None  # What a card's vector cores spend on it, in elements.


@dataclasses.dataclass(frozen=True)
class Emitter:
    """A way to make kernels. A group for which `emit` gives None runs unfused."""

    emit: Callable[[Group], Code | None]
    costs: Costs
    takes: Callable[[Value], bool] = lambda _: True  # Which of the fusible nodes may join groups.
    rules: Rules = dataclasses.field(default_factory=Rules)  # These prepare the graph.
