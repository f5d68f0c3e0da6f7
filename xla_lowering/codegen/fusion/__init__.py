"""Gathers elementwise ops, views, reductions and gathers into kernels.

costs        the emitter's figures, by which the rest decide
statements   which values are computed once; the rest are computed wherever they are read
merging      statements into loop nests, and in loops small nests into one kernel
kernels      each kernel as a Group, which an Emitter turns into Code
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_lowering.codegen.fusion.group import Emitter
from xla_lowering.codegen.fusion.kernels import Kernel
from xla_lowering.codegen.fusion.merging import into_kernels, into_nests, separate_steps
from xla_lowering.codegen.fusion.statements import find_statements
from xla_lowering.ir.graph import Graph, attribute, remake, substitute
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Value, make_many
from xla_lowering.ir.views import unbroadcast


def fuse(graph: Graph, emitter: Emitter) -> Graph:
    return _fuse(Pass(emitter.rules)(graph), emitter, is_in_loop=False)


def _fuse(graph: Graph, emitter: Emitter, is_in_loop: bool) -> Graph:
    costs = emitter.costs
    nests = into_nests(separate_steps(graph, find_statements(graph, emitter), costs), costs)
    needed = {*graph.results, *(x for nest in nests for x in nest.needs)}
    replaced: dict[Value, Value] = {}

    for steps in into_kernels(nests, costs, is_in_loop):
        if steps[0].statements:
            kernel = Kernel(steps, needed, emitter, is_in_loop)
            replaced.update(zip(kernel.outputs, _launch(kernel, emitter, replaced)))
            continue
        (node,) = steps[0].makes
        operands, changed = tuple(replaced.get(x, x) for x in node.operands), dict[str, Any]()
        if regions := node.attrs.get("regions"):
            repeats = is_in_loop or node.op != "case"
            changed["regions"] = tuple(_fuse(region, emitter, repeats) for region in regions)
        if changed or operands != node.operands:
            replaced[node] = remake(node, operands, **changed)
    return graph.with_replaced(replaced)


def _launch(kernel: Kernel, emitter: Emitter, replaced: dict[Value, Value]) -> Sequence[Value]:
    operands = {x: replaced.get(x, x) for x in kernel.operands}
    if (code := emitter.emit(kernel.group())) is None:
        return substitute(kernel.nodes, operands, kernel.outputs)
    taken = kernel.operands if code.reads is None else [kernel.operands[i] for i in code.reads]
    passed = [operands[x] if kernel.passed(x) is x else unbroadcast(operands[x]) for x in taken]
    types = [x.type for x in kernel.outputs]
    outputs = make_many("kernel", passed, types, code=code, **kernel.attributes(code))
    attribute(outputs, kernel.source)
    return outputs
