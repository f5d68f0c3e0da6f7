"""A reduction or a scan of a few long rows goes by chunks, so that every core has a share.

That also keeps a long sum accurate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from xla_lowering.codegen.fusion.group import POINTWISE, domain_of
from xla_lowering.codegen.fusion.policy import is_fusible
from xla_lowering.codegen.generated import Rival
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import extract
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.matching import Finders, Match, Users
from xla_lowering.ir.value import Value, make
from xla_lowering.target import Engine, Kernel
from xla_lowering.target.kernel import Start

_LANES = 64  # A scan takes so many rows at once,
_RUN = 512  # and a reduction so many that lie side by side, for its loads to be efficient.
_FEWEST_TO_SHARE = 1 << 15  # Elements. One core is through these before another launch is.
_SHORTEST_CHUNK = 32  # The partial results are then a small part of the traffic.
_LONGEST_SUM = 1 << 12  # Terms, in one lane.


def splits(rival: Rival) -> Finders:
    """Unlike a rule, a finder does not look at its own results again."""

    def split(node: Value, _: Users) -> Iterator[Match]:
        chunks = _chunks(node, rival) if is_fusible(rival.target, node) else 1
        if chunks > 1 and _pays(node, rival):
            yield Match(
                node,
                node.operands,
                lambda x: _SPLITS[node.op](x, chunks, **node.attrs).reshape(*node.shape),
            )

    return Finders({op: [split] for op in _SPLITS})


def _chunks(node: Value, rival: Rival) -> int:
    (rows, columns, across), cores = domain_of(node), rival.target.chip.vector_cores
    is_scan = node.op == "scan"
    tasks = -(-rows // (_LANES if is_scan else _RUN if across else 1))
    for_the_cores = 1
    if 2 * tasks <= cores and rows * columns > tasks * _FEWEST_TO_SHARE:
        for_the_cores = 2 * cores * _LANES // rows if is_scan else 2 * cores // tasks
    is_sum = node.op == "reduce" and node.dtype.is_float and node.attrs["kind"] == "add"
    lanes = max(_RUN // rows, 1) if across else 1 if is_scan else _LANES // 2
    for_accuracy = -(-columns // (_LONGEST_SUM * lanes)) if is_sum else 1
    return min(max(for_the_cores, for_accuracy), columns // (_SHORTEST_CHUNK * lanes))


def _pays(node: Value, rival: Rival) -> bool:
    """An array that lies in memory anyway may be better left to the library, whole."""
    (x,) = node.operands
    if x.base.op in POINTWISE and is_fusible(rival.target, x.base):
        return True
    passes = [(x.nbytes, 0), (0, 0), *[(x.nbytes, x.nbytes)] * (node.op == "scan")]
    kernels = [Kernel("", Engine.VECTOR, *each, start=Start.STAGED) for each in passes]
    return sum(map(rival.time_of, kernels)) < rival.seconds(rival.target, extract([x.base], [node]))


def _divisor_near(wanted: int, extent: int) -> int | None:
    near = range(max(wanted // 3, 2), min(3 * wanted, extent) + 1)
    return min(
        (n for n in near if not extent % n), key=lambda n: abs(math.log(n / wanted)), default=None
    )


def _in_chunks(x: Value, axis: int, wanted: int, is_last: bool) -> tuple[Value, int]:
    """Returns `x` with the axis as chunks, steps and lanes, and the steps between two chunks.

    Where little follows the last of the combined axes, neighbouring places along it are lanes, with
    results of their own. If no number of chunks divides the steps, each runs on into the next by
    what the last needs.
    """
    (shape, strides, _), inner = Layout.dense(x.shape), math.prod(x.shape[axis + 1 :])
    most_lanes = _RUN // inner if is_last and inner > 1 else 1
    lanes = max(n for n in range(1, max(most_lanes, 1) + 1) if not shape[axis] % n)
    extent = shape[axis] // lanes
    wanted = max(min(wanted, extent // _SHORTEST_CHUNK), 1)
    count = _divisor_near(wanted, extent) or min(wanted, math.isqrt(extent // _SHORTEST_CHUNK) or 1)
    step = extent // count
    shape = ops.with_extent(shape, axis, count, step + extent % count, lanes)
    strides = ops.with_extent(strides, axis, step * lanes * inner, lanes * inner, inner)
    return views.strided(x, shape, strides), step


def _reduce(x: Value, chunks: int, *, kind: str, axes: tuple[int, ...]) -> Value:
    if x.dtype in dtypes.HALVES and kind in ("add", "multiply"):
        return _reduce(x.astype(dtypes.F32), chunks, kind=kind, axes=axes).astype(x.dtype)
    outer, inner = [], list(axes)
    while len(inner) > 1 and 2 * x.shape[inner[0]] <= chunks:
        chunks //= x.shape[inner[0]]
        outer.append(inner.pop(0))
    axis, *inner = inner
    if inner and x.shape[axis] <= _SHORTEST_CHUNK * chunks:
        return ops.reduce(ops.reduce(x, kind, inner), kind, [*outer, axis])
    parts, step = _in_chunks(x, axis, chunks, is_last=not inner)
    count, length = parts.shape[axis : axis + 2]
    if length > step and kind in ("add", "multiply"):
        is_own = (ops.iota(parts.shape, axis + 1) < step) | ops.iota(parts.shape, axis).eq(
            count - 1
        )
        parts = ops.select(is_own, parts, ops.identity(kind, x.dtype))
    partial = ops.reduce(parts, kind, [axis + 1, *(a + 2 for a in inner)])
    return ops.reduce(partial, kind, [*outer, axis, axis + 1])


def _arg_reduce(x: Value, chunks: int, *, kind: str, axes: tuple[int]) -> Value:
    parts, step = _in_chunks(views.around(x, axes[0], axes[0] + 1), 1, chunks, is_last=True)
    lanes = parts.shape[3]
    within = ops.arg_reduce(parts, kind, 2)
    places = (ops.iota(within.shape, 1) * step + within) * lanes + ops.iota(within.shape, 2)
    bests, places = (y.transpose([0, 3, 1, 2]) for y in (ops.reduce(parts, kind, [2]), places))
    is_best = bests.eq(ops.reduce(bests, kind, [2, 3])[..., None, None]) | bests.ne(bests)
    return ops.reduce(ops.select(is_best, places, I32.highest), "minimum", [2, 3])


def _scan(x: Value, chunks: int, *, kind: str, axis: int, reverse: bool) -> Value:
    """Each chunk starts from the total of all before it."""
    if x.dtype in dtypes.HALVES and kind in ("add", "multiply"):
        return _scan(x.astype(dtypes.F32), chunks, kind=kind, axis=axis, reverse=reverse).astype(
            x.dtype
        )
    extent, identity = x.shape[axis], ops.identity(kind, x.dtype)
    count = _divisor_near(chunks, extent) or chunks
    lines = views.around(x, axis, axis + 1)
    lines = ops.pad(lines, identity, [(0, 0, 0), (0, -extent % count, 0), (0, 0, 0)])
    parts = lines.reshape(lines.shape[0], count, -1, lines.shape[2])
    shift = [(0, 0, 0), (-1, 1, 0) if reverse else (1, -1, 0), (0, 0, 0)]
    before = _scanned(ops.pad(ops.reduce(parts, kind, [2]), identity, shift), kind, 1, reverse)
    is_first = ops.iota(parts.shape, 2).eq(parts.shape[2] - 1 if reverse else 0)
    seeded = ops.select(is_first, ops.apply(kind, before[:, :, None], parts), parts)
    return _scanned(seeded, kind, 2, reverse).reshape(*lines.shape)[:, :extent].reshape(*x.shape)


def _scanned(x: Value, kind: str, axis: int, reverse: bool) -> Value:
    return make("scan", [x], *x.type, kind=kind, axis=axis, reverse=reverse)


_SPLITS: dict[str, Callable[..., Value]] = {
    "reduce": _reduce,
    "arg_reduce": _arg_reduce,
    "scan": _scan,
}
