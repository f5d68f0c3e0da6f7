"""Pads attention that is shorter than a tile, or whose heads are no whole blocks of the cube."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL, F32
from xla_lowering.ir.function import Function
from xla_lowering.ir.graph import parameter
from xla_lowering.ir.spec.flex_attention import Scoring, first_side
from xla_lowering.ir.value import Type, Value
from xla_lowering.target.tiles import BLOCK, round_up

SHORTEST = 32  # A row of a mask is then aligned.


def _grown(x: Value, extents: Sequence[int], fill: int = 0) -> Value:
    """Returns `x` with these last extents. It still repeats along an axis where it did."""
    shape = (*x.shape[: -len(extents)], *extents)
    if shape == x.shape:
        return x
    own = views.unbroadcast(x)
    gaps = [new - old if kept == old else 0 for new, old, kept in zip(shape, x.shape, own.shape)]
    return ops.pad(own, fill, [(0, gap, 0) for gap in gaps]).broadcast_to(shape)


def _grown_matrices(x: Value, rows: int) -> Value:
    gaps = [0] * (x.rank - 2) + [rows - x.shape[-2], round_up(x.shape[-1], BLOCK) - x.shape[-1]]
    return ops.pad(x, 0, [(0, gap, 0) for gap in gaps]) if any(gaps) else x


def _masked(function: Function, floats: int, sides: Sequence[Value], fill: float) -> Function:
    """Returns the function with one more side, which says where it gives `fill` instead."""
    dtypes = [*[F32] * floats, *(x.dtype for x in sides), BOOL]
    *arguments, is_real = parameters = [parameter(Type(dtype, ())) for dtype in dtypes]
    return Function.of(parameters, ops.select(is_real, function(*arguments), fill))


def padded(op: str, operands: Sequence[Value], of: Scoring) -> tuple[list[Value], Scoring]:
    (q, k, v, *by_row), sides = operands[: first_side(op)], operands[first_side(op) :]
    real = q.shape[-2], k.shape[-2]
    queries, keys = shape = [max(n, SHORTEST) for n in real]
    matrices = [_grown_matrices(*each) for each in ((q, queries), (k, keys), (v, keys))]
    matrices += [_grown_matrices(dy, queries) for dy in by_row[:1]]
    statistics = [_grown(x, [queries], 1) for x in by_row[1:]]
    sides = [_grown(x, shape) for x in sides]
    for axis in (axis for axis in (0, 1) if real[axis] < SHORTEST):
        score = _masked(of.score, 1, sides, -math.inf)
        of = of._replace(score=score, gradient=of.gradient and _masked(of.gradient, 2, sides, 0))
        is_real = ops.constant([i < real[axis] for i in range(SHORTEST)], BOOL)
        whole = (*q.shape[:-2], *shape)
        sides.append(views.broadcast_in_dim(is_real, whole, [q.rank - 2 + axis]))
    return [*matrices, *statistics, *sides], of
