"""A convolution of very few channels, such as a filter of a signal, is a sum on the vector cores.

The cube would pad them to a block of 16 by 16.
"""

from __future__ import annotations

import math
from typing import Any

from xla_lowering.decompose import sliding_windows
from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Slide, Window
from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.value import Value
from xla_lowering.select import patches
from xla_lowering.select.tables import offers
from xla_lowering.target import Target

_MOST_PAIRS = 4  # Of a channel of the input and one of the result.
_SHORTEST_ROW = 128  # Of the result. The lanes lie along it.
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 1 << 18, 1 << 28  # The kernel's twin has them all in memory.


@offers.asking("general_convolution")
def as_a_sum(
    target: Target, out: Value, x: Value, kernel: Value, *, window: Window, **how: Any
) -> Value | None:
    is_plain = how.get("groups", 1) == how.get("batch_groups", 1) == 1
    if not (target.fuses and is_plain and {x.dtype, kernel.dtype, out.dtype} <= set(FLOATS)):
        return None
    if math.prod(kernel.shape[:2]) > _MOST_PAIRS or patches.are_disjoint(window):
        return None
    if out.shape[-1] < _SHORTEST_ROW or any(s.base_dilation > 1 or s.stride > 1 for s in window):
        return None
    if not _FEWEST_PRODUCTS <= out.size * math.prod(kernel.shape[1:]) <= _MOST_PRODUCTS:
        return None

    rank, padded = len(window), sliding_windows.pad(x, 0, (Slide(), Slide(), *window))
    stored = ops.reinterpret(padded.astype(F32), F32, padded.shape)
    windows = sliding_windows.patches(stored, (Slide(), Slide(), *window))
    # The terms are [input channel, *taps, batch, output channel, *places].
    places, taps = range(2, 2 + rank), range(4 + rank, 4 + 2 * rank)
    shifted = windows.transpose([1, *taps, 0, 2 + rank, *places, 3 + rank])[..., 0]
    weights = views.move_axis(kernel.astype(F32), 0, -1)[(..., None, slice(None), *[None] * rank)]
    return ops.reduce(shifted * weights, "add", range(1 + rank)).astype(out.dtype)
