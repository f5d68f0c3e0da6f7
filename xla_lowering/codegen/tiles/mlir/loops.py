"""Loops, and what they carry.

The vendor's compiler forgets the strides of a carried tile wherever it reshapes one, and may take a
doubled buffer for it. So a tile of rank 1 travels as the first part of a longer one,
which is new on each trip: if it were the same, the compiler would move the slices out of the loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xla_lowering.codegen.tiles.mlir.text import Name, Text
from xla_lowering.ir.dtypes import I64
from xla_lowering.ir.value import Type

Trip = Callable[[Sequence[Name]], Sequence[Name]]
_SPARE = 32  # Elements.


def _packed(text: Text, x: Name) -> Name:
    if len(x.type.shape) != 1:
        return x
    return text.with_rows(text.empty(Type(x.type.dtype, (x.type.shape[0] + _SPARE,))), "0", x)


def _unpacked(text: Text, holders: Sequence[Name]) -> list[Name]:
    return [
        text.rows(x, "0", x.type.shape[0] - _SPARE) if len(x.type.shape) == 1 else x
        for x in holders
    ]


def _following(text: Text, trip: Trip, holders: Sequence[Name]) -> list[Name]:
    return [_packed(text, x) for x in trip(_unpacked(text, holders))]


def counted(
    text: Text, start: Name, stop: Name, step: int, trip: Trip, initial: Sequence[Name]
) -> list[Name]:
    """A trip takes the count, and then the carries."""

    def body(counter: str, *holders: Name) -> list[Name]:
        count = text.define(f"arith.index_cast {counter} : index to i64", Type(I64, ()))
        return _following(text, lambda carries: trip([count, *carries]), holders)

    bounds = text.index(start), text.index(stop), text.index(step)
    return _unpacked(text, text.loop(*bounds, body, [_packed(text, x) for x in initial]))


def do_while(text: Text, trip: Trip, initial: Sequence[Name], most_trips: int) -> list[Name]:
    """Counted loops stand for it, of which the inner two are empty once the test has failed.

    The vendor's compiler crashes on many an `scf.while`, and leaves others waiting for a flag.
    """

    def if_it_goes_on(count: int, body: Callable[..., Sequence[Name]]) -> Callable[..., list[Name]]:
        def loop(_: str, *holders: Name) -> list[Name]:
            zero, one, full = map(text.index, (0, 1, count))
            stop = text.raw(f"arith.select {holders[0]}, {full}, {zero} : index")
            return text.loop(zero, stop, one, body, holders)

        return loop

    once = if_it_goes_on(1, lambda _, *holders: _following(text, trip, holders))
    length = math.isqrt(most_trips) + 1
    start, stop, step = map(text.index, (0, length, 1))
    packed = [_packed(text, x) for x in initial]
    return _unpacked(text, text.loop(start, stop, step, if_it_goes_on(length, once), packed))
