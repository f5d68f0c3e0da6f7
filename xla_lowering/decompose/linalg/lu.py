"""LU factorisation with partial pivoting, for which the card has no operator."""

from __future__ import annotations

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import column_index, repeat, row_index
from xla_lowering.decompose.linalg.operators import solve_triangular
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Value


def lu(a: Value) -> list[Value]:
    """Both factors in one matrix, the row that each step swapped in, and the order of the rows."""
    batch, m, n = a.shape
    k = min(m, n)
    if not a.size:
        return [a, ops.full((batch, k), 0, dtypes.I32), ops.iota((batch, m), 1)]
    count, width = matrices.panels(k)
    if count == 1 and n == k:
        return _factorise_panel(a, ops.constant(0, dtypes.I32), m, k)
    size = count * width
    a = matrices.padded(a, max(m, size), max(n, size))

    def advance(i: Value, a: Value, pivots: Value, permutation: Value) -> list[Value]:
        start = i * width
        own = start + ops.iota([width], 0)
        panel, swaps, order = _factorise_panel(ops.take(a, own, 2), start, m, k)
        a = ops.put(_take_rows(a, order), own, panel, 2)
        below, beyond = row_index(a) >= start + width, column_index(a) >= start + width
        rows = ops.take(a, own, 1)
        u = solve_triangular(ops.take(panel, own, 1), rows, lower=True, unit_diagonal=True)
        a = ops.put(a, own, ops.select(beyond, u, rows), 1)
        a = ops.select(below & beyond, a - matrices.product(panel, u), a)
        return [a, ops.put(pivots, own, swaps, 1), _take_rows(permutation, order)]

    initial = [a, ops.full((batch, size), 0, dtypes.I32), ops.iota(a.shape[:2], 1)]
    a, pivots, permutation = repeat(count, advance, initial)
    return [a[:, :m, :n], pivots[:, :k], permutation[:, :m]]


def _in_batch(rows: Value, height: int) -> Value:
    """For `rows` of each matrix, their positions among the rows of the whole batch."""
    dtype = dtypes.index_type(rows.shape[0] * height)
    return rows.astype(dtype) + ops.iota([rows.shape[0], 1], 0, dtype) * height


def _take_rows(x: Value, rows: Value) -> Value:
    return ops.take(x.reshape(-1, *x.shape[2:]), _in_batch(rows, x.shape[1]), 0)


def _factorise_panel(panel: Value, start: Value, m: int, k: int) -> list[Value]:
    """As `lu`, for the columns from `start` on. Rows from `m` and steps from `k` are padding."""
    batch, height, width = panel.shape
    rows, columns = ops.iota([height], 0), ops.iota([width, 1, 1], 0)

    # The panel lies as [column, matrix, row], so that its arithmetic runs along the long axis.
    def eliminate(j: Value, panel: Value, pivots: Value, order: Value) -> list[Value]:
        at = start + j
        candidates = (rows >= at) & (rows < m) if height > m else rows >= at
        sizes = ops.select(candidates, matrices.taxicab(ops.take(panel, j, 0)), -1)
        best = ops.arg_reduce(sizes, "maximum", 1)
        if k % width:
            best = ops.select(at < k, best, at)
        pair = [at.broadcast_to([batch]), best]
        targets, sources = (_in_batch(ops.stack(x, 1), height) for x in (pair, pair[::-1]))
        flat = panel.reshape(width, -1)
        swapped = ops.take(flat, sources, 1)
        panel = ops.put(flat, targets, swapped, 1).reshape(*panel.shape)
        order = ops.put(order, targets, ops.take(order, sources, 0), 0)

        top, column, below = swapped[..., :1], ops.take(panel, j, 0), rows > at
        multipliers = matrices.divide(column, matrices.nonzero(ops.take(top, j, 0)))
        panel = ops.select(below & (columns > j), panel - top * multipliers, panel)
        panel = ops.put(panel, j, ops.select(below, multipliers, column), 0)
        return [panel, ops.put(pivots, j, best, 0), order]

    pivots, order = ops.full((width, batch), 0, dtypes.I32), ops.iota((batch, height), 1)
    initial = [panel.transpose([2, 0, 1]), pivots, order.reshape(-1)]
    panel, pivots, order = repeat(width, eliminate, initial)
    return [panel.transpose([1, 2, 0]), pivots.transpose([1, 0]), order.reshape(batch, height)]
