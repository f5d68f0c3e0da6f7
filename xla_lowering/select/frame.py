"""An update to an array's interior, as in a stencil.

Its decomposition concatenates the old edges around it, axis by axis, since that fuses. Unfused,
each axis would copy the whole interior, where one strided copy does it in place.
"""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value
from xla_lowering.select.library import In, call
from xla_lowering.select.tables import idioms


def _inside_edges(joined: Value, old: Value) -> tuple[Value, Value] | None:
    """The one part of `joined` that is not a part of `old`, and that part of `old`."""
    axis, start, changed = joined.attrs["axis"], 0, []
    for part in joined.operands:
        before = old[(slice(None),) * axis + (slice(start, start + part.shape[axis]),)]
        start += part.shape[axis]
        if part.base is not before.base or part.layout != before.layout:
            changed.append((part, before))
    return changed[0] if len(changed) == 1 else None


@idioms("concatenate", makes="aclnnInplaceCopy", priority=-1)
def interior(out: Value, users: Users) -> Iterator[Match]:
    old = next((part.base for part in out.operands if part.base.size == out.size), None)
    if old is None or old.op == "view":
        return
    update, window, edges = out, old.reshape(*out.shape), 0
    while update.op == "concatenate" and (update is out or users.only(update) is not None):
        if (inner := _inside_edges(update, window)) is None:
            break
        (update, window), edges = inner, edges + 1

    rows = window.layout.collapsed()

    def build(old: Value, update: Value) -> Value:
        target = In(old.reshape(*out.shape), overwritten=True, window=rows)
        source = update.reshape(*rows.shape)
        return call("aclnnInplaceCopy", target, source)

    # A card may copy to any other pattern than evenly spaced rows on its AI CPU.
    if edges > 1 and window.base is old and rows.strides[1:] == (1,):
        yield Match(out, [old, update], build)
