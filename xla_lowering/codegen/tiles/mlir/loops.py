"""Loops, and what they carry.

The vendor's compiler forgets the strides of a carried tile wherever it reshapes one, and may take a
doubled buffer for it. So a tile of rank 1 travels as the first part of a longer one,
which is new on each trip: if it were the same, the compiler would move the slices out of the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xla_lowering.codegen.tiles.mlir.text import Name, Text, listed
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


def do_while(text: Text, trip: Trip, initial: Sequence[Name]) -> list[Name]:
    # The vendor's compiler crashes if it drops a scalar that comes before a tile.
    order = sorted(range(len(initial)), key=lambda i: not initial[i].type.shape)

    def ordered(names: Sequence[Name]) -> list[Name]:
        return [names[i] for i in order]

    initial = [_packed(text, x) for x in initial]
    before, after, results = ([text.carry(x.type) for x in initial] for _ in range(3))
    bound = ", ".join(f"{x} = {y}" for x, y in zip(ordered(before), ordered(initial)))
    types = ", ".join(x.mlir_type for x in ordered(initial))
    head = f"{', '.join(map(str, ordered(results)))} = scf.while ({bound})"
    with text.region(f"{head} : ({types}) -> ({types})"):
        text.write(f"scf.condition({before[0]}) {listed(ordered(before))}")
    with text.region("do"):
        text.write(f"^bb0({', '.join(f'{x}: {x.mlir_type}' for x in ordered(after))}):")
        text.write(f"scf.yield {listed(ordered(_following(text, trip, after)))}")
    return _unpacked(text, results)
