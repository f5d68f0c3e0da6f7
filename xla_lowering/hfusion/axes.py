"""Gives a group one set of axes, so that it needs no reshape and the vendor can tile it whole.

A kernel takes bare pointers, so it may see an array in any shape. A position in the group's domain
is a number in mixed radix, and each value varies with some of its digits.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from xla_lowering.fusion.group import Domain
from xla_lowering.hfusion.refusal import Refusal
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import Value


class Axis(NamedTuple):
    """The digit `position % end // stride`."""

    stride: int
    end: int

    @property
    def extent(self) -> int:
        return self.end // self.stride


Axes = tuple[Axis, ...]  # The outermost first.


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
                raise Refusal("it broadcasts along axes that do not line up")
            if step < axis.extent:
                rest.append(Axis(axis.stride * step, axis.end))
            if stride:
                kept.insert(0, Axis(axis.stride, axis.stride * step))
            extent //= step
    return _joined(kept)


def axes_of_values(graph: Graph, domain: Domain) -> dict[Value, Axes]:
    rows, points = (_joined([Axis(stride, domain.size)]) for stride in (domain.columns, 1))
    found = {x: points if x.size == domain.size else rows for x in graph.results}
    for node in reversed(graph.nodes):
        axes = found[node]
        if node.op == "view":
            axes = _of_base(node, axes)
        elif node.op == "reduce":
            axes = points
        if any(found.setdefault(x, axes) != axes for x in node.operands):
            raise Refusal("it reads one array along different axes")

    cuts = sorted({cut for axes in found.values() for axis in axes for cut in axis}, reverse=True)
    if any(end % stride for end, stride in itertools.pairwise(cuts)):
        raise Refusal("it broadcasts along axes that do not line up")
    finest = [Axis(stride, end) for end, stride in itertools.pairwise(cuts)]
    return {
        x: tuple(a for a in finest if any(stride <= a.stride < end for stride, end in axes))
        for x, axes in found.items()
    }
