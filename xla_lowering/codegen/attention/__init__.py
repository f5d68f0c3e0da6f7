"""`flex_attention` and its gradients, as kernels in which the cube works with the vector cores.

padding      brings short or narrow arrays up to a tile
arrays       where the operands and the results lie
arithmetic   the scores' function, in what the vector unit has
spans        the tiles of queries and of keys, and those that a band hides
kernels      the three programs over tiles
choice       the size of their tiles
"""

from __future__ import annotations

from typing import Any

from xla_lowering.codegen.attention import arrays
from xla_lowering.codegen.attention.arrays import Strided
from xla_lowering.codegen.attention.choice import fastest
from xla_lowering.codegen.attention.kernels import Problem
from xla_lowering.codegen.attention.padding import padded
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.flex_attention import FLEX_OPS, FORWARD, OF_QUERIES
from xla_lowering.ir.value import Rules, Type, Value, bundle
from xla_lowering.target import Chip


def generate(graph: Graph, chip: Chip) -> Graph:
    """An op that is refused here stays, and is later decomposed."""

    def generated(out: Value, *_: Value, **__: Any) -> Value | None:
        return None if refusal(out, chip) else bundle(_launched(out, chip))

    return Pass(Rules({op: [generated] for op in FLEX_OPS}))(graph)


def refusal(node: Value, chip: Chip) -> str | None:
    """Says why one of the three ops gets no kernel."""
    try:
        _launched(node, chip)
    except Refusal as reason:
        return str(reason)
    return None


def _launched(node: Value, chip: Chip) -> list[Value]:
    op = node.op
    operands, of = padded(op, node.operands, node.attrs["of"])
    kinds = [arrays.matrices] * 3 if op == FORWARD else [arrays.matrices] * 4 + [arrays.vectors] * 3
    kinds += [arrays.side] * (len(operands) - len(kinds))
    taken = [take(x) for x, take in zip(operands, kinds)]
    places = tuple(place for _, place in taken)
    results = _results(op, *places[:3])
    kernel = fastest(Problem(op, places, results, of), chip)
    made = kernel.launch([array for array, place in taken if not place.counts])
    unpadded = [tuple(map(slice, x.shape)) for x in node.attrs["outputs"]]
    return [place.view(array)[part] for place, array, part in zip(results, made, unpadded)]


def _results(op: str, q: Strided, k: Strided, v: Strided) -> tuple[Strided, ...]:
    if op != FORWARD:
        return tuple(x.new_like(x.layout.shape) for x in ([q] if op == OF_QUERIES else [k, v]))
    rows = q.layout.shape[:-1]
    statistic = Strided(Type(F32, rows), Layout.dense(rows))
    return q.new_like((*rows, v.layout.shape[-1])), statistic, statistic
