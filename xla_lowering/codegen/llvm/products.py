"""The product of two tiles of float32, a few rows by a vector or two at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.codegen.llvm.builder import Builder, Reg, call
from xla_lowering.codegen.llvm.index import Atom, Index, Lanes
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.tile_loops import WIDTH, counter, over
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.layout import Layout

_ROWS = 6  # Their sums then take twelve of AVX2's sixteen registers.
_SQUARE = 8


class Matrix(NamedTuple):
    array: Array
    layout: Layout

    def at(self, row: Index, column: Index) -> Index:
        _, (by_row, by_column), offset = self.layout
        return row * by_row + column * by_column + offset


def multiply(b: Builder, x: Matrix, y: Matrix, result: Matrix, adds: bool) -> None:
    """Writes the product to `result`, or `adds` it. Only `x` may lie transposed."""
    (m, k), (_, n) = x.layout.shape, y.layout.shape
    width = math.gcd(n, WIDTH)
    lanes = Lanes(b, width, width)

    def block(first: Index, height: int, column: Index) -> Sequence[Reg]:
        rows = [first + i for i in range(height)]

        def step(depth: Index, sums: Sequence[Reg]) -> list[Reg]:
            right = y.array.load(lanes, y.at(depth, column))
            lefts = [x.array.load(lanes, x.at(row, depth)) for row in rows]
            return [call("llvm.fmuladd", left, right, total) for left, total in zip(lefts, sums)]

        zeros = [b.constant(0, F32).splat(lanes.width)] * height
        for row, total in zip(rows, over(b, k, 1, step, zeros)):
            at = result.at(row, column)
            result.array.store(lanes, at, total + result.array.load(lanes, at) if adds else total)
        return ()

    def vector(column: Index, _: Sequence[Reg]) -> Sequence[Reg]:
        whole = m - m % _ROWS
        if whole:
            b.loop(0, whole, _ROWS, lambda first, _: block(counter(first, m), _ROWS, column))
        return block(Index(constant=whole), m - whole, column) if whole < m else ()

    over(b, n, lanes.width, vector)


def transpose(b: Builder, x: Array, result: Array, rows: int, columns: int) -> None:
    """Goes by squares, in registers. To interleave the two halves, again and again, transposes."""
    side = math.gcd(rows, columns, _SQUARE)
    lanes, along = Lanes(b, side, side), Index.of(Atom(b.constant(0, I64), 0, side - 1, 1))

    def square(row: Index, column: Index) -> Sequence[Reg]:
        vectors = [x.load(lanes, (row + i) * columns + column + along) for i in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors, vectors[side // 2 :])
            vectors = [_interleaved(*pair, start) for pair in pairs for start in (0, side // 2)]
        for i, vector in enumerate(vectors):
            result.store(lanes, (column + i) * rows + row + along, vector)
        return ()

    def some_rows(row: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
        at = counter(row, rows)
        return b.loop(0, columns, side, lambda column, _: square(at, counter(column, columns)))

    b.loop(0, rows, side, some_rows)


def _interleaved(a: Reg, b: Reg, start: int) -> Reg:
    """Returns half the lanes of each, from `start` on, in turn."""
    order = [start + lane // 2 + lane % 2 * a.lanes for lane in range(a.lanes)]
    mask = a.builder.vector(order, I32)
    return a.builder.emit(f"shufflevector {a}, {b}, {mask}", a.dtype, a, b)
