"""Brings any float32 angle to where the vendor's sine and cosine are accurate.

It is Payne and Hanek's reduction, in what the vector unit has: no int64, and no table.
"""

from __future__ import annotations

import math

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.value import Value, make

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # Times 2**192.
_FIRST_BAND = 17  # A band is eight exponents. This one starts at 512.


def _turns(band: int) -> tuple[int, float]:
    """In the band's unit, less whole ones: so many 2**-32, and a remainder."""
    scaled = _TURNS_PER_RADIAN << 8 * band >> 192 + 150 - 64
    steps, rest = divmod(scaled + (1 << 31), 1 << 32)
    return steps, (rest - (1 << 31)) * 2.0**-64


def near_zero(x: Value) -> Value:
    size = abs(x)
    steps, rest = (ops.full(x.shape, *each) for each in zip(_turns(_FIRST_BAND), (I32, F32)))
    for band in range(_FIRST_BAND + 1, 32):
        reached = size >= 2.0 ** (8 * band - 127)
        steps, rest = (ops.select(reached, *each) for each in zip(_turns(band), (steps, rest)))
    # The angle as a whole number of those units. Their product drops whole turns as it overflows.
    units = ((x.bitcast(I32) & (1 << 26) - 1) + (150 << 23)).bitcast(F32)
    wrapped = make("cast", [units], I32, x.shape, rounding="trunc") * steps
    turns = wrapped.astype(F32) * 2.0**-32 + units * rest
    reduced = turns * (x / size * math.tau)  # An infinite angle gives NaN.
    return ops.select(size >= 2.0 ** (8 * _FIRST_BAND - 127), reduced, x)
