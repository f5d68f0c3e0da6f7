"""The element of a value at a position: all that it is computed from, written out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from xla_lowering.codegen.fusion.group import POINTWISE, indexed_axis
from xla_lowering.codegen.llvm import arithmetic
from xla_lowering.codegen.llvm.builder import Reg, select
from xla_lowering.codegen.llvm.index import Atom, Index, Lanes, Split
from xla_lowering.ir import ops
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

Reader = Callable[[Lanes, Index], Reg]


class Elements:
    """`readers` gives the leaves: the kernel's parameters, and the reductions that have run."""

    def __init__(self, lanes: Lanes, readers: dict[Value, Reader], may_split: bool) -> None:
        self.lanes, self.readers, self._may_split = lanes, readers, may_split
        self._known: dict[tuple[Value, Index], Reg] = {}

    def at(self, value: Value, index: Index) -> Reg:
        def is_known(x: Value) -> bool:
            reg = self._known.get((x, index))
            return reg is not None and reg.scope.is_open

        stack = [value]  # A chain of elementwise ops may be longer than Python's stack is.
        while stack:
            node = stack[-1]
            if is_known(node):
                stack.pop()
            elif node in self.readers:
                self._known[node, index] = self.readers[node](self.lanes, index)
            elif node.op not in POINTWISE and node.op != "cast":
                self._known[node, index] = getattr(self, f"_{node.op}")(node, index)
            elif missing := [x for x in reversed(node.operands) if not is_known(x)]:
                stack += missing
            else:
                operands = [self._known[x, index] for x in node.operands]
                self._known[node, index] = arithmetic.apply(node.op, node.dtype, *operands)
        return self._known[value, index]

    def assume(self, value: Value, index: Index, reg: Reg) -> None:
        self._known[value, index] = reg

    def locate(self, layout: Layout, index: Index) -> Index:
        """Where the element of a view is in its base."""
        shape, strides, offset = layout.collapsed()
        position = Index(constant=offset)
        for coordinate, stride in zip(self.lanes.coordinates(index, shape), strides):
            position += coordinate * stride
        return position

    def indexed(self, node: Value, shape: Sequence[int], index: Index) -> Index:
        """Where an element of a `take`'s result, or of a scatter's updates, is in their array."""
        (x, positions, *_), axis = node.operands, indexed_axis(node)
        outer, along, within = self._around(shape, axis, index)
        position = self.lanes.within(self._as_index(positions, along), x.shape[axis])
        return (outer * x.shape[axis] + position) * math.prod(shape[axis + 1 :]) + within

    def _around(self, shape: Sequence[int], axis: int, index: Index) -> list[Index]:
        parts = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
        return self.lanes.coordinates(index, map(math.prod, parts))

    def _as_index(self, x: Value, index: Index) -> Index:
        """An integer, kept symbolic where it can be: a window's elements are then neighbours."""
        if (number := ops.scalar_of(x)) is not None:
            return Index(constant=int(number))
        if x not in self.readers:
            if x.op == "iota":
                return index
            if x.op == "view":
                return self._as_index(x.base, self.locate(x.layout, index))
            if x.op == "add":
                return self._as_index(x.operands[0], index) + self._as_index(x.operands[1], index)
            if x.op == "multiply" and (factor := ops.scalar_of(x.operands[1])) is not None:
                return self._as_index(x.operands[0], index) * int(factor)
        return Index.of(Atom(self.at(x, index), x.dtype.lowest, x.dtype.highest))

    def _constant(self, node: Value, _: Index) -> Reg:
        return arithmetic.constant(self.lanes.builder, node.attrs["data"], node.dtype)

    def _iota(self, node: Value, index: Index) -> Reg:
        return self.lanes.value(index, node.dtype)

    def _view(self, node: Value, index: Index) -> Reg:
        return self.at(node.base, self.locate(node.layout, index))

    def _take(self, node: Value, index: Index) -> Reg:
        return self.at(node.operands[0], self.indexed(node, node.shape, index))

    def _concatenate(self, node: Value, index: Index) -> Reg:
        axis, lanes = node.attrs["axis"], self.lanes
        outer, along, within = self._around(node.shape, axis, index)
        ends = list(itertools.accumulate(x.shape[axis] for x in node.operands))
        least, greatest = along.bounds
        parts = [
            (x, end)
            for x, end in zip(node.operands, ends)
            if least < end <= greatest + x.shape[axis]
        ]
        if len(parts) > 1 and self._may_split and len(along.terms) == 1:
            ((atom, factor),) = along.terms
            if atom.axis and atom.step:
                beyond = [(end - along.constant - (factor > 0)) // factor for _, end in parts[:-1]]
                raise Split({count + 1 for count in beyond})

        def element(x: Value, end: int) -> Reg:
            # Clamped, the position is safe to read whichever part is chosen.
            extent = x.shape[axis]
            position = outer * extent + lanes.clamp(along + (extent - end), extent)
            return self.at(x, position * math.prod(node.shape[axis + 1 :]) + within)

        def choose(parts: list[tuple[Value, int]]) -> Reg:
            if len(parts) == 1:
                return element(*parts[0])
            is_first = lanes.below(along, parts[0][1])
            if is_first.lanes > 1 or sum(ops.scalar_of(x) is None for x, _ in parts) < 2:
                return select(is_first, element(*parts[0]), choose(parts[1:]))
            width = lanes.width if index.varies else 1
            return lanes.builder.branch(
                is_first,
                lambda: element(*parts[0]).splat(width),
                lambda: choose(parts[1:]).splat(width),
            )

        return choose(parts)
