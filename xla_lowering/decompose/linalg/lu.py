"""LU factorisation with partial pivoting, for which the card has no operator."""

from __future__ import annotations

import math

from xla_lowering.decompose.linalg import blocks, matrices, triangular
from xla_lowering.decompose.linalg.matrices import column_index, repeat, row_index, transpose
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Type, Value, bundle, make_many

_NARROWEST, _WIDEST = 8, 32  # Of a panel.
_MOST_ELEMENTS = 2048  # Of one that a core holds whole.
_FEW = 4  # Matrices.
_MOST_TRIPS = 16  # Of one loop. A diagonal that dominates loses the low bits of each update.
_SMALLEST_CUT, _TALLEST_ON_LANES = 14, 64
# A panel in progress has two more columns before its own, which hold row numbers.
PIVOTS, ORDER, FIRST = range(3)


def lu(a: Value) -> list[Value]:
    """Both factors in one matrix, the row that each step swapped in, and the order of the rows."""
    batch, m, n = a.shape
    k = min(m, n)
    if not a.size:
        return [a, ops.full((batch, k), 0, dtypes.I32), ops.iota((batch, m), 1)]
    _, _, border = blocks.cut(k, widest := _widest(batch, m), _MOST_TRIPS)
    square = blocks.bordered(a[..., :k], border)
    factors, pivots, order = _factorise(square, ops.constant(0, dtypes.I32), widest)
    factors, pivots = factors[:, border:, border:], pivots[:, border : border + k] - border
    order = order[:, border:] - border
    if n > k:
        rest = _take_rows(a[..., k:], order)
        rest = triangular.solve(factors, rest, lower=True, unit_diagonal=True)
        factors = ops.concatenate([factors, rest], 2)
    return [factors, pivots, order]


def _widest(batch: int, height: int) -> int:
    """A few matrices have a core for each column. More need panels that fit on one core."""
    if batch >= blocks.MANY and height <= _TALLEST_ON_LANES:
        return height if height < _SMALLEST_CUT else _NARROWEST
    fitting = _MOST_ELEMENTS // height // _NARROWEST * _NARROWEST
    return min(fitting, _WIDEST) if batch > _FEW and fitting else _WIDEST


def _factorise(a: Value, start: Value, widest: int) -> list[Value]:
    """As the op `lu_panel`, for a panel of any width that is not transposed."""
    batch, height, n = a.shape
    count, width, _ = blocks.cut(n, widest, _MOST_TRIPS)
    rows = Type(dtypes.I32, (batch, height))
    if count == 1:
        columns = transpose(a)
        columns, *numbers = make_many("lu_panel", [columns, start], [columns.type, rows, rows])
        return [transpose(columns), *numbers]

    def advance(i: Value, a: Value, pivots: Value, permutation: Value) -> list[Value]:
        top = start + i * width
        panel, swaps, order = _factorise(blocks.take(a, i, width, 2), top, widest)
        a = blocks.put(_take_rows(a, order), i, panel, 2)
        own = top + ops.iota([width], 0)
        below, beyond = row_index(a) >= top + width, column_index(a) >= i * width + width
        before = ops.take(a, own, 1)
        u = triangular.solve(ops.take(panel, own, 1), before, lower=True, unit_diagonal=True)
        a = ops.put(a, own, ops.select(beyond, u, before), 1)
        a = ops.select(below & beyond, a - matrices.product(panel, u), a)
        return [a, pivots + swaps, _take_rows(permutation, order)]

    return repeat(count, advance, [a, ops.full(rows.shape, 0, rows.dtype), ops.iota(rows.shape, 1)])


def _take_rows(x: Value, rows: Value) -> Value:
    return ops.take(x.reshape(-1, *x.shape[2:]), ops.flat_positions(x.shape[:2], rows), 0)


def in_progress(columns: Value) -> Value:
    shape = columns.shape[0], 1, columns.shape[2]
    order = ops.iota(shape, 2).astype(columns.dtype)
    return ops.concatenate([ops.full(shape, 0, columns.dtype), order, columns], 1)


def finished(panel: Value) -> list[Value]:
    numbers = (matrices.real(panel[:, each]).astype(dtypes.I32) for each in (PIVOTS, ORDER))
    return [panel[:, FIRST:], *numbers]


def pivot_sizes(column: Value, is_candidate: Value) -> Value:
    """The first of the greatest is the pivot. NaN counts as infinite."""
    sizes = matrices.taxicab(column)
    return ops.select(is_candidate, ops.select(sizes < math.inf, sizes, math.inf), -1)


def eliminate(panel: Value, first: Value, top: Value, count: int) -> Value:
    """Takes `count` steps in a panel in progress, from column `first` and row `top` on."""
    columns, rows = row_index(panel), column_index(panel)

    def step(i: Value, panel: Value) -> list[Value]:
        j, at = first + i, top + i
        column = ops.take(panel, j[None], 1)
        best = ops.arg_reduce(pivot_sizes(column, rows >= at), "maximum", 2)[..., None]

        def swapped(x: Value) -> tuple[Value, Value]:
            """Also returns the pivot's row."""
            chosen = ops.reduce(ops.select(rows.eq(best), x, 0), "add", [2])[..., None]
            displaced = ops.select(rows.eq(best), ops.take(x, at[None], 2), x)
            return ops.select(rows.eq(at), chosen, displaced), chosen

        (column, pivot), (panel, u) = swapped(column), swapped(panel)
        multipliers = matrices.divide(column, matrices.nonzero(pivot))
        updated = ops.select(columns.eq(j), multipliers, panel - multipliers * u)
        panel = ops.select((rows > at) & (columns >= j), updated, panel)
        return [ops.select(rows.eq(at) & columns.eq(PIVOTS), best.astype(panel.dtype), panel)]

    return repeat(count, step, [panel])[0]


def by_columns(columns: Value, start: Value) -> list[Value]:
    first = ops.constant(FIRST, dtypes.I32)
    return finished(eliminate(in_progress(columns), first, start, columns.shape[1]))


@decomposes("lu_panel")
def lu_panel(out: Value, columns: Value, start: Value, *, outputs: Outputs) -> Value:
    return bundle(by_columns(columns, start))
