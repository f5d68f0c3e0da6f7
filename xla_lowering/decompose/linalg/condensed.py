"""Reductions by reflectors to a real tridiagonal or bidiagonal matrix: LAPACK's hetrd and gebrd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import (
    column_index,
    conjugate,
    real,
    row_index,
    transpose,
)
from xla_lowering.decompose.linalg.reflectors import ON_CHIP, long_total, panels, reflector, total
from xla_lowering.ir import control, ops, views
from xla_lowering.ir.value import Value

_PANEL_WIDTH = 32
_FEWEST_PANELS = 4  # With fewer, to put an update off takes longer than to make it.


class Reflectors(NamedTuple):
    vs: Value  # [batch, count, length]
    taus: Value


class _Eager(NamedTuple):
    """A matrix that takes each update at once. All vectors are rows."""

    a: Value

    def row(self, j: Value) -> Value:
        return ops.take(self.a, j[None], 1)

    def column(self, j: Value) -> Value:
        return transpose(ops.take(self.a, j[None], 2))

    def times(self, x: Value) -> Value:
        return transpose(total(self.a * x, 2))

    def transposed_times(self, x: Value) -> Value:
        return long_total(self.a * transpose(x), 1)

    def minus(self, x: Value, y: Value) -> _Eager:
        """Returns A - xyᵀ."""
        return _Eager(self.a - transpose(x) * y)


class _Deferred(NamedTuple):
    """The matrix A - XᵀY. An update only fills the next row of X and of Y."""

    a: _Eager
    x: _Eager
    y: _Eager
    filled: Value

    def row(self, j: Value) -> Value:
        return self.a.row(j) - self.y.transposed_times(self.x.column(j))

    def column(self, j: Value) -> Value:
        return self.a.column(j) - self.x.transposed_times(self.y.column(j))

    def times(self, x: Value) -> Value:
        return self.a.times(x) - self.x.transposed_times(self.y.times(x))

    def transposed_times(self, x: Value) -> Value:
        return self.a.transposed_times(x) - self.y.transposed_times(self.x.times(x))

    def minus(self, x: Value, y: Value) -> _Deferred:
        xs, ys = ops.put(self.x.a, self.filled, x, 1), ops.put(self.y.a, self.filled, y, 1)
        return _Deferred(self.a, _Eager(xs), _Eager(ys), self.filled + 1)


_Matrix = _Eager | _Deferred
# It takes the matrix and its own number, makes two updates, and has results of [batch, 1, any].
_Step = Callable[[_Matrix, Value], tuple[_Matrix, Sequence[Value]]]


def gains_from_qr(a: Value) -> bool:
    """Whether `a` is so tall that it is faster to bidiagonalise only its R."""
    _, m, n = a.shape
    return m >= 2 * n and m * n > ON_CHIP


def _sweep(a: Value, step: _Step) -> list[Value]:
    """Takes a step for each column, and returns the results of each as a row."""
    if a.shape[2] >= _FEWEST_PANELS * _PANEL_WIDTH:
        return _sweep_by_panels(a, step)

    def one(j: Value, a: Value) -> list[Value]:
        updated, results = step(_Eager(a), j)
        assert isinstance(updated, _Eager)
        # What is done holds only rounding errors, in which a kernel and its twin would differ.
        is_left = (row_index(a) > j) & (column_index(a) > j)
        return [ops.select(is_left, updated.a, 0), *results]

    return list(map(_as_rows, control.scan(one, [a], ops.iota([a.shape[2]], 0))[1:]))


def _as_rows(stack: Value) -> Value:
    return stack[:, :, 0].transpose([1, 0, 2])


def _sweep_by_panels(a: Value, step: _Step) -> list[Value]:
    """A step only reads the matrix. The cube then makes all of a panel's updates."""
    batch, m, n = a.shape
    count, width = panels(n, _PANEL_WIDTH)

    def panel(a: Value, first: Value) -> list[Value]:
        def one(i: Value, x: Value, y: Value) -> list[Value]:
            # The last panel may stick out. Its extra results are dropped.
            j = ops.minimum(first + i, n - 1)
            updated, results = step(_Deferred(_Eager(a), _Eager(x), _Eager(y), i * 2), j)
            assert isinstance(updated, _Deferred)
            return [updated.x.a, updated.y.a, *results]

        zeros = [ops.full((batch, 2 * width, length), 0, a.dtype) for length in (m, n)]
        x, y, *stacks = control.scan(one, zeros, ops.iota([width], 0))
        return [a - matrices.product(transpose(x), y), *map(_as_rows, stacks)]

    # The results are put in place, since a loop with slices is too long here to be replayed.
    def by_panel(i: Value, a: Value, *results: Value) -> list[Value]:
        a, *parts = panel(a, i * width)
        own = i * width + ops.iota([width], 0)
        return [a, *(ops.put(x, own, part, 1) for x, part in zip(results, parts))]

    _, samples = step(_Eager(a), ops.iota([n], 0)[0])
    blanks = [ops.full((batch, count * width, x.shape[2]), 0, x.dtype) for x in samples]
    return [x[:, :n] for x in matrices.repeat(count, by_panel, [a, *blanks])[1:]]


def tridiagonalise(a: Value) -> tuple[Value, Value, Reflectors]:
    """Returns the diagonal and the subdiagonal of QᴴAQ, and Q. `a` is Hermitian, and not empty."""

    def step(a: _Matrix, j: Value) -> tuple[_Matrix, Sequence[Value]]:
        column = conjugate(a.row(j))
        v, tau, beta, _ = reflector(column, j + 1)
        y = tau * a.times(v)
        w = y - tau * total(conjugate(y) * v, 2) * 0.5 * v
        diagonal = real(ops.take(column, j[None], 2))
        return a.minus(v, conjugate(w)).minus(w, conjugate(v)), [diagonal, beta, v, tau]

    d, e, vs, taus = _sweep(a, step)
    return d[..., 0], e[:, :-1, 0], Reflectors(vs[:, :-1], taus[:, :-1, 0])


def bidiagonalise(a: Value) -> tuple[Value, Value, Reflectors, Reflectors]:
    """Returns the diagonal and the superdiagonal of QᴴAP, Q and P. `a` is not wide, nor empty."""

    def step(a: _Matrix, j: Value) -> tuple[_Matrix, Sequence[Value]]:
        left = reflector(a.column(j), j)
        a = a.minus(left.v, conjugate(left.tau) * a.transposed_times(conjugate(left.v)))
        right = reflector(conjugate(a.row(j)), j + 1)
        a = a.minus(right.tau * a.times(right.v), conjugate(right.v))
        return a, [left.beta, right.beta, left.v, left.tau, right.v, right.tau]

    d, e, q_vs, q_taus, p_vs, p_taus = _sweep(a, step)
    q, p = Reflectors(q_vs, q_taus[..., 0]), Reflectors(p_vs[:, :-1], p_taus[:, :-1, 0])
    return d[..., 0], e[:, :-1, 0], q, p


def tridiagonal(a: Value, *, lower: bool) -> list[Value]:
    """The packed matrix, its diagonal, its subdiagonal, and τ."""
    if not lower:  # LAPACK then starts from the other corner.
        results = tridiagonal(views.reverse(a, [1, 2]), lower=True)
        return [views.reverse(x, [1, 2]) for x in results]
    batch, n, _ = a.shape
    if not a.size:
        taus = ops.full((batch, max(n - 1, 0)), 0, a.dtype)
        return [a, real(matrices.diagonal(a)), real(taus), taus]
    d, e, (vs, taus) = tridiagonalise(matrices.hermitian(a, lower=True))
    depth = row_index(a) - column_index(a)
    bands = ops.select(depth.eq(0), d[:, None], matrices.padded(e[:, None], 1, n)).astype(a.dtype)
    packed = ops.select(depth > 1, transpose(matrices.padded(vs, n, n)), bands)
    return [ops.select(depth < 0, a, packed), d, e, taus]
