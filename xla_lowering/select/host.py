"""Linear algebra in double precision, which only the AI CPU and the host have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xla_lowering.decompose import routines
from xla_lowering.ir.dtypes import C128, F64
from xla_lowering.ir.graph import CreatedBefore, Graph, ancestors, parameter, remake
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import Rules, Value, make
from xla_lowering.target import Chip, accuracy
from xla_lowering.target.kernel import host_step


def move_to_host(graph: Graph, chip: Chip, seconds: Callable[[Graph], float]) -> Graph:
    """A routine goes to the host if that is clearly faster. `seconds` is a graph's on the card."""

    def moved(out: Value, *operands: Value, **attrs: Any) -> Value | None:
        if operands[0].dtype not in (F64, C128):
            return None
        older = CreatedBefore()
        if (results := routines.on_the_host(*operands, **attrs)) is None:
            return None
        (step,) = (x.attrs["function"] for x in ancestors([results], older) if x.op == "host")
        sent, received = (sum(x.nbytes for x in types) for types in (step.inputs, step.outputs))
        on_the_host = chip.seconds(host_step(sent, received, step.flops))
        return results if on_the_host * accuracy.MEDIAN_ERROR < seconds(_alone(out)) else None

    return Pass(Rules({"linalg": [moved]}))(graph)


def _alone(node: Value) -> Graph:
    parameters = tuple(parameter(x.type) for x in node.operands)
    node, outputs = remake(node, parameters), enumerate(node.attrs["outputs"])
    return Graph(parameters, tuple(make("result", [node], *of, index=i) for i, of in outputs))
