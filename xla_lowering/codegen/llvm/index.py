"""Positions in a vector loop.

Where a view would need no division if a loop were cut in two, writing stops and starts again with
that cut.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from xla_lowering.codegen.affine import Affine
from xla_lowering.codegen.llvm.builder import Builder, Reg, call
from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import I64, DType


class Axis(NamedTuple):
    """One loop over the rows or the columns of a domain."""

    of_columns: bool
    stride: int
    extent: int


class Atom(NamedTuple):
    """The number `reg + step * lane`. Only lanes that are in use need be in range."""

    reg: Reg
    least: int
    greatest: int
    step: int = 0
    axis: Axis | None = None  # If it counts a loop.

    @property
    def varies(self) -> bool:
        return bool(self.step) or self.reg.lanes > 1


@dataclasses.dataclass
class Cut(Exception):
    """Asks for a loop to become two nested ones, the inner of this extent."""

    axis: Axis
    inner: int


@dataclasses.dataclass
class Split(Exception):
    """Asks for the vector loop to become several in a row, which start at these counts."""

    starts: set[int]


class Index(Affine[Atom]):
    __slots__ = ()

    @property
    def step(self) -> int:
        """From one lane to the next, beside what `scattered` adds."""
        return sum(atom.step * factor for atom, factor in self.terms)

    @property
    def varies(self) -> bool:
        return any(atom.varies for atom, _ in self.terms)

    @property
    def scattered(self) -> Index:
        """The terms that are vectors."""
        return Index.sum(term for term in self.terms if term[0].reg.lanes > 1)


@dataclasses.dataclass
class Lanes:
    """Arithmetic on indices, in the body of a vector loop. The first `used` lanes count."""

    builder: Builder
    width: int = 1
    used: int = 1
    prefetches: bool = False  # Whether a load also asks for what lies a few vectors on.

    def first(self, index: Index, dtype: DType = I64) -> Reg:
        """The value of the scalar terms, in the first lane."""
        scalars = [term for term in index.terms if term[0].reg.lanes == 1]
        return self._sum(scalars, index.constant, dtype)

    def offsets(self, index: Index, dtype: DType) -> Reg:
        """What each lane adds to `first`."""
        steps = [self.builder.vector([index.step * i for i in range(self.width)], dtype)]
        return self._sum(index.scattered.terms, 0, dtype, steps if index.step else [])

    def value(self, index: Index, dtype: DType) -> Reg:
        if not index.varies:
            return self.first(index, dtype)
        return self.first(index, dtype) + self.offsets(index, dtype)

    def _sum(
        self,
        terms: Iterable[tuple[Atom, int]],
        constant: int,
        dtype: DType,
        more: Iterable[Reg] = (),
    ) -> Reg:
        # Outer loops first, so that their part is hoisted. The order of a set is not repeatable.
        ordered = sorted(terms, key=lambda t: (t[0].reg.scope.depth, t[0].reg.name, t[1]))
        parts = [a.reg.resize(dtype) * n if n != 1 else a.reg.resize(dtype) for a, n in ordered]
        parts += more
        if constant or not parts:
            parts.append(self.builder.constant(constant, dtype))
        return functools.reduce(operator.add, parts)

    def _register(self, index: Index) -> Reg:
        narrow = index.varies and max(map(abs, index.bounds)) < dtypes.I32.highest
        return self.value(index, dtypes.I32 if narrow else I64)

    def within(self, index: Index, extent: int) -> Index:
        """`index`, which is known to be in [0, extent) even if its terms do not show it."""
        least, greatest = index.bounds
        if least >= 0 and greatest < extent:
            return index
        if index.scattered.terms:
            return Index.of(Atom(self.value(index, dtypes.index_type(extent)), 0, extent - 1))
        return Index.of(Atom(self.first(index), 0, extent - 1, index.step))

    def clamp(self, index: Index, extent: int) -> Index:
        """The nearest position in [0, extent)."""
        least, greatest = index.bounds
        if least >= 0 and greatest < extent:
            return index
        reg = self._register(index)
        reg = call("llvm.smax", reg, 0) if least < 0 else reg
        reg = call("llvm.smin", reg, extent - 1) if greatest >= extent else reg
        return Index.of(Atom(reg, max(least, 0), min(greatest, extent - 1)))

    def below(self, index: Index, limit: int) -> Reg:
        return self._register(index) < limit

    def divmod(self, index: Index, by: int) -> tuple[Index, Index]:
        quotient, rest = index.divided(by)
        greatest = rest.bounds[1]
        if greatest < by:
            return quotient, rest
        for atom, n in sorted(rest.terms, key=lambda term: -abs(term[1])):
            inner = by // abs(n)
            axis = atom.axis
            if axis and not by % n and not axis.extent % inner and inner < axis.extent:
                raise Cut(axis, inner)
        reg = self._register(rest)
        more = (reg.bitcast(dtypes.unsigned(reg.dtype.bits)) / by).bitcast(reg.dtype)
        quotient += Index.of(Atom(more, 0, greatest // by))
        return quotient, Index.of(Atom(reg - more * by, 0, by - 1))

    def coordinates(self, index: Index, shape: Iterable[int]) -> list[Index]:
        """The place along each axis of a row-major position."""
        result = []
        for extent in reversed(list(shape)[1:]):
            index, coordinate = self.divmod(index, extent)
            result.append(coordinate)
        return [index, *reversed(result)]
