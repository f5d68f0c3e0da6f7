"""sort. `decompose.sorting` has already made keys that the operator takes."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.decompose.row_order import by_halves
from xla_lowering.errors import Unsupported
from xla_lowering.ir.dtypes import I32, I64
from xla_lowering.ir.value import Type, Value, bundle
from xla_lowering.select.library import Out, call_many
from xla_lowering.select.tables import selects

_MOST_KEYS = {I32: 725_000_000, I64: 150_000_000}  # With more, the AI CPU times out.


@selects("sort")
def sort(
    out: Value, keys: Value, *, outputs: tuple[Type, ...], descending: bool
) -> Iterator[Value]:
    has_halves = keys.dtype is I32
    if has_halves:
        yield bundle(by_halves(keys, descending))
    if keys.size <= (most := _MOST_KEYS.get(keys.dtype, keys.size)):
        stable, results = True, [Out(*each) for each in outputs]
        yield bundle(call_many("aclnnSort", keys, stable, 1, descending, *results))
    elif not has_halves:
        raise Unsupported(f"a sort of more than {most:,} {keys.dtype.bits}-bit keys", out.source)
