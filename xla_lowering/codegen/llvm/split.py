"""A long reduction goes in two steps: chunks first, and then their partial results.

That gives every core a share of one long row, keeps a sum accurate, and lets a reduction down
columns read a few rows at a time, as the caches like.
"""

from __future__ import annotations

from collections.abc import Callable

from xla_lowering.codegen.fusion.group import domain_of
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.value import Rules, Value

splits = Rules()


def _chunk_for(reduction: Value) -> int | None:
    rows, columns, across = domain_of(reduction)
    if across:
        fits_in_cache = reduction.operands[0].nbytes <= 1 << 20
        return 32 if columns > (2048 if fits_in_cache else 128) else None
    return 4096 if columns > (1 << 14 if rows < 8 else 1 << 17) else None


def _length_near(wanted: int, extent: int) -> int:
    """A length that leaves no remainder, if there is one close by."""
    divisors = [n for n in range((wanted + 1) // 2, 2 * wanted) if extent % n == 0]
    return min(divisors, key=lambda n: (n % 16 > 0, abs(n - wanted)), default=wanted)


def _by_chunks(reduce: Callable[[Value], Value], x: Value, axis: int, length: int) -> Value:
    """`reduce` is given `axis` as two: the chunks, and the elements of each."""
    count, rest = divmod(x.shape[axis], length)
    whole = views.along(x, axis, slice(count * length))
    pieces = [whole.reshape(*ops.with_extent(x.shape, axis, count, length))]
    if rest:
        last = views.along(x, axis, slice(count * length, None))
        pieces.append(last.reshape(*ops.with_extent(x.shape, axis, 1, rest)))
    return ops.concatenate(list(map(reduce, pieces)), axis)


@splits("reduce")
def split_reduce(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if not (wanted := _chunk_for(out)):
        return None
    if x.dtype in dtypes.HALVES and kind in ("add", "multiply"):
        return ops.reduce(x.astype(dtypes.F32), kind, axes).astype(x.dtype)
    outer, inner = list(axes), []
    while x.shape[outer[-1]] <= wanted:
        wanted //= x.shape[outer[-1]]
        inner.append(outer.pop())
    within = [axis + 1 for axis in (outer[-1], *inner)]
    length = _length_near(wanted, x.shape[outer[-1]])
    partial = _by_chunks(lambda piece: ops.reduce(piece, kind, within), x, outer[-1], length)
    return ops.reduce(partial, kind, outer)


@splits("arg_reduce")
def split_arg_reduce(out: Value, x: Value, *, kind: str, axes: tuple[int]) -> Value | None:
    if not (wanted := _chunk_for(out)):
        return None
    x = views.around(x, axes[0], axes[0] + 1)
    length = _length_near(wanted, x.shape[1])
    best = _by_chunks(lambda piece: ops.reduce(piece, kind, [2]), x, 1, length)
    within = _by_chunks(lambda piece: ops.arg_reduce(piece, kind, 2), x, 1, length)
    outer, count, inner = best.shape
    dtype = dtypes.index_type(best.size)
    chunk = ops.arg_reduce(best, kind, 1)
    first = ops.iota((outer, inner), 0, dtype) * (count * inner) + ops.iota(
        (outer, inner), 1, dtype
    )
    offset = ops.take(within.reshape(-1), first + chunk.astype(dtype) * inner, 0)
    return (chunk.astype(out.dtype) * length + offset.astype(out.dtype)).reshape(*out.shape)
