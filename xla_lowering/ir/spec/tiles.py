"""The ops that occur only inside a tiled kernel. `codegen/tiles/language.py` makes them."""

from __future__ import annotations

from typing import Any, Literal

from xla_lowering.ir.dtypes import F32, I64
from xla_lowering.ir.spec.definition import Level, Outputs, defining
from xla_lowering.ir.value import Value

defines = defining(Level.STRUCTURED)


@defines("block")
def _(out: Value) -> bool:
    """Which of the launch's blocks is running."""
    return out.type == (I64, ())


@defines("load", "store")
def _(out: Value, *operands: Value, transfer: Any) -> bool:
    """A copy between an array and a tile. A store's last operand is its tile."""
    return operands[0].type == (I64, ())


@defines("for", "do_while")
def _(out: Value, *operands: Value, outputs: Outputs, body: Any, **_: int) -> bool:
    """A `for` takes a start and a stop before its carries. A `do_while` first carries its test."""
    return outputs == tuple(x.type for x in body.results)


@defines("row")
def _(out: Value, tile: Value, position: Value) -> bool:
    """A row of a tile. Or, if the result is a scalar, that row's first element."""
    return out.dtype is tile.dtype and out.shape in (tile.shape[1:], ())


@defines("with_row")
def _(out: Value, tile: Value, position: Value, row: Value) -> bool:
    return out.type == tile.type and row.shape == tile.shape[1:] != ()


@defines("dot")
def _(out: Value, a: Value, b: Value, total: Value | None = None) -> bool:
    """The product of two tiles, on the cube, which may add it to a total."""
    return out.type == (F32, (a.shape[0], b.shape[1])) and a.shape[1] == b.shape[0]


@defines("cast")
def _(out: Value, x: Value, *, rounding: Literal["rint", "trunc", "floor", "ceil", "wrap"]) -> bool:
    """The vector unit's own conversion. Unless it wraps, its result must be in range."""
    return out.shape == x.shape


@defines("near_sine", "near_cosine")
def _(out: Value, x: Value) -> bool:
    """Accurate only for the angles that `codegen/tiles/angles.py` gives."""
    return out.type == x.type
