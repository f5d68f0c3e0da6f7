"""The steps of blocked linear algebra that go column by column, on a batch of small matrices."""

from __future__ import annotations

from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.spec.definition import Level, Outputs, defining
from xla_lowering.ir.value import Value

defines = defining(Level.STRUCTURED)


@defines("substitution")
def _(out: Value, a: Value, b: Value, *, lower: bool, unit_diagonal: bool) -> bool:
    """The x for which a x = b. What lies outside the triangle of `a` has no effect."""
    return out.type == b.type and a.shape == (*b.shape[:2], b.shape[1])


@defines("cholesky_block")
def _(out: Value, a: Value) -> bool:
    """The upper factor, from the upper triangle. On failure its diagonal is not all positive."""
    return out.type == a.type


@defines("lu_panel")
def _(out: Value, columns: Value, start: Value, *, outputs: Outputs) -> bool:
    """Eliminates in a transposed panel whose diagonal begins at row `start`.

    It gives the factors, transposed too; for each row on that diagonal the row that was swapped
    into it, and 0 for the others; and the order of the rows.
    """
    rows = I32, columns.shape[::2]
    return start.type == (I32, ()) and outputs == (columns.type, rows, rows)
