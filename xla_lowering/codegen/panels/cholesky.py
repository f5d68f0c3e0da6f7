"""The upper Cholesky factor of a block that fits on the chip, row by row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from xla_lowering.codegen.attention.arrays import Strided
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.panels import lanes
from xla_lowering.codegen.panels.kernels import (
    fastest,
    generated,
    load_matrix,
    matrix_operand,
    twin_of,
    with_diagonal,
)
from xla_lowering.codegen.panels.lanes import Lanes
from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.language import Builder, Extent, address, padded
from xla_lowering.decompose.linalg.cholesky import by_rows
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip

_NAME = "fused_cholesky"


def factor(a: Value, chip: Chip) -> Sequence[Value]:
    ways: list[tuple[Callable, Value, Strided]] = [(_one_by_one, *matrix_operand(a))]
    if a.shape[0] > chip.vector_cores:
        ways.append((_side_by_side, *lanes.operand(a)))
    return fastest(((write(place, chip), [x]) for write, x, place in ways), chip)


def _twin(place: Strided) -> Graph:
    return twin_of([place], lambda a: [by_rows(a)])


def _finished(row: Value, diagonal: Value, places: Value, j: Value) -> Value:
    """Returns row `j` of the factor, from what the earlier rows have left of the matrix's."""
    at, root = j.astype(I32).astype(F32), ops.apply("sqrt", diagonal)
    return ops.select(places > at, row / root, ops.select(places.eq(at), root, 0))


@functools.lru_cache(256)
def _one_by_one(place: Strided, chip: Chip) -> Generated:
    batch, n, _ = place.layout.shape
    k, side = Builder([F32] * 2, min(batch, chip.vector_cores)), Extent.of(n, padded(n, F32))
    places = ops.iota([side.size], 0).astype(F32)

    def factorise(member: Value) -> None:
        def step(j: Value, rest: Value) -> list[Value]:
            row = language.row(rest, j)
            diagonal = language.gather(row, j.astype(I32).broadcast_to(row.shape))
            row = _finished(row, diagonal, places, j)
            k.store(1, (member * n + j) * n, [side], row)
            return [rest - row[:, None] * row]

        k.loop(n, step, [language.copied(load_matrix(k, 0, place, member))])

    for member in k.tasks(batch):
        factorise(member)
    return with_diagonal(generated(_NAME, k.kernel, _twin(place), chip), place)


@functools.lru_cache(256)
def _side_by_side(place: Strided, chip: Chip) -> Generated | None:
    n = place.layout.shape[1]

    def write(on: Lanes) -> None:
        def finished(a: Value, i: Value, rest: Value) -> Value:
            return on.with_row(a, i, _finished(rest, language.row(rest, i), on.places(n), i))

        def factorise_row(trip: Value, a: Value) -> list[Value]:
            def subtract(j: Value, rest: Value) -> list[Value]:
                earlier = on.row(a, j)
                return [rest - language.row(earlier, i) * earlier]

            i = trip + 1
            (rest,) = on.k.loop(i, subtract, [language.copied(on.row(a, i))], lanes.up_to(n - 1))
            return [finished(a, i, rest)]

        a, first = on.load(0, place.layout), address(0)
        on.store(1, *on.k.loop(n - 1, factorise_row, [finished(a, first, on.row(a, first))]))

    kernel = lanes.kernel(_NAME, write, _twin(place), chip)
    return kernel and with_diagonal(kernel, place)
