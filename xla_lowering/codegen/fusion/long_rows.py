"""A reduction or a scan of a few long rows goes by chunks, so that every core has a share.

That also keeps a long sum accurate.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from xla_lowering.codegen.fusion.group import POINTWISE, domain_of
from xla_lowering.codegen.fusion.policy import is_fusible
from xla_lowering.codegen.generated import Rival
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.graph import extract
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Rules, Value, make
from xla_lowering.target import Engine, Kernel
from xla_lowering.target.kernel import Start

_LANES = 64  # Where rows lie side by side, a core needs so many.
_FEWEST_TO_SHARE = 1 << 15  # Elements. One core is through these before another launch is.
_SHORTEST_CHUNK = 32  # The partial results are then a small part of the traffic.
_LONGEST_SUM = 1 << 12  # Terms, in one lane.


def splits(rival: Rival) -> Rules:
    def split(out: Value, x: Value, **attrs: object) -> Value | None:
        chunks = _chunks(out, rival) if is_fusible(rival.target, out) else 1
        if chunks < 2 or not _pays(out, rival):
            return None
        return _SPLITS[out.op](out, x, chunks, **attrs)

    return Rules({op: [split] for op in _SPLITS})


def _chunks(node: Value, rival: Rival) -> int:
    (rows, columns, across), cores = domain_of(node), rival.target.chip.vector_cores
    lanes = _LANES if across or node.op == "scan" else 1
    tasks = -(-rows // lanes)
    for_the_cores = 1
    if 2 * tasks <= cores and rows * columns > tasks * _FEWEST_TO_SHARE:
        for_the_cores = 4 * cores * lanes // (rows if node.op == "scan" else tasks * lanes)
    is_sum = node.op == "reduce" and node.dtype.is_float and node.attrs["kind"] == "add"
    terms = _LONGEST_SUM * (1 if across else _LANES // 2)
    for_accuracy = -(-columns // terms) if is_sum else 1
    shortest = _SHORTEST_CHUNK * (1 if across or node.op == "scan" else _LANES // 2)
    return min(max(for_the_cores, for_accuracy), columns // shortest)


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


def _in_chunks(x: Value, axis: int, wanted: int) -> tuple[Value, int]:
    """Returns `x` with the axis as two, and the step from one chunk to the next.

    If no number of chunks divides the axis, each runs on into the next by what the last needs.
    """
    extent = x.shape[axis]
    count = _divisor_near(wanted, extent) or min(wanted, math.isqrt(extent // 32) or 1)
    step, (shape, strides, _) = extent // count, Layout.dense(x.shape)
    shape = ops.with_extent(shape, axis, count, step + extent % count)
    return views.strided(
        x, shape, ops.with_extent(strides, axis, step * strides[axis], strides[axis])
    ), step


def _reduce(out: Value, x: Value, chunks: int, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.dtype in dtypes.HALVES and kind in ("add", "multiply"):
        return ops.reduce(x.astype(dtypes.F32), kind, axes).astype(x.dtype)
    outer, inner = [], list(axes)
    while len(inner) > 1 and 2 * x.shape[inner[0]] <= chunks:
        chunks //= x.shape[inner[0]]
        outer.append(inner.pop(0))
    axis = inner[0]
    if len(inner) > 1 and x.shape[axis] <= 3 * chunks:
        return ops.reduce(ops.reduce(x, kind, inner[1:]), kind, [*outer, axis])
    parts, step = _in_chunks(x, axis, chunks)
    count, length = parts.shape[axis : axis + 2]
    if count == 1:
        return None
    if length > step and kind in ("add", "multiply"):
        is_own = (ops.iota(parts.shape, axis + 1) < step) | ops.iota(parts.shape, axis).eq(
            count - 1
        )
        parts = ops.select(is_own, parts, ops.identity(kind, x.dtype))
    return ops.reduce(ops.reduce(parts, kind, [a + 1 for a in inner]), kind, [*outer, axis])


def _arg_reduce(out: Value, x: Value, chunks: int, *, kind: str, axes: tuple[int]) -> Value | None:
    parts, step = _in_chunks(views.around(x, axes[0], axes[0] + 1), 1, chunks)
    outer, count, _, inner = parts.shape
    if count == 1:
        return None
    chunk = ops.arg_reduce(ops.reduce(parts, kind, [2]), kind, 1)
    first = ops.iota((outer, inner), 0) * (count * inner) + ops.iota((outer, inner), 1)
    within = ops.take(ops.arg_reduce(parts, kind, 2).reshape(-1), first + chunk * inner, 0)
    return (chunk * step + within).reshape(*out.shape)


def _scan(out: Value, x: Value, chunks: int, *, kind: str, axis: int, reverse: bool) -> Value:
    """Each chunk starts from the total of all before it."""
    if x.dtype in dtypes.HALVES and kind in ("add", "multiply"):
        return _scanned(x.astype(dtypes.F32), kind, axis, reverse).astype(x.dtype)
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


_SPLITS: dict[str, Callable[..., Value | None]] = {
    "reduce": _reduce,
    "arg_reduce": _arg_reduce,
    "scan": _scan,
}
