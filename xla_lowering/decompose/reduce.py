"""fold: an argmin or argmax, or any other body as a tree."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.decompose.bodies import bound, map_body
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, same
from xla_lowering.ir.spec.definition import Axes, Outputs, Regions
from xla_lowering.ir.value import Value, bundle


def _arg_reduction_of(body: Graph) -> str | None:
    """Whether the body picks the first "minimum" or "maximum", and before that the first NaN."""
    if len(body.parameters) != 4 or not body.parameters[1].dtype.is_integer:
        return None
    a, i, b, j = body.parameters
    for kind, better in (("minimum", a < b), ("maximum", a > b)):
        wins = better | a.ne(a)
        expected = ops.select(wins, a, b), ops.select(wins | (a.eq(b) & (i < j)), i, j)
        if all(map(same, body.results, expected)):
            return kind
    return None


def _as_arg_reduction(
    body: Graph, inputs: Sequence[Value], inits: Sequence[Value], axes: Sequence[int]
) -> list[Value] | None:
    if len(axes) != 1 or not (kind := _arg_reduction_of(body)):
        return None
    (x, positions), (axis,) = inputs, axes
    if x.dtype.is_complex or not same(positions, ops.iota(x.shape, axis, positions.dtype)):
        return None
    if list(map(ops.scalar_of, inits)) != [ops.identity(kind, x.dtype), 0]:
        return None
    return [ops.reduce(x, kind, axes), ops.arg_reduce(x, kind, axis).astype(positions.dtype)]


def reduce_as_tree(body: Graph, inputs: Sequence[Value], inits: Sequence[Value]) -> list[Value]:
    """Reduces the last axis in linear work. The order of the elements is kept."""
    xs, leftovers = list(inputs), []
    while (length := xs[0].shape[-1]) > 0:
        if length % 2:
            leftovers.append([x[..., -1] for x in xs])
        if length == 1:
            break
        xs = map_body(body, *(x[..., : length - 1 : 2] for x in xs), *(x[..., 1::2] for x in xs))
    results = [init.broadcast_to(inputs[0].shape[:-1]) for init in inits]
    for leftover in reversed(leftovers):
        results = map_body(body, *results, *leftover)
    return results


@decomposes("fold")
def fold(
    out: Value, captures: Value, *operands: Value, outputs: Outputs, regions: Regions, axes: Axes
) -> Value:
    body, inputs, inits = (
        bound(regions[0], captures),
        operands[: len(outputs)],
        operands[len(outputs) :],
    )
    if results := _as_arg_reduction(body, inputs, inits, axes):
        return bundle(results)
    order = sorted(range(inputs[0].rank), key=axes.__contains__)
    shape = (*outputs[0].shape, math.prod(inputs[0].shape[axis] for axis in axes))
    return bundle(reduce_as_tree(body, [x.transpose(order).reshape(*shape) for x in inputs], inits))
