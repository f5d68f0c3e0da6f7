"""The table of the rules that select instructions, and what its families share."""

from __future__ import annotations

from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Rules, Value, make

selects = Rules()
# Priorities. An op is first brought to 32 bits, and then leaves the masks and the unsigned.
WIDENS, RETYPES = 2, 1


def cast(x: Value, dtype: DType, rounding: str = "rint") -> Value:
    return make("cast", [x], dtype, x.shape, rounding=rounding)


def is_uniform(x: Value) -> bool:
    """Whether it is a tile of one number. Some instructions take that from a register."""
    return bool(x.shape) and not x.base.shape
