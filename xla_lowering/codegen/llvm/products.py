"""The product of two tiles of float32, a few rows by a vector or two at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.codegen.llvm.builder import Builder, Reg, call
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.tile_loops import WIDTH, counter, over
from xla_lowering.ir.dtypes import F32

_ROWS = 4


def multiply(b: Builder, x: Array, y: Array, result: Array, m: int, k: int, n: int) -> None:
    lanes, height = Lanes(b, *[math.gcd(n, WIDTH)] * 2), math.gcd(m, _ROWS)

    def some_rows(first: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
        rows = [counter(first, m) + i for i in range(height)]

        def vector(column: Index, _: Sequence[Reg]) -> Sequence[Reg]:
            def step(depth: Index, sums: Sequence[Reg]) -> list[Reg]:
                right = y.load(lanes, depth * n + column)
                lefts = [x.load(lanes, row * k + depth) for row in rows]
                return [
                    call("llvm.fmuladd", left, right, total) for left, total in zip(lefts, sums)
                ]

            zeros = [b.constant(0, F32).splat(lanes.width)] * height
            for row, total in zip(rows, over(b, k, 1, step, zeros)):
                result.store(lanes, row * n + column, total)
            return ()

        return over(b, n, lanes.width, vector)

    b.loop(0, m, height, some_rows)
