"""sort. `decompose.sorting` has already made keys that the operator takes."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.decompose.row_order import permute
from xla_lowering.errors import Unsupported
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.value import Type, Value, bundle, make_many
from xla_lowering.select.library import Out, call_many
from xla_lowering.select.tables import selects

_MOST_KEYS = {I32: 725_000_000, I64: 150_000_000}  # With more, the AI CPU times out.


def _by_halves(keys: Value, order: Type, descending: bool) -> Value:
    """Only floats are sorted on the fast cores. Each half of an int32 is exactly one."""

    def order_of(half: Value) -> Value:
        types = Type(F32, keys.shape), order
        return make_many("sort", [half.astype(F32)], types, descending=descending)[1]

    first = order_of(keys & 0xFFFF)
    keys = permute(keys, first)
    second = order_of(keys & ~0xFFFF)
    return bundle([permute(keys, second), permute(first, second)])


@selects("sort")
def sort(
    out: Value, keys: Value, *, outputs: tuple[Type, ...], descending: bool
) -> Iterator[Value]:
    has_halves = keys.dtype is I32
    if has_halves:
        yield _by_halves(keys, outputs[1], descending)
    if keys.size <= (most := _MOST_KEYS.get(keys.dtype, keys.size)):
        stable, results = True, [Out(*each) for each in outputs]
        yield bundle(call_many("aclnnSort", keys, stable, 1, descending, *results))
    elif not has_halves:
        raise Unsupported(f"a sort of more than {most:,} {keys.dtype.bits}-bit keys", out.source)
