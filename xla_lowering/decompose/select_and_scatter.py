"""select_and_scatter, as a gather: each element asks the windows over it whether they chose it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xla_lowering.decompose import sliding_windows
from xla_lowering.decompose.bodies import bound, map_body
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control, dtypes, ops
from xla_lowering.ir.attributes import Window
from xla_lowering.ir.graph import Graph, monoid_of, same
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Regions
from xla_lowering.ir.value import Operand, Value, make

Binary = Callable[[Value, Value], Value]


def _choose(
    x: Value, positions: Value, window: Window, keeps: Binary, fill: Operand | None
) -> Value:
    """Which of `positions` each window selects. Padding takes part only if it has a `fill`."""
    padded = sliding_windows.pad(x, ops.constant(0, x.dtype) if fill is None else fill, window)
    positions = positions[tuple(map(slice, padded.shape))]
    masked = fill is None and any(slide.low > 0 or slide.high > 0 for slide in window)
    if masked:
        real = sliding_windows.pad(ops.full(x.shape, True, dtypes.BOOL), False, window)
        positions = ops.select(real, positions, -1)

    def combine(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        kept = keeps(earlier[0], later[0])
        if masked:
            kept = (later[1] < 0) | (kept & (earlier[1] >= 0))
        return [ops.select(kept, a, b) for a, b in zip(earlier, later)]

    return sliding_windows.fold([padded, positions], window, combine)[1]


def _scatter(
    chosen: Value, source: Value, positions: Value, init: Value, window: Window, update: Binary
) -> Value:
    """Updates `init`, at each of `positions`, with the source of each window that chose it."""
    blocks = [n + slide.overlap - 1 for n, slide in zip(source.shape, window)]
    result = sliding_windows.in_blocks(init.broadcast_to(tuple(blocks)), window)
    own = positions.reshape(*result.shape)

    def visit(result: Value, choice: Value, value: Value) -> Value:
        return ops.select(choice.eq(own), update(result, value), result)

    overlaps = [slide.overlap for slide in window]
    if math.prod(overlaps) <= sliding_windows.MOST_TAPS:
        pairs = zip(
            sliding_windows.covering(chosen, -1, window),
            sliding_windows.covering(source, 0, window),
        )
        for (_, choice), (_, value) in pairs:
            result = visit(result, choice, value)
        return result.reshape(*positions.shape)

    edges = [(n - 1, n - 1, 0) for n in overlaps]
    padded = [ops.pad(chosen, -1, edges), ops.pad(source, 0, edges)]

    def step(tap: Value, result: Value) -> list[Value]:
        shifted = padded
        for axis, n in enumerate(overlaps):
            if n > 1:
                index = tap / math.prod(overlaps[axis + 1 :]) % n + ops.iota([blocks[axis]], 0)
                shifted = [ops.take(x, index, axis) for x in shifted]
        return [visit(result, *(sliding_windows.in_blocks(x, window) for x in shifted))]

    return control.for_loop(math.prod(overlaps), step, [result])[0].reshape(*positions.shape)


def _select_and_scatter(
    x: Value,
    source: Value,
    init: Value,
    window: Window,
    keeps: Binary,
    update: Binary,
    fill: Operand | None = None,
) -> Value:
    window = tuple(slide.tight(n) for slide, n in zip(window, x.shape))
    grid: Shape = tuple((n + s.overlap - 1) * s.stride for n, s in zip(source.shape, window))
    size = math.prod(grid)
    positions = ops.iota([size], 0, dtypes.index_type(size)).reshape(*grid)
    chosen = _choose(x, positions, window, keeps, fill)
    result = _scatter(chosen, source, positions, init, window, update)
    edges = [(-s.low, n + s.low - whole, 0) for s, n, whole in zip(window, x.shape, grid)]
    return ops.pad(result, init, edges)


def _keeps(kind: str) -> Binary:
    return lambda a, b: a >= b if kind == "maximum" else a <= b


def unpool_by_comparing(x: Value, source: Value, kind: str, window: Window) -> Value:
    # As in JAX on a CPU or GPU, the padding is the identity, and can be chosen.
    zero, fill = ops.constant(0, source.dtype), ops.identity(kind, x.dtype)
    return _select_and_scatter(x, source, zero, window, _keeps(kind), Value.__add__, fill)


def _extremum_of(select: Graph) -> str | None:
    kinds = ("maximum", "minimum")
    return next((k for k in kinds if same(select.results[0], _keeps(k)(*select.parameters))), None)


@decomposes("select_and_scatter")
def select_and_scatter(out: Value, *operands: Value, regions: Regions, window: Window) -> Value:
    (select, scatter), (x, source, init) = map(bound, regions, operands), operands[2:]
    if not source.size:
        return init.broadcast_to(x.shape)
    sums = monoid_of(scatter) == ("or" if source.dtype is dtypes.BOOL else "add")
    if sums and ops.scalar_of(init) == 0 and x.dtype.acl is not None:
        kind = _extremum_of(select)
        if kind and x.dtype is source.dtype and x.dtype in dtypes.FLOATS:
            return make("unpool", [x, source], *x.type, kind=kind, window=window)
        if kind:
            return unpool_by_comparing(x, source, kind, window)

    def mapped(body: Graph) -> Binary:
        return lambda a, b: map_body(body, a, b)[0]

    return _select_and_scatter(x, source, init, window, mapped(select), mapped(scatter))
