"""An elementwise function, as an attribute. Unlike a graph, it equals one with the same steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value, aligned, make


class Step(NamedTuple):
    op: str
    dtype: DType
    operands: tuple[int, ...]  # Each counts through the arguments, and then through the steps.
    attrs: tuple[tuple[str, Any], ...]


class Function(NamedTuple):
    steps: tuple[Step, ...]
    result: int

    @staticmethod
    def of(parameters: Sequence[Value], result: Value) -> Function:
        """Returns the function that a graph of scalars computes."""
        nodes = ancestors([result], stop=set(parameters))
        numbers = {x: i for i, x in enumerate([*parameters, *nodes])}
        steps = [
            Step(x.op, x.dtype, tuple(numbers[y] for y in x.operands), tuple(x.attrs.items()))
            for x in nodes
        ]
        return Function(tuple(steps), numbers[result])

    def __call__(self, *arguments: Value) -> Value:
        """The arguments broadcast, and the result has the shape of the first."""
        values = list(arguments)
        for op, dtype, numbers, attrs in self.steps:
            operands = aligned([values[i] for i in numbers], dtype) if numbers else []
            values.append(
                make(op, operands, dtype, operands[0].shape if numbers else (), **dict(attrs))
            )
        return values[self.result].broadcast_to(arguments[0].shape)
