"""reduce_window: a scan, a pooling, or any other body as a fold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xla_lowering.decompose import parts, sliding_windows
from xla_lowering.decompose.bodies import bound, map_body
from xla_lowering.decompose.scan import direction_of, scan, scan_as_tree
from xla_lowering.decompose.sliding_windows import Combine
from xla_lowering.decompose.tables import canonicalises, decomposes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.attributes import Slide, Window, result_shape
from xla_lowering.ir.graph import monoid_of, remake
from xla_lowering.ir.spec.definition import Outputs, Regions
from xla_lowering.ir.value import Value, bundle, make


@canonicalises("reduce_window")
def absorb_pad(
    out: Value, captures: Value, x: Value, *rest: Value, regions: Regions, window: Window, **_: Any
) -> Value | None:
    """The gradient of a sum pads its operand with an op of its own. A window can do that."""
    if x.op != "pad" or any(slide != slide.unpadded() for slide in window):
        return None
    (source, fill), kind = x.operands, monoid_of(regions[0])
    if not kind or not source.size or not ops.is_identity(fill, kind):
        return None
    padded = tuple(
        slide._replace(low=low, high=high, base_dilation=interior + 1)
        for slide, (low, high, interior) in zip(window, x.attrs["edges"])
    )
    return remake(out, [captures, source, *rest], window=padded)


def _reduce_by_monoid(x: Value, kind: str, window: Window) -> Value:
    if x.dtype.is_complex:
        sums = [_reduce_by_monoid(part, kind, window) for part in parts.split(x)]
        return parts.join(sums, [x.dtype])[0]
    if all(slide == Slide(1) for slide in window):
        return x
    if direction := direction_of(window, x.shape):
        return scan(x, kind, *direction)
    # Pooling visits every element of every window, which is too much where they overlap a lot.
    overlap = math.prod(slide.overlap for slide in window)
    poolable = kind in ("add", "maximum", "minimum") and overlap <= sliding_windows.MOST_TAPS
    if poolable and x.dtype in dtypes.FLOATS and x.size:
        shape = result_shape(x.shape, window)
        return make("pool", [x], x.dtype, shape, kind=kind, window=window)
    return reduce_without_pooling(x, kind, window)


def reduce_without_pooling(x: Value, kind: str, window: Window) -> Value:
    rounds = x.dtype in dtypes.HALVES and kind == "add"
    return sliding_windows.reduce(x.astype(dtypes.F32) if rounds else x, kind, window).astype(
        x.dtype
    )


def _skipping_absent(combine: Combine) -> Combine:
    """`combine`, on tuples that start with whether the rest is there at all."""

    def skipping(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        (has_a, *a), (has_b, *b) = earlier, later
        both = [ops.select(has_a, xy, y) for xy, y in zip(combine(a, b), b)]
        return [has_a | has_b, *(ops.select(has_b, xy, x) for xy, x in zip(both, a))]

    return skipping


@decomposes("reduce_window")
def reduce_window(
    out: Value,
    captures: Value,
    *operands: Value,
    outputs: Outputs,
    regions: Regions,
    window: Window,
) -> Value:
    body, shape = bound(regions[0], captures), outputs[0].shape
    inputs, inits = operands[: len(outputs)], operands[len(outputs) :]
    if kind := monoid_of(body):
        result, (init,) = _reduce_by_monoid(inputs[0], kind, window), inits
        return bundle([result if ops.is_identity(init, kind) else ops.apply(kind, result, init)])

    def combine(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        return map_body(body, *earlier, *later)

    if direction := direction_of(window, inputs[0].shape):
        scanned = scan_as_tree(inputs, combine, *direction)
        return bundle(combine([init.broadcast_to(shape) for init in inits], scanned))
    # As on XLA:CPU, padding takes no part, so an initial value that is no identity counts once.
    flagged = [ops.full(inputs[0].shape, True, dtypes.BOOL), *inputs]
    padded = [sliding_windows.pad(x, 0, window) for x in flagged]
    initial = [ops.constant(True, dtypes.BOOL), *inits]
    return bundle(sliding_windows.fold(padded, window, _skipping_absent(combine), initial)[1:])
