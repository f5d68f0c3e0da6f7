"""Carries a formula's axes from a node to its users.

A node's *place* is the element that runs over all of it. A place is only a guess at how the node
is meant: a wrong one makes a formula be missed, and never makes a wrong one be found.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xla_lowering.algebra.elements import Axes, Axis, Element, Index, Role, split
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import ELEMENTWISE, Value

POINTWISE = ELEMENTWISE | {"exp2", "erfc", "logistic", "gated", "gated_gradient"}


class Places:
    def __init__(self, axes: Axes) -> None:
        self.rows = [axis for axis in axes if axis.role is Role.ROW]
        self.columns = [axis for axis in axes if axis.role is Role.COLUMN]
        self._places: dict[Value, Element] = {}
        self._widths: dict[int, Axis] = {}
        self._numbers = itertools.count(-1, -1)

    def new_axis(self, role: Role, extent: int) -> Axis:
        return Axis(role, next(self._numbers), extent)

    def width(self, extent: int) -> Axis:
        """Products whose widths are equal share one axis."""
        return self._widths.setdefault(extent, self.new_axis(Role.WIDTH, extent))

    def add(self, element: Element) -> None:
        """Takes the element for its value's place, and so for what that is a view or a cast of."""
        if element.is_whole:
            self._places.setdefault(element.value, element)
        if element.value.op == "convert":
            self.add(element.operands[0])
        elif element.value.op == "view" and (moved := element.moved()) is not None:
            self.add(moved)

    def __getitem__(self, value: Value) -> Element | None:
        if value not in self._places and value.op == "view":
            base = self[value.base] if value.size == value.base.size else None
            return None if base is None else _in_a_view(base, value)
        return self._places.get(value)

    def guess(self, node: Value) -> Element | None:
        """Returns the place that follows from that of an operand."""
        for i, operand in enumerate(node.operands if node not in self._places else ()):
            if (given := self[operand]) is not None and (place := self._after(given, i, node)):
                self.add(place)
                break
        return self._places.get(node)

    def placed(self, node: Value) -> Element:
        """For a node that is sure to have a place."""
        self.guess(node)
        return self._places[node]

    def alike(self, node: Value) -> Element | None:
        """Returns the place of an array of the same shape, for a node that only broadcasts one."""
        others = (x for x in self._places.values() if x.value.shape == node.shape)
        if node.op in POINTWISE and (other := next(others, None)) is not None:
            self.add(other.of(node))
        return self._places.get(node)

    def _after(self, given: Element, side: int, node: Value) -> Element | None:
        if node.op in POINTWISE:
            return given.of(node)
        if not _is_a_sum(node) or not (indices := given.indices()):
            return None
        if node.op == "reduce":
            kept = [x for a, x in enumerate(indices) if a not in node.attrs["axes"]]
            return Element.at(node, kept)
        axes, other = node.attrs["axes"], node.operands[1 - side]
        widths = [other.shape[a] for a in axes.free(1 - side, other.rank)]
        if not given.having(Role.COLUMN) or sum(n > 1 for n in widths) != 1:
            return None
        own = [indices[a] for a in axes.free(side, given.value.rank)]
        new = [Index.over([self.width(n)] if n > 1 else []) for n in widths]
        return Element.at(node, [indices[a] for a in axes[2 * side]] + [own + new, new + own][side])

    def summands(self, total: Element) -> tuple[list[Element], list[Axis]]:
        """Returns the operands of a reduction or a product, and the axes that it sums along.

        For any other node, or if those axes are in use, it returns none.
        """
        node = total.value
        if not _is_a_sum(node) or (indices := total.indices()) is None:
            return [], []
        if node.op == "reduce":
            sides = [((), node.attrs["axes"])]
        else:
            sides = [node.attrs["axes"][:2], node.attrs["axes"][2:]]
        if (summed := self._summed(node, [inner for _, inner in sides])) is None:
            return [], []
        axes = [axis for index in summed for axis in index.steps]
        if len({*axes, *total.axes}) < len(axes) + len(total.axes):
            return [], []
        operands, free = [], iter(indices[len(sides[0][0]) :])
        for operand, (batch, inner) in zip(node.operands, sides):
            known = dict(zip(batch, indices)) | dict(zip(inner, summed))
            own = [known[a] if a in known else next(free) for a in range(operand.rank)]
            operands.append(Element.at(operand, own))
        return operands, axes

    def _summed(self, node: Value, inner: Sequence[Sequence[int]]) -> list[Index] | None:
        for operand, along in zip(node.operands, inner):
            place = self[operand]
            if place is not None and (indices := place.indices()):
                return [indices[a] for a in along]
        extents = [node.operands[0].shape[a] for a in inner[0]]
        if node.op == "dot_general":
            return [Index.over([self.width(n)] if n > 1 else []) for n in extents]
        columns = iter(self.columns)
        if [n for n in extents if n > 1] != [axis.extent for axis in self.columns]:
            return None
        return [Index.over([next(columns)] if n > 1 else []) for n in extents]


def _is_a_sum(node: Value) -> bool:
    """An empty axis has no place."""
    return node.op in ("reduce", "dot_general") and all(x.size for x in node.operands)


def _in_a_view(base: Element, view: Value) -> Element | None:
    """Returns the element of `view` that is `base`, if the view only permutes its operand."""
    shape, strides, _ = view.layout.collapsed()
    indices = [Index(0, {}) for _ in shape]
    for axis, stride in base.strides:
        for extent, step, index in zip(shape, strides, indices):
            if 0 < step <= stride < step * extent:
                split(axis, stride, step * extent)
                index.steps[axis] = stride // step
    place = Element.at(view, indices, Layout.dense(shape))
    return place if place.moved() == base else None
