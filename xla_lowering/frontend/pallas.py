"""A Pallas kernel. jax_npu/_src/jax_internals/pallas.py writes its configuration."""

from __future__ import annotations

import json

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import custom_calls
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec.pallas import BlockSpec, PallasCall
from xla_lowering.ir.value import Value


@custom_calls("npu.pallas_call")
def pallas_call(op: Op, *operands: Value) -> list[Value]:
    config, importer = json.loads(op["backend_config"].value), op.importer
    grid, (callee,) = tuple(config["grid"]), (x.value for x in op["called_computations"])

    def run(*parameters: Value) -> list[Value]:
        ids = enumerate(parameters[: len(grid)])
        importer.program_ids = [x for axis, x in ids if axis not in config["vmapped"]]
        results = importer.call(callee, parameters, op.source)
        importer.program_ids = []
        # After XLA's partitioner, several results are one tuple.
        return [x for each in results for x in ([each] if isinstance(each, Value) else each)]

    step, _ = op.closed(run, importer.parameter_types(callee))
    refs = len(step.parameters) - len(grid)
    prefetched = [BlockSpec((False,) * x.rank) for x in operands[: config["prefetched"]]]
    specs = map(BlockSpec, map(tuple, config["squeezed"]), config["is_aligned"])
    call = PallasCall(
        config["name"],
        grid,
        (*(x.type for x in operands), *op.types),
        (*prefetched, *specs),
        len(prefetched),
        len(operands),
        {output: operand for operand, output in config["aliases"]},
        Graph(step.parameters, step.results[:refs]),
        Graph(step.parameters[: len(grid) + len(prefetched)], step.results[refs:]),
        config["ignored"],
    )
    return op.make_many("pallas_call", operands, call=call)


@custom_calls("npu.program_id")
def program_id(op: Op) -> Value:
    if not op.importer.program_ids:
        raise op.unsupported("for `program_id` inside a loop or a branch of an interpreted kernel")
    return op.importer.program_ids[int(op["backend_config"].value)]
