"""Tridiagonal systems, by Gaussian elimination with partial pivoting.

An equation is three coefficients of the shape [batch, 1], and its right-hand sides. Both passes
are scans over the equations, which one kernel can run with the batch on its lanes.
"""

from __future__ import annotations

import numpy as np

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import divide, taxicab
from xla_lowering.ir import control, ops
from xla_lowering.ir.value import Value


def tridiagonal_solve(dl: Value, d: Value, du: Value, b: Value, *, perturb_singular: bool) -> Value:
    """A singular system gives NaN or, with `perturb_singular`, the solution of one close to it."""
    if not b.size:
        return b
    n, limits = d.shape[1], np.finfo(d.dtype.numpy)
    index = ops.iota([n], 0)
    band = ops.select(index > 0, dl, 0), d, ops.select(index < n - 1, du, 0)
    upper = _eliminate(*(x.transpose([1, 0])[..., None] for x in band), b.transpose([1, 0, 2]))
    sizes = ops.stack([ops.reduce(taxicab(x), "maximum", [1]) for x in band], 1)
    scale = matrices.nonzero(ops.reduce(sizes, "maximum", [1]))[:, None]

    def substitute(
        pivot: Value, first: Value, second: Value, rest: Value, next_x: Value, x_after: Value
    ) -> list[Value]:
        rest = rest - first * next_x - second * x_after
        if perturb_singular:  # As in LAPACK's lagts, only a pivot that would overflow moves.
            largest = ops.reduce(taxicab(rest), "maximum", [1])[:, None]
            least = ops.maximum(largest, 1) * limits.tiny
            moved = ops.maximum(scale * limits.eps, least).astype(d.dtype)
            pivot = ops.select(taxicab(pivot) < least, moved, pivot)
        solved = divide(rest, pivot)
        return [solved, next_x, solved]

    zeros = ops.full(b[:, 0].shape, 0, b.dtype)
    x = control.scan(substitute, [zeros, zeros], *upper, reverse=True)[-1].transpose([1, 0, 2])
    if perturb_singular:
        return x
    return matrices.nan_unless(ops.reduce(upper[0].ne(0), "and", [0, 2]), x)


def _eliminate(*equations: Value) -> list[Value]:
    """They come in starting below the diagonal, and go out starting on it."""
    zero = ops.full(equations[0].shape[1:], 0, equations[0].dtype)

    def step(*values: Value) -> list[Value]:
        following, current = values[:4], (*values[4:6], zero, values[6])
        swap = taxicab(current[0]) < taxicab(following[0])
        top = [ops.select(swap, x, y) for x, y in zip(following, current)]
        other = [ops.select(swap, y, x) for x, y in zip(following, current)]
        multiplier = divide(other[0], matrices.nonzero(top[0]))
        return [*(x - multiplier * y for x, y in zip(other[1:], top[1:])), *top]

    last, earlier = [x[0] for x in equations[1:]], [x[:0] for x in equations]
    if equations[0].shape[0] > 1:
        results = control.scan(step, last, *(x[1:] for x in equations))
        last, earlier = results[:3], results[3:]
    last.insert(2, zero)
    return [ops.concatenate([x, y[None]], 0) for x, y in zip(earlier, last)]
