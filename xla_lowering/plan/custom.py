"""The steps of the user's own kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_lowering import program
from xla_lowering.ir import dtypes
from xla_lowering.ir.value import Value
from xla_lowering.program import Span
from xla_lowering.select.library import FORMAT_ND
from xla_lowering.target import Engine, Kernel

# By rank: NCL, NCHW and NCDHW. torch_npu passes these, so every operator has been run with them.
_FORMATS = {3: 47, 4: 0, 5: 30}


def custom_step(
    node: Value, source: str, inputs: Sequence[Span], outputs: Sequence[Span]
) -> program.Step:
    attrs, inputs = node.attrs, list(inputs)
    for output, operand in attrs["in_place"]:
        inputs[operand] = outputs[output]
    written = ", ".join(str(of) for of in attrs["outputs"] if of.dtype is not dtypes.TOKEN)
    traffic = sum(span.nbytes for span in (*inputs, *outputs))
    name = attrs.get("operator") or attrs["target"]
    work = program.Work(written, Kernel(name, Engine.VECTOR, traffic, 0))
    if node.op == "handler":
        given, wanted = (
            tuple(program.Array(kind, shape, span) for (kind, shape), span in zip(arrays, spans))
            for arrays, spans in zip(attrs["arrays"], (inputs, outputs))
        )
        return program.HandlerCall(source, name, attrs["attributes"], given, wanted, work)

    def placed(argument: Any) -> Any:
        if not isinstance(argument, program.Place):
            return tuple(map(placed, argument)) if type(argument) is tuple else argument
        is_output, index, (dtype, shape) = argument
        span, strides = (outputs if is_output else inputs)[index], [1] * len(shape)
        for axis in reversed(range(1, len(shape))):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        format = _FORMATS.get(len(shape), FORMAT_ND)
        return program.Tensor(span, dtypes.on_card(dtype), format, 0, shape, tuple(strides))

    return program.UserCall(source, name, attrs["types"], placed(attrs["arguments"]), work)
