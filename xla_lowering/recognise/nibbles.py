"""Bytes that are unpacked to two integers of four bits each, the lower first.

That has many spellings, so the arithmetic is not matched but tried, on each of the 256 bytes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import SHIFTS, Value

_BYTES = np.arange(256)[:, None]
_UNSIGNED = _BYTES >> np.array([0, 4]) & 15
_MOST_NODES = 48
# fmt: off
_FUNCTIONS: dict[str, Any] = {
    "add": np.add, "subtract": np.subtract, "multiply": np.multiply,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lt": np.less, "le": np.less_equal, "select": np.where, "convert": np.copy, "bitcast": np.copy,
    "shift_left": np.left_shift,
    "shift_right_logical": np.right_shift, "shift_right_arithmetic": np.right_shift,
}
# fmt: on


class Nibbles(NamedTuple):
    """The integers are `shift` more than the signed nibbles of `packed ^ flipped`."""

    packed: Value
    flipped: int
    shift: int


class _Unlike(Exception):
    pass


def _wrapped(numbers: Any, bits: int, signed: bool) -> Any:
    least = -signed << bits - 1
    return (numbers - least) % (1 << bits) + least


class _Trial:
    """Gives each node a table, with a row for each byte and a column for each of a pair."""

    def __init__(self, count: int) -> None:
        self.count, self.sources, self._visits = count, set[Value](), 0

    def table(self, x: Value) -> Any:
        self._visits += 1
        if x.op == "convert" and x.dtype in FLOATS and x.operands[0].dtype.is_integer:
            numbers = self.table(x.operands[0])
            if abs(numbers).max() <= 256:
                return numbers
        elif x.dtype.kind in "biu" and x.dtype.bits <= 32 and self._visits <= _MOST_NODES:
            return _wrapped(np.int64(self._unwrapped(x)), x.dtype.bits, x.dtype.kind == "i")
        raise _Unlike

    def _unwrapped(self, x: Value) -> Any:
        if (known := ops.scalar_of(x)) is not None:
            return int(known)
        if x.op in ("constant", "iota") and x.size == 2:
            return np.arange(2) if x.op == "iota" else ops.array_of(x).ravel()
        if x.op == "view" and self._keeps_places(x):
            return self.table(x.base)
        if x.op in _FUNCTIONS and not any(each.dtype.is_float for each in x.operands):
            tables = [self.table(each) for each in x.operands]
            if x.op in SHIFTS:
                tables[0] = _wrapped(tables[0], x.dtype.bits, x.op.endswith("arithmetic"))
                tables[1] = np.minimum(_wrapped(tables[1], x.dtype.bits, False), 32)
            return _FUNCTIONS[x.op](*tables)
        if x.dtype.bits != 8 or x.size != self.count:
            raise _Unlike
        self.sources.add(x)
        return _BYTES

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
        parts = [trial.table(each) for each in (x.operands if is_stack else [x])]
    except _Unlike:
        return None
    table = np.hstack([np.broadcast_to(each, (256, 2 // len(parts))) for each in parts])
    for flipped, shift in ((0, 0), (0x88, 0), (0x88, 8)):
        expected = _wrapped(_UNSIGNED ^ flipped, 4, signed=True) + shift
        if len(trial.sources) == 1 and (table == expected).all():
            return Nibbles(trial.sources.pop(), flipped, shift)
    return None
