"""Gives a group one set of axes, so that it needs no reshape and the vendor can tile it whole.

A kernel takes bare pointers, so it may see an array in any shape. A position in the group's domain
is a number in mixed radix, and each value varies with some of its digits.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from typing import NamedTuple

from xla_lowering.codegen.fusion.group import Domain
from xla_lowering.codegen.hfusion.refusal import Refusal
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import Value

_MISALIGNED = "it broadcasts along axes that do not line up"


class Axis(NamedTuple):
    """The digit `position % end // stride`."""

    stride: int
    end: int

    @property
    def extent(self) -> int:
        return self.end // self.stride


Axes = tuple[Axis, ...]  # The outermost first.


@dataclasses.dataclass(eq=False)
class Placed:
    """A node along some of the axes. One that is read in two ways is placed twice."""

    node: Value
    axes: Axes
    operands: tuple[Placed, ...] = ()


def _joined(axes: list[Axis]) -> Axes:
    joined: list[Axis] = []
    for axis in axes:
        if joined and joined[-1].stride == axis.end:
            joined[-1] = Axis(axis.stride, joined[-1].end)
        elif axis.extent > 1:
            joined.append(axis)
    return tuple(joined)


def _of_base(view: Value, axes: Axes) -> Axes:
    """Those of a view's axes along which it does not repeat its base."""
    shape, strides, _ = view.layout.collapsed()
    rest, kept = list(axes), list[Axis]()
    for extent, stride in zip(shape[::-1], strides[::-1]):
        while extent > 1:
            axis = rest.pop()
            step = min(axis.extent, extent)
            if max(axis.extent, extent) % step:
                raise Refusal(_MISALIGNED)
            if step < axis.extent:
                rest.append(Axis(axis.stride * step, axis.end))
            if stride:
                kept.insert(0, Axis(axis.stride, axis.stride * step))
            extent //= step
    return _joined(kept)


def place(graph: Graph, domain: Domain) -> tuple[list[Placed], list[Placed]]:
    """All that the graph computes, operands first, and its results."""
    rows, points = (_joined([Axis(stride, domain.size)]) for stride in (domain.columns, 1))
    found: dict[Value, dict[Axes, Placed]] = collections.defaultdict(dict)

    def along(x: Value, axes: Axes) -> Placed:
        return found[x].setdefault(axes, Placed(x, axes))

    results = [along(x, points if x.size == domain.size else rows) for x in graph.results]
    for node in reversed(graph.nodes):
        for axes, placed in found[node].items():
            if node.op == "view":
                axes = _of_base(node, axes)
            elif node.op == "reduce":
                axes = points
            placed.operands = tuple(along(x, axes) for x in node.operands)
    everything = [placed for node in graph.nodes for placed in found[node].values()]
    _split_alike(everything)
    return everything, results


def _split_alike(everything: list[Placed]) -> None:
    """Splits axes until any two are the same or apart."""
    cuts = sorted({cut for x in everything for axis in x.axes for cut in axis}, reverse=True)
    if any(end % stride for end, stride in itertools.pairwise(cuts)):
        raise Refusal(_MISALIGNED)
    finest = [Axis(stride, end) for end, stride in itertools.pairwise(cuts)]
    for x in everything:
        x.axes = tuple(a for a in finest if any(start <= a.stride < end for start, end in x.axes))
