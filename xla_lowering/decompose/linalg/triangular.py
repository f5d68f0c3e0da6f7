"""Triangular systems: substitution in the blocks on the diagonal, and products for the rest.

XLA multiplies by the inverses of those blocks instead. That leaves a residual that grows with
their condition.
"""

from __future__ import annotations

from xla_lowering.decompose.linalg import blocks, matrices, operators
from xla_lowering.decompose.linalg.matrices import column_index, divide, repeat, row_index
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value, make

_WIDEST = 64
_MOST_COLUMNS_ON_LANES = 32


def solve(a: Value, b: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    """The x for which a x = b. It reads one triangle of `a`."""
    if not b.size:
        return b
    if matrices.real_type(b.dtype) is dtypes.F64:  # The cube has no such products.
        return operators.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)
    if b.dtype.is_complex:
        return _solve_as_real(a, b, lower, unit_diagonal)
    batch, n, columns = b.shape
    is_on_lanes = batch >= blocks.MANY and columns <= _MOST_COLUMNS_ON_LANES
    count, width, border = blocks.cut(n, blocks.ON_LANES if is_on_lanes else _WIDEST)
    if count == 1:
        return make("substitution", [a, b], *b.type, lower=lower, unit_diagonal=unit_diagonal)
    a, b = blocks.bordered(a, border), ops.pad(b, 0, [(0, 0, 0), (border, 0, 0), (0, 0, 0)])

    # Each block is subtracted as soon as it is known. One long sum would round away small terms.
    def solve_rows(trip: Value, x: Value) -> list[Value]:
        i, rows = trip if lower else count - 1 - trip, row_index(a)
        panel = blocks.take(a, i, width, 2)
        corner, rest = (blocks.take(each, i, width, 1) for each in (panel, x))
        solved = solve(corner, rest, lower=lower, unit_diagonal=unit_diagonal)
        is_later = rows >= i * width + width if lower else rows < i * width
        x = ops.select(is_later, x - matrices.product(panel, solved), x)
        return [blocks.put(x, i, solved, 1)]

    return repeat(count, solve_rows, [b])[0][:, border:]


def _solve_as_real(a: Value, b: Value, lower: bool, unit_diagonal: bool) -> Value:
    """x + iy acts as [[x, -y], [y, x]]. With a real diagonal, the system stays triangular."""
    batch, n, columns = b.shape
    if not unit_diagonal:  # Each row is only turned. Divided by its diagonal, it could overflow.
        diagonal = matrices.nonzero(matrices.diagonal(a)[..., None])
        phases = divide(matrices.conjugate(diagonal), matrices.taxicab(diagonal))
        a, b = a * phases, b * phases
    x, y = matrices.parts(a)
    y = ops.select(row_index(a).eq(column_index(a)), 0, y)
    a = ops.stack([ops.stack([x, -y], 3), ops.stack([y, x], 3)], 2).reshape(batch, 2 * n, 2 * n)
    b = ops.stack(matrices.parts(b), 2).reshape(batch, 2 * n, columns)
    solved = solve(a, b, lower=lower, unit_diagonal=unit_diagonal)
    return matrices.from_parts(solved[:, ::2], solved[:, 1::2])


def by_rows(a: Value, b: Value, *, lower: bool, unit_diagonal: bool) -> Value:
    n, rows = a.shape[1], row_index(a)

    def substitute(trip: Value, x: Value) -> list[Value]:
        j = trip if lower else n - 1 - trip
        column, row = ops.take(a, j[None], 2), ops.take(x, j[None], 1)
        row = row if unit_diagonal else row / ops.take(column, j[None], 1)
        is_later = rows > j if lower else rows < j
        return [ops.select(is_later, x - column * row, ops.select(rows.eq(j), row, x))]

    return repeat(n, substitute, [b])[0]


@decomposes("substitution")
def substitution(out: Value, a: Value, b: Value, **form: bool) -> Value:
    return by_rows(a, b, **form)
