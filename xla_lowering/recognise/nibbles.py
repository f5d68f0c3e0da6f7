"""Bytes that are unpacked to two integers of four bits each, the lower first.

That has many spellings, so the arithmetic is not matched but tried, on each of the 256 bytes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.evaluate import EVALUATED, evaluate
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

_BYTES = np.arange(256)[:, None]
_UNSIGNED = _BYTES >> np.array([0, 4]) & 15
_MOST_NODES = 48


class Nibbles(NamedTuple):
    """The integers are `shift` more than the signed nibbles of `packed ^ flipped`."""

    packed: Value
    flipped: int
    shift: int


class _Unlike(Exception):
    pass


class _Trial:
    """Gives each node a table, with a row for each byte and a column for each of a pair."""

    def __init__(self, count: int) -> None:
        self.count, self.sources, self._visits = count, set[Value](), 0

    def table(self, x: Value) -> np.ndarray:
        self._visits += 1
        if x.op == "convert" and x.dtype in FLOATS and x.operands[0].dtype.is_integer:
            numbers = self.table(x.operands[0]).astype(np.int64)
            if abs(numbers).max() <= 256:
                return numbers
        if x.dtype.kind not in "biu" or x.dtype.bits > 32 or self._visits > _MOST_NODES:
            raise _Unlike
        if (known := ops.scalar_of(x)) is not None:
            return np.asarray(known)
        if x.op in ("constant", "iota") and x.size == 2:
            return np.arange(2, dtype=x.dtype.numpy) if x.op == "iota" else ops.array_of(x).ravel()
        if x.op == "view" and self._keeps_places(x):
            return self.table(x.base)
        if x.op in EVALUATED and not any(each.dtype.is_float for each in x.operands):
            return evaluate(x, *map(self.table, x.operands))
        if x.dtype.bits != 8 or x.size != self.count:
            raise _Unlike
        self.sources.add(x)
        return _BYTES.astype(x.dtype.numpy)

    def _keeps_places(self, x: Value) -> bool:
        """Whether it reshapes, or repeats each byte for its pair, or a pair for each byte."""
        if x.size == x.base.size:
            return x.layout.is_dense
        strides = {self.count: (1, 0), 2: (0, 1)}.get(x.base.size, ())
        pairs = x.reshape(-1, 2) if x.size == 2 * self.count else x
        return (pairs.base, pairs.layout) == (x.base, Layout((self.count, 2), strides))


def nibbles_of(x: Value) -> Nibbles | None:
    """What `x` unpacks, if its last axis has the two halves of each byte."""
    if x.shape[-1:] != (2,) or x.size <= 4:
        return None
    trial = _Trial(x.size // 2)
    is_stack = x.op == "concatenate" and x.attrs["axis"] == x.rank - 1
    try:
        parts = [trial.table(each).astype(np.int64) for each in (x.operands if is_stack else [x])]
    except _Unlike:
        return None
    table = np.hstack([np.broadcast_to(each, (256, 2 // len(parts))) for each in parts])
    for flipped, shift in ((0, 0), (0x88, 0), (0x88, 8)):
        expected = ((_UNSIGNED ^ flipped) + 8) % 16 - 8 + shift
        if len(trial.sources) == 1 and (table == expected).all():
            return Nibbles(trial.sources.pop(), flipped, shift)
    return None
