"""The functions of a `Scoring`, in the ops that the vector unit has."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from xla_lowering.codegen.fusion import prepare
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.instructions import POINTWISE, fits_a_lane, has_instructions
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, HALVES, DType
from xla_lowering.ir.function import Function
from xla_lowering.ir.graph import Graph, ancestors, parameter
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.flex_attention import Scoring
from xla_lowering.ir.value import Rules, Type, Value

# An error of one float32 rounding, times this, is still less than a 16-bit weight's own.
_MOST_GAIN = 1024

_scalings = Rules()


def in_instructions(of: Scoring, sides: Sequence[DType], weights: DType) -> Scoring:
    """`weights` is the type that those are rounded to."""
    dscore, *arguments = [parameter(Type(dtype, ())) for dtype in (F32, F32, *sides)]
    results = [of.score(*arguments), *([of.gradient(dscore, *arguments)] if of.gradient else [])]
    graph = Pass(decomposes)(prepare(Graph((dscore, *arguments), tuple(results))))
    for node in graph.nodes:
        is_known = node.op in POINTWISE and has_instructions(node)
        if not fits_a_lane(node.dtype) or (node.operands and not is_known):
            raise Refusal(f"no kernel takes its scores through {node.op} on {node.dtype.numpy}")
    gains = _gains(graph.results[0], of.beta)
    caps = [x for x in graph.nodes if x.op == "tanh"]
    if weights in HALVES and all(
        x.dtype is F32 and gains.get(x, math.inf) <= _MOST_GAIN for x in caps
    ):
        graph = Pass(Rules({"tanh": [_by_its_definition]}))(graph)
    score, *gradient = Pass(_scalings)(graph).results
    return of._replace(
        score=Function.of(arguments, score),
        gradient=Function.of(graph.parameters, *gradient) if gradient else None,
    )


def _is_normal(number: float) -> bool:
    return 2.0**-100 < abs(number) < 2.0**100


@_scalings("divide")
def _by_the_reciprocal(out: Value, x: Value, divisor: Value) -> Value | None:
    """A division would keep a whole tile of the divisor."""
    number = float(ops.scalar_of(divisor) or 0)
    return x * (1 / number) if out.dtype is F32 and _is_normal(number) else None


@_scalings("multiply")
def _in_one_step(out: Value, x: Value, factor: Value) -> Value | None:
    """A first factor below 1 cannot overflow."""
    if out.dtype is not F32 or x.op != "multiply":
        return None
    first, second = (float(ops.scalar_of(each) or 0) for each in (x.operands[1], factor))
    return (
        x.operands[0] * (first * second) if abs(first) < 1 and _is_normal(first * second) else None
    )


def _by_its_definition(out: Value, x: Value) -> Value:
    """This takes a third of the instructions. Near zero, only its absolute error is small."""
    power = ops.apply("exponential", ops.minimum(x * 2, 40))
    return (power - 1) / (power + 1)


def _gains(score: Value, beta: float) -> dict[Value, float]:
    """Returns the most that the exponent moves, for each unit by which a node does."""
    gains = collections.defaultdict(float, {score: beta})
    for node in reversed(ancestors([score])):
        for i, x in enumerate(node.operands):
            gains[x] += gains[node] and gains[node] * _slope(node, i)
    return dict(gains)


def _slope(node: Value, operand: int) -> float:
    if node.op in ("add", "subtract", "negate", "select", "maximum", "minimum"):
        return 1
    if node.op == "multiply" and (factor := ops.scalar_of(node.operands[1 - operand])):
        return abs(float(factor))
    if node.op == "divide" and (divisor := ops.scalar_of(node.operands[1])):
        return 1 / abs(float(divisor))
    return math.inf
