"""Prepares a graph for the card's kernels. Above all, it cuts long rows into tiles.

A tile fits on the chip, so it is read once, and the tiles of a few rows are work for every core.
"""

from __future__ import annotations

from xla_lowering.codegen.fusion.group import domain_of
from xla_lowering.codegen.hfusion.instructions import position_of
from xla_lowering.codegen.hfusion.policy import LONG_ROW, reduces_rows, takes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, HALVES
from xla_lowering.ir.value import Rules, Value

prepares = Rules()
_SHORTEST_TILE, _LONGEST_TILE = 128, 2048
_BLOCK = 16  # Elements. The chip pads a row of any other multiple.


def _in_tiles(reduction: Value) -> Value | None:
    """Its operand as rows, tiles and elements, unless the library should have it whole."""
    (x,), (rows, columns, _) = reduction.operands, domain_of(reduction)
    is_fused = takes(x.base) and x.layout.is_dense
    if columns <= LONG_ROW or not reduces_rows(reduction) or not is_fused:
        return None
    lengths = [n for n in range(_SHORTEST_TILE, LONG_ROW) if columns % n == 0]
    length = max(lengths, key=lambda n: (n <= _LONGEST_TILE, n % _BLOCK == 0, n), default=None)
    return x.reshape(rows, -1, length) if length else None


@prepares("reduce")
def reduce(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if (tiles := _in_tiles(out)) is None:
        return None
    if x.dtype in HALVES:
        return ops.reduce(x.astype(F32), kind, axes).astype(x.dtype)
    return ops.reduce(ops.reduce(tiles, kind, [2]), kind, [1]).reshape(*out.shape)


@prepares("arg_reduce")
def arg_reduce(out: Value, x: Value, *, kind: str, axes: tuple[int]) -> Value | None:
    if (tiles := _in_tiles(out)) is None:
        return None
    best, within = ops.reduce(tiles, kind, [2]), ops.arg_reduce(tiles, kind, 2)
    positions = (ops.iota(best.shape, 1) * tiles.shape[2] + within).astype(F32)
    first = position_of(ops.reduce(best, kind, [1]), best, positions)
    return first.astype(out.dtype).reshape(*out.shape)


@prepares("power")
def small_power(out: Value, x: Value, exponent: Value) -> Value | None:
    """Any other would end a kernel."""
    known = ops.scalar_of(exponent)
    return x if known == 1 else x * x if known == 2 else None
