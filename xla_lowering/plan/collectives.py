"""A collective, in the terms of HCCL's call."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering import program
from xla_lowering.ir.attributes import Collective
from xla_lowering.ir.dtypes import I8
from xla_lowering.ir.value import Value
from xla_lowering.program import Span
from xla_lowering.select.collectives import REDUCIBLE, REDUCTIONS


def collective_step(
    node: Value, source: str, to: Span, inputs: Sequence[Span]
) -> program.Collective:
    kind, groups, pairs, reduction = (
        node.attrs[name] for name in ("kind", "groups", "pairs", "reduction")
    )
    dtype = node.operands[0].dtype if reduction else I8  # What is only moved goes as bytes.
    shares = len(groups[0]) if kind in (Collective.ReduceScatter, Collective.AlltoAll) else 1
    origin, slices = inputs[0], Span(program.ARENA_SLOT, 0, 0)
    if kind is Collective.AlltoAllV:
        shares, slices = node.operands[0].shape[0], inputs[3]
    count = origin.nbytes // dtype.itemsize // shares
    op = REDUCTIONS[reduction or "add"]
    return program.Collective(
        source, kind, REDUCIBLE[dtype], op, count, to, origin, groups, pairs, slices
    )
