"""A triangular system that fits on the chip, solved row by row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from xla_lowering.codegen.attention import arrays
from xla_lowering.codegen.attention.arrays import Strided
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.panels import lanes
from xla_lowering.codegen.panels.kernels import (
    Way,
    fastest,
    generated,
    load_matrix,
    matrix_operand,
    transposed,
    twin_of,
    with_diagonal,
)
from xla_lowering.codegen.panels.lanes import Lanes
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Address, Builder, Extent, Kernel, address, padded
from xla_lowering.codegen.tiles.memory import BUDGET, on_chip_bytes
from xla_lowering.decompose.linalg import triangular
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip

_NAME = "fused_substitution"
_LARGEST_TILE = 8192


def solve(a: Value, b: Value, chip: Chip, lower: bool, unit_diagonal: bool) -> Sequence[Value]:
    (left, of_a), (right, of_b) = matrix_operand(a), arrays.matrices(b)
    ways: list[Way] = [
        (_one_by_one(_System(of_a, of_b, lower, unit_diagonal), chip), [left, right])
    ]
    if a.shape[0] > chip.vector_cores:
        (left, of_a), (right, of_b) = lanes.operand(a), lanes.operand(b)
        ways.append((_side_by_side(_System(of_a, of_b, lower, unit_diagonal), chip), [left, right]))
    return fastest(ways, chip)


@dataclasses.dataclass(frozen=True)
class _System:
    a: Strided
    b: Strided
    lower: bool
    unit_diagonal: bool

    @property
    def twin(self) -> Graph:
        form = {"lower": self.lower, "unit_diagonal": self.unit_diagonal}
        return twin_of([self.a, self.b], lambda a, b: [triangular.by_rows(a, b, **form)])

    def row_of(self, step: Address) -> Value:
        return address(step if self.lower else self.a.layout.shape[1] - 1 - step)


@functools.lru_cache(256)
def _one_by_one(system: _System, chip: Chip) -> Generated:
    """The cores share the matrices, and then the columns of each."""
    batch, n, columns = system.b.layout.shape
    parts = max(chip.vector_cores // batch, -(-n * columns // _LARGEST_TILE))
    width = padded(-(-columns // parts), F32)
    while on_chip_bytes(tiles := _write(system, width, chip.vector_cores)) > BUDGET:
        width = padded(width * 3 // 4 - 7, F32)
    return with_diagonal(generated(_NAME, tiles, system.twin, chip), system.a)


def _write(system: _System, width: int, cores: int) -> Kernel:
    """A row is stored once it is solved, so nothing need keep later steps from spoiling it."""
    (batch, n, columns), (stride, down, _), offset = system.b.layout
    grid = batch, -(-columns // width)
    k = Builder([F32] * 3, min(grid[0] * grid[1], cores))

    def solve_part(member: Value, first: Value, part: Extent) -> None:
        def step(trip: Value, rest: Value) -> list[Value]:
            j = system.row_of(trip)
            column, x = language.row(columns_of_a, j), language.row(rest, j)
            x = x if system.unit_diagonal else x / language.first_of_row(column, j)
            k.store(2, (member * n + j) * columns + first, [part], x)
            return [rest - column[:, None] * x]

        columns_of_a = load_matrix(k, 0, transposed(system.a), member)
        extents = [Extent.of(n, padded(n, F32)), part]
        k.loop(n, step, [k.load(1, member * stride + first + offset, extents, down or columns)])

    for task in k.tasks(grid[0] * grid[1]):
        member, part = language.coordinates(task, grid)
        solve_part(member, *Extent.of_part(part, width, columns))
    return k.kernel


@functools.lru_cache(256)
def _side_by_side(system: _System, chip: Chip) -> Generated | None:
    n = system.a.layout.shape[1]

    def write(on: Lanes) -> None:
        a = on.load(0, system.a.layout).reshape(n * n, on.members)

        def solved(x: Value, i: Value, rest: Value) -> Value:
            quotient = rest if system.unit_diagonal else rest / language.row(a, i * (n + 1))
            return on.with_row(x, i, quotient)

        def solve_row(trip: Value, x: Value) -> list[Value]:
            def subtract(step: Value, rest: Value) -> list[Value]:
                j = system.row_of(step)
                return [rest - language.row(a, i * n + j) * on.row(x, j)]

            i = system.row_of(trip + 1)
            (rest,) = on.k.loop(
                trip + 1, subtract, [language.copied(on.row(x, i))], lanes.up_to(n - 1)
            )
            return [solved(x, i, rest)]

        x, first = on.load(1, system.b.layout), system.row_of(0)
        on.store(2, *on.k.loop(n - 1, solve_row, [solved(x, first, on.row(x, first))]))

    kernel = lanes.kernel(_NAME, write, system.twin, chip)
    return kernel and with_diagonal(kernel, system.a)
