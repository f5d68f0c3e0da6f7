"""The loops over a group's domain: their extents, which is the vector loop, which blocks share."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from xla_lowering.codegen.fusion.group import Domain
from xla_lowering.codegen.llvm.builder import Reg
from xla_lowering.codegen.llvm.index import Atom, Axis, Cut, Index, Lanes, Split

Body = Callable[[Index, Sequence[Reg]], Sequence[Reg]]

_WIDTH = 16  # Two registers of AVX2, whose work the processor overlaps.
_MOST_PIECES = 5  # Of a vector loop. Each has a copy of the body.


@dataclasses.dataclass(frozen=True)
class Loops:
    domain: Domain
    is_light: bool  # It is one reduction, of little arithmetic.
    is_ordered: bool  # A vector must hold neighbouring columns, as for a scan.
    conflict_period: int = 0  # Rows that are a multiple of this apart may write one element.
    cuts: frozenset[tuple[bool, int]] = frozenset()  # The strides at which a loop starts.
    starts: frozenset[int] = frozenset()  # Of the vector loop's pieces.
    may_split: bool = True

    def granting(self, request: Cut | Split) -> Loops:
        if isinstance(request, Cut):
            cut = request.axis.of_columns, request.axis.stride * request.inner
            return dataclasses.replace(
                self, cuts=self.cuts | {cut}, starts=frozenset(), may_split=True
            )
        starts = self.starts | request.starts
        if len(starts) < _MOST_PIECES:
            return dataclasses.replace(self, starts=starts)
        return dataclasses.replace(self, starts=frozenset(), may_split=False)

    def axes(self, of_columns: bool) -> list[Axis]:
        """Outermost first."""
        size = self.domain.columns if of_columns else self.domain.rows
        strides = sorted({1, size, *(s for which, s in self.cuts if which == of_columns)})
        return [Axis(of_columns, s, t // s) for s, t in itertools.pairwise(strides)][::-1]

    @property
    def along_rows(self) -> bool:
        """Whether a vector holds columns of one row."""
        return self.domain.columns > 1 and not self.domain.across

    @property
    def vector_axis(self) -> Axis | None:
        axes = self.axes(self.along_rows)
        if self.is_ordered and self.along_rows:
            return axes[-1]
        return max(reversed(axes), key=lambda axis: min(axis.extent, 4), default=None)

    @property
    def width(self) -> int:
        extent = self.vector_axis.extent if self.vector_axis else 1
        # A short step of a reduction waits for the one before it, unless more are in flight.
        if self.is_light and extent >= 8 * _WIDTH:
            return 2 * _WIDTH
        return min(_WIDTH, 1 << (extent - 1).bit_length())

    def trips(self, axis: Axis) -> int:
        return axis.extent // self.width if axis == self.vector_axis else axis.extent

    @property
    def shared_axis(self) -> Axis | None:
        """The outermost loop that divides evenly enough, and whose trips write apart."""
        axes = [x for x in self.axes(False) if self.conflict_period % (x.stride * x.extent) == 0]
        return max(axes, key=lambda axis: min(self.trips(axis), 8), default=None)

    def _pieces(self, axis: Axis) -> Iterator[tuple[int, int, int]]:
        """The start, the trips and the elements in one trip, of each loop that covers `axis`."""
        if axis != self.vector_axis:
            yield 0, axis.extent, 1
            return
        for start, stop in itertools.pairwise(sorted({0, axis.extent, *self.starts})):
            trips, rest = divmod(stop - start, self.width)
            if trips:
                yield start, trips, self.width
            if rest:
                yield stop - rest, 1, rest

    def run(
        self,
        lanes: Lanes,
        of_columns: bool,
        body: Body,
        state: Sequence[Reg] = (),
        is_shared: bool = False,
    ) -> Sequence[Reg]:
        """Calls `body(position, state)` over the rows or the columns, for the last state."""
        b = lanes.builder

        def nested(axes: list[Axis], position: Index, state: Sequence[Reg]) -> Sequence[Reg]:
            if not axes:
                return body(position, state)
            for piece in self._pieces(axes[0]):
                state = over_piece(axes, position, state, *piece)
            return state

        def over_piece(
            axes: list[Axis], position: Index, state: Sequence[Reg], start: int, trips: int, n: int
        ) -> Sequence[Reg]:
            axis, stop = axes[0], start + trips * n

            def once(i: Reg, state: Sequence[Reg]) -> Sequence[Reg]:
                if axis == self.vector_axis:
                    lanes.used = n
                count = Index.of(Atom(i, start, stop - 1, int(n > 1), axis))
                return nested(axes[1:], position + count * axis.stride, state)

            if is_shared and axis == self.shared_axis:
                first, end = ((b.block + k) * trips / b.blocks * n + start for k in (0, 1))
                b.branch(first < end, lambda: b.loop(first, end, n, once), list)
                return ()
            if trips > 1:
                return b.loop(start, stop, n, once, state)
            return once(b.constant(start, b.block.dtype), state)

        return nested(self.axes(of_columns), Index(), state)
