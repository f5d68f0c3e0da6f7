"""Gives each generated kernel its machine code. One that gets none is replaced by its twin."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.generated import Generated, Noting
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir.graph import Graph, remake, with_source
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Rules, Value, bundle
from xla_lowering.provenance import interpreted_scope

Backend = Callable[[Sequence[Generated]], Sequence[Binary | Refusal]]


def _kernels(graph: Graph) -> Iterator[Generated]:
    yield from (node.attrs["generated"] for node in graph.nodes if node.op == "kernel")
    for region in graph.regions:
        yield from _kernels(region)


def compile_kernels(graph: Graph, backend: Backend, note: Noting) -> Graph:
    distinct = {kernel.tiles: kernel for kernel in _kernels(graph)}
    outcomes = dict(zip(distinct, backend(list(distinct.values())))) if distinct else {}

    def compiled(out: Value, *operands: Value, generated: Generated, **attrs: Any) -> Value | None:
        if "binary" in attrs:
            return None
        if isinstance(outcome := outcomes[generated.tiles], Binary):
            return remake(out, operands, binary=outcome)
        if generated.pallas is not None:
            source = f"{interpreted_scope(generated.pallas, str(outcome))}/{out.source}"
            return bundle(with_source(generated.twin, source)(*operands))
        note(f"not fused: {out.source}: {outcome}")
        return bundle(generated.twin(*operands))

    return Pass(Rules({"kernel": [compiled]}))(graph)
