"""QR and its kin, by reflectors. A packed matrix has their tails in place of its zeros.

The work is done on the transpose, whose rows are the vectors.
"""

from __future__ import annotations

import math

from xla_lowering.decompose.linalg import matrices, operators
from xla_lowering.decompose.linalg.matrices import (
    adjoint,
    column_index,
    conjugate,
    repeat,
    row_index,
    transpose,
)
from xla_lowering.decompose.linalg.reflectors import (
    ON_CHIP,
    PANEL_WIDTH,
    long_total,
    panel_width,
    panels,
    reflect,
    reflect_by_all,
    reflector,
    total,
    unpacked,
)
from xla_lowering.ir import control, dtypes, ops
from xla_lowering.ir.value import Value


def _clear_row(rows: Value, j: Value, at: Value) -> list[Value]:
    """Packs the row `j` after the position `at`, and reflects the later rows. It returns τ too."""
    h, index = reflector(ops.take(rows, j[None], 1), at), row_index(rows)
    # A τ of 0 leaves even an infinity as it is, and a τ of NaN leaves what is finished.
    is_changed = (index > j) & h.tau.ne(0) & (column_index(rows) >= at)
    reflected = ops.select(is_changed, reflect(rows, h.v, conjugate(h.tau)), rows)
    return [ops.select(index.eq(j), h.packed, reflected), h.tau[:, 0, 0]]


def _factorise_panel(rows: Value, count: int, first: Value | int = 0) -> list[Value]:
    """Packs the first `count` rows, of which the first has its diagonal at the position `first`."""
    step = lambda j, rows: _clear_row(rows, j, j + first)
    rows, taus = control.scan(step, [rows], ops.iota([count], 0))
    return [rows, taus.transpose([1, 0])]


def _finite(vs: Value, taus: Value) -> tuple[Value, Value, Value]:
    """Returns the reflectors with I for each that is not finite, and the number of the first such.

    In a panel, it would spoil what the earlier ones have finished.
    """
    is_finite = ops.apply("is_finite", matrices.taxicab(taus))
    numbers = ops.select(is_finite, dtypes.I32.highest, ops.iota(taus.shape, 1))
    first = ops.reduce(numbers, "minimum", [1])[:, None, None]
    return ops.select(is_finite[..., None], vs, 0), ops.select(is_finite, taus, 0), first


def _factorise(rows: Value) -> list[Value]:
    """`geqrf` on the transpose. The cube applies each panel's reflectors to the later rows."""
    batch, n, m = rows.shape
    k = min(m, n)
    if not rows.size:
        return [rows, ops.full((batch, k), 0, rows.dtype)]
    if n <= PANEL_WIDTH or m * n <= ON_CHIP:
        return _factorise_panel(rows, k)
    count, width = panels(k, panel_width(rows))
    rows = matrices.padded(rows, max(n, count * width), m)

    def by_panel(i: Value, rows: Value, taus: Value) -> list[Value]:
        first = i * width
        own = first + ops.iota([width], 0)
        panel, own_taus = _factorise_panel(ops.take(rows, own, 1), width, first)
        vs, finite_taus, spoilt = _finite(unpacked(panel, first), own_taus)
        reflected = reflect_by_all(rows, vs, finite_taus, adjoint=True)
        reflected = ops.select(column_index(rows) - first < spoilt, reflected, math.nan)
        rows = ops.select(
            (row_index(rows) >= first) & (column_index(rows) >= first), reflected, rows
        )
        return [ops.put(rows, own, panel, 1), ops.put(taus, own, own_taus, 1)]

    rows, taus = repeat(count, by_panel, [rows, ops.full((batch, count * width), 0, rows.dtype)])
    return [rows[:, :n], taus[:, :k]]


def geqrf(a: Value) -> list[Value]:
    """R with the reflectors of Q, and their τ."""
    rows, taus = _factorise(transpose(a))
    return [transpose(rows), taus]


def qr(a: Value, full_matrices: bool) -> list[Value]:
    if matrices.real_type(a.dtype) is dtypes.F64:
        return operators.qr(a, full_matrices)
    _, m, n = a.shape
    k = m if full_matrices else min(m, n)
    packed, taus = geqrf(a)
    return [_columns_of_q(packed, taus, k), upper_triangle(packed[:, :k])]


def upper_triangle(a: Value) -> Value:
    return ops.select(row_index(a) <= column_index(a), a, 0)


def geqp3(a: Value, leading: Value) -> list[Value]:
    """`geqrf` with the longest column next, once those that `leading` marks are done.

    The order of the columns, counted from 1, is the second result.
    """
    batch, m, n = a.shape
    rows, order = transpose(a), ops.iota((batch, n, 1), 1) + 1
    if not a.size:
        return [a, order[..., 0], ops.full((batch, min(m, n)), 0, a.dtype)]
    index = row_index(rows)

    def step(j: Value, rows: Value, order: Value, leading: Value) -> list[Value]:
        lengths = matrices.norm(ops.select(column_index(rows) >= j, rows, 0), [2])
        ranks = ops.select(index >= j, ops.select(leading.ne(0), math.inf, lengths), -1)
        is_best = index.eq(ops.arg_reduce(ranks, "maximum", 1)[:, None])

        def swap(x: Value) -> Value:
            arriving = total(ops.select(is_best, x, 0), 1)
            return ops.put(ops.select(is_best, ops.take(x, j[None], 1), x), j, arriving, 1)

        rows, tau = _clear_row(swap(rows), j, j)
        return [rows, swap(order), swap(leading), tau]

    initial = [rows, order, leading[..., None]]
    rows, order, _, taus = control.scan(step, initial, ops.iota([min(m, n)], 0))
    return [transpose(rows), order[..., 0], taus.transpose([1, 0])]


def hessenberg(a: Value) -> list[Value]:
    """QᴴAQ, which is zero below its subdiagonal, with the reflectors of Q; and their τ."""
    batch, n, _ = a.shape
    if not batch or n < 2:
        return [a, ops.full((batch, max(n - 1, 0)), 0, a.dtype)]

    def step(j: Value, rows: Value) -> list[Value]:
        rows, tau = _clear_row(rows, j, j + 1)
        v = transpose(unpacked(ops.take(rows, j[None], 1), j + 1))
        return [rows - conjugate(v) * (tau[:, None, None] * long_total(v * rows, 1)), tau]

    rows, taus = control.scan(step, [transpose(a)], ops.iota([n - 1], 0))
    return [transpose(rows), taus.transpose([1, 0])]


def _vectors(packed: Value, taus: Value) -> Value:
    return unpacked(transpose(packed)[:, : taus.shape[1]])


def ormqr(a: Value, taus: Value, c: Value, *, left: bool = True, transpose: bool = False) -> Value:
    """The product of `c` and Q, or Qᴴ if `transpose` is set."""
    if not left:
        return adjoint(ormqr(a, taus, adjoint(c), transpose=not transpose))
    rows = reflect_by_all(matrices.transpose(c), _vectors(a, taus), taus, adjoint=transpose)
    return matrices.transpose(rows)


def _columns_of_q(packed: Value, taus: Value, count: int) -> Value:
    batch, m, _ = packed.shape
    rows = matrices.identity((batch, count, m), packed.dtype)
    if not taus.size:
        return transpose(rows)
    # A reflector that is not finite spoils its own column and the later ones, but no earlier one.
    vs, taus, spoilt = _finite(_vectors(packed, taus), taus)
    return transpose(ops.select(row_index(rows) < spoilt, reflect_by_all(rows, vs, taus), math.nan))


def householder_product(a: Value, taus: Value) -> Value:
    """As many columns of Q as `a` has."""
    return _columns_of_q(a, taus, a.shape[2])
