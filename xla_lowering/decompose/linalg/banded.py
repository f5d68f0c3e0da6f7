"""Tridiagonal systems, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

import numpy as np

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import divide, repeat, taxicab
from xla_lowering.ir import ops
from xla_lowering.ir.value import Value


def tridiagonal_solve(dl: Value, d: Value, du: Value, b: Value, *, perturb_singular: bool) -> Value:
    """A singular system gives NaN or, with `perturb_singular`, the solution of one close to it."""
    if not b.size:
        return b
    n = d.shape[1]
    index = ops.iota([n], 0)
    band = ops.stack([ops.select(index > 0, dl, 0), d, ops.select(index < n - 1, du, 0)], 2)
    upper = _eliminate(ops.concatenate([band, b], 2))
    limits = np.finfo(d.dtype.numpy)
    scale = matrices.nonzero(ops.reduce(taxicab(band), "maximum", [1, 2]))[:, None]

    def substitute(i: Value, x: Value, next_x: Value, x_after: Value) -> list[Value]:
        at = n - 1 - i
        row = ops.take(upper, at, 1)
        pivot, rest = row[:, :1], row[:, 3:] - row[:, 1:2] * next_x - row[:, 2:3] * x_after
        if perturb_singular:  # As in LAPACK's lagts, only a pivot that would overflow moves.
            largest = ops.reduce(taxicab(rest), "maximum", [1])[:, None]
            least = ops.maximum(largest, 1) * limits.tiny
            moved = ops.maximum(scale * limits.eps, least).astype(d.dtype)
            pivot = ops.select(taxicab(pivot) < least, moved, pivot)
        solved = divide(rest, pivot)
        return [ops.put(x, at, solved, 1), solved, next_x]

    zeros = ops.full(b[:, 0].shape, 0, b.dtype)
    x = repeat(n, substitute, [b, zeros, zeros])[0]
    if perturb_singular:
        return x
    return matrices.nan_unless(matrices.everywhere(upper[:, :, 0].ne(0)), x)


def _eliminate(equations: Value) -> Value:
    """Each equation is three coefficients and then its right-hand sides.

    They come in starting below the diagonal, and go out starting on it.
    """
    batch, n, _ = equations.shape

    def without_first(row: Value) -> Value:
        return ops.concatenate([row[:, 1:3], ops.full((batch, 1), 0, row.dtype), row[:, 3:]], 1)

    def step(i: Value, upper: Value, current: Value) -> list[Value]:
        following = ops.take(upper, i + 1, 1)
        swap = taxicab(current[:, :1]) < taxicab(following[:, :1])
        top, other = ops.select(swap, following, current), ops.select(swap, current, following)
        multiplier = divide(other[:, :1], matrices.nonzero(top[:, :1]))
        return [ops.put(upper, i, top, 1), without_first(other - multiplier * top)]

    upper, last = repeat(n - 1, step, [equations, without_first(equations[:, 0])])
    return ops.concatenate([upper[:, :-1], last[:, None]], 1)
