"""Jacobi's rotations, for matrices so small that each element is an array of its own.

The batch then lies on the lanes. A trip of the loop rotates disjoint pairs of rows, and moves the
rows round, so that a sweep meets each pair once and leaves them in their places.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices
from xla_lowering.decompose.linalg.matrices import (
    abs_squared,
    conjugate,
    divide,
    nonzero,
    real,
    scaled,
)
from xla_lowering.ir import ops
from xla_lowering.ir.value import Value

Row = list[Value]

# For each order. Convergence is quadratic, and each count is at least one more than any matrix has
# been seen to need. A fixed count spares the host a wait, and the lanes a vote.
SWEEPS = {1: 0, 2: 2, 3: 5, 4: 6, 5: 7, 6: 8}
_ROUNDING = 2.0**-24


class _Rotation(NamedTuple):
    versine: Value  # 1 - cos, which a small angle does not round away.
    sine: Value  # It is complex if the matrix is.
    shift: Value  # What the second diagonal element gains from the first.

    def of(self, x: Value, y: Value) -> tuple[Value, Value]:
        versine, sine, _ = self
        return x - (scaled(x, versine) + conjugate(sine) * y), y - (scaled(y, versine) - sine * x)

    def of_rows(self, x: Row, y: Row) -> tuple[Row, Row]:
        first, second = zip(*map(self.of, x, y))
        return list(first), list(second)


def _rotation(first: Value, second: Value, between: Value) -> _Rotation:
    """Returns the least rotation of columns that makes a Hermitian 2x2 matrix diagonal."""
    size = matrices.taxicab(between)
    is_diagonal = size <= ops.minimum(abs(first), abs(second)) * _ROUNDING
    phase = divide(between, nonzero(size))
    if between.dtype.is_complex:
        length = nonzero(ops.apply("sqrt", abs_squared(phase)))
        size, phase = size * length, divide(phase, length)
    cotangent = (second - first) / (size * 2)  # Of twice the angle.
    root = ops.apply("sqrt", cotangent * cotangent + 1)
    tangent = ops.select(is_diagonal, 0, 1 / (cotangent + ops.select(cotangent < 0, -root, root)))
    secant = ops.apply("sqrt", tangent * tangent + 1)
    sine = tangent / secant
    return _Rotation(sine * tangent / (secant + 1), scaled(phase, sine), tangent * size)


def _pairs(n: int) -> list[tuple[int, int]]:
    """The rows that a trip pairs. If `n` is even, its last row stays where it is."""
    moving = n - 1 + n % 2
    return [(i, moving - 1 - i) for i in range(moving // 2)] + [(moving // 2, n - 1)] * (n - moving)


def _next_order(n: int) -> list[int]:
    moving = n - 1 + n % 2
    return [*range(1, moving), 0, *range(moving, n)]


def _sweep(trip: Callable[[list[Row]], list[Row]], rows: list[Row]) -> list[Row]:
    n, ends = len(rows), list(itertools.accumulate(map(len, rows), initial=0))

    def as_rows(elements: Sequence[Value]) -> list[Row]:
        return [list(elements[start:end]) for start, end in itertools.pairwise(ends)]

    def body(_: Value, *elements: Value) -> list[Value]:
        return list(itertools.chain(*trip(as_rows(elements))))

    return as_rows(matrices.repeat(SWEEPS[n] * (n - 1 + n % 2), body, [*itertools.chain(*rows)]))


def _rows(a: Value) -> list[Row]:
    return [[a[:, i, j] for j in range(a.shape[2])] for i in range(a.shape[1])]


def _in_order(keys: Row, rows: list[Row]) -> tuple[Value, Value]:
    """Returns the keys in ascending order, and their rows as a matrix."""
    n = len(keys)
    is_before = lambda i, j: keys[i] <= keys[j] if i < j else keys[i] < keys[j]
    ranks = [
        sum((is_before(i, j).astype(keys[0].dtype) for i in range(n) if i != j), keys[0] * 0)
        for j in range(n)
    ]

    def at(rank: int, candidates: Sequence[Value]) -> Value:
        chosen = candidates[0]
        for own, candidate in zip(ranks[1:], candidates[1:]):
            chosen = ops.select(own.eq(rank), candidate, chosen)
        return chosen

    values = ops.stack([at(rank, keys) for rank in range(n)], 0).transpose([1, 0])
    elements = ops.stack([at(rank, column) for rank in range(n) for column in zip(*rows)], 0)
    return values, elements.transpose([1, 0]).reshape(-1, n, len(rows[0]))


def eigh(a: Value) -> tuple[Value, Value]:
    """Returns the eigenvalues in ascending order, and the eigenvectors as rows."""
    n = a.shape[1]

    def lower_triangle(matrix: list[Row], order: Sequence[int]) -> list[Row]:
        return [
            [*(matrix[i][j] for j in order[:at]), real(matrix[i][i])] for at, i in enumerate(order)
        ]

    def trip(rows: list[Row]) -> list[Row]:
        vectors = [row[:n] for row in rows]
        matrix = [
            [rows[i][n + j] if j <= i else conjugate(rows[j][n + i]) for j in range(n)]
            for i in range(n)
        ]
        for p, q in _pairs(n):
            rotation = _rotation(matrix[p][p], matrix[q][q], matrix[p][q])
            vectors[p], vectors[q] = rotation.of_rows(vectors[p], vectors[q])
            for i in set(range(n)) - {p, q}:
                matrix[i][p], matrix[i][q] = rotation.of(matrix[i][p], matrix[i][q])
                matrix[p][i], matrix[q][i] = conjugate(matrix[i][p]), conjugate(matrix[i][q])
            matrix[p][p], matrix[q][q] = (
                matrix[p][p] - rotation.shift,
                matrix[q][q] + rotation.shift,
            )
            matrix[p][q] = matrix[q][p] = ops.full(a.shape[:1], 0, a.dtype)
        order = _next_order(n)
        return [vectors[i] + row for i, row in zip(order, lower_triangle(matrix, order))]

    identity, triangle = _identity(a), lower_triangle(_rows(a), range(n))
    rows = _sweep(trip, [x + y for x, y in zip(identity, triangle)])
    return _in_order([row[-1] for row in rows], [row[:n] for row in rows])


def _identity(a: Value) -> list[Row]:
    batch, _, n = a.shape
    return [[ops.full([batch], int(i == j), a.dtype) for j in range(n)] for i in range(n)]


def _dot(x: Row, y: Row) -> Value:
    first, *rest = (conjugate(a) * b for a, b in zip(x, y))
    return sum(rest, first)


def _length_squared(x: Row) -> Value:
    first, *rest = map(abs_squared, x)
    return sum(rest, first)


def orthogonalise(a: Value, compute_v: bool) -> tuple[Value, Value]:
    """Returns s in descending order, and a row for each: its column of AV, and then that of V."""
    _, m, n = a.shape

    def trip(rows: list[Row]) -> list[Row]:
        for p, q in _pairs(n):
            x, y = rows[p][:m], rows[q][:m]
            rotation = _rotation(_length_squared(x), _length_squared(y), _dot(x, y))
            rows[p], rows[q] = rotation.of_rows(rows[p], rows[q])
        return [rows[i] for i in _next_order(n)]

    columns = _rows(matrices.transpose(a))
    rows = _sweep(trip, [x + y * compute_v for x, y in zip(columns, _identity(a))])
    negated, matrix = _in_order([-ops.apply("sqrt", _length_squared(x[:m])) for x in rows], rows)
    return -negated, matrix
