"""Loops over the elements of a tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xla_lowering.codegen.llvm.builder import Builder, Reg
from xla_lowering.codegen.llvm.index import Atom, Index, Lanes
from xla_lowering.ir.dtypes import I64

WIDTH = 16


def counter(reg: Reg, extent: int = I64.highest) -> Index:
    """Returns `reg` as a position, which is below `extent`."""
    return Index.of(Atom(reg, 0, extent - 1))


def over(
    b: Builder,
    extent: int,
    width: int,
    body: Callable[[Index, Sequence[Reg]], Sequence[Reg]],
    state: Sequence[Reg] = (),
) -> Sequence[Reg]:
    """Calls `body(position, state)` for each vector of an axis, and returns the last state."""

    def once(i: Reg, state: Sequence[Reg]) -> Sequence[Reg]:
        return body(Index.of(Atom(i, 0, extent - 1, int(width > 1))), state)

    if extent <= width:
        return once(b.constant(0, I64), state)
    return b.loop(0, extent, width, once, state)


def for_each_vector(b: Builder, shape: Sequence[int], body: Callable[[Lanes, Index], None]) -> None:
    rows, columns = (1, 1, *shape)[-2:]
    width = math.gcd(columns, WIDTH)
    lanes = Lanes(b, width, width)

    def row(r: Index, _: Sequence[Reg]) -> Sequence[Reg]:
        def vector(c: Index, _: Sequence[Reg]) -> Sequence[Reg]:
            body(lanes, r * columns + c)
            return ()

        return over(b, columns, width, vector)

    over(b, rows, 1, row)
