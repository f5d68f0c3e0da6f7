"""A group as MLIR in the dialects that the vendor's compiler reads: linalg and hfusion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xla_lowering.codegen.fusion.costs import Costs
from xla_lowering.codegen.fusion.group import Group
from xla_lowering.codegen.hfusion.axes import Placed, place
from xla_lowering.codegen.hfusion.instructions import selects
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, DType
from xla_lowering.ir.graph import reachable
from xla_lowering.ir.rewrite import Pass


def _elementwise(dialect: str, arity: str, **functions: str) -> dict[str, str]:
    form = f"{dialect}.elemwise_{arity} {{fun = #{dialect}.{arity}_fn<%s>}}"
    return {op: form % function for op, function in functions.items()}


def _cast(rounding: str, sign: str = "signed") -> str:
    how = f"cast = #hfusion.type_fn<cast_{sign}>, round_mode = #hfusion.round_mode<{rounding}>"
    return f"hfusion.cast {{{how}}}"


_INSTRUCTIONS = {
    **_elementwise("linalg", "unary", abs="abs", exponential="exp", log="log"),
    **_elementwise("linalg", "binary", add="add", subtract="sub", multiply="mul", divide="div"),
    **_elementwise("linalg", "binary", maximum="max_signed", minimum="min_signed"),
    **_elementwise("hfusion", "unary", sqrt="sqrt", erf="erf", **{"not": "vnot"}),
    **_elementwise("hfusion", "unary", near_sine="sin", near_cosine="cos"),
    **_elementwise("hfusion", "binary", **{op: f"v{op}" for op in ("and", "or", "xor")}),
    **_elementwise("hfusion", "binary", shift_right="shrsi"),
    **{
        op: f"hfusion.compare {{compare_fn = #hfusion.compare_fn<v{op}>}}"
        for op in ("eq", "ne", "lt", "le")
    },
    "select": "hfusion.select",
    "bitcast": "hfusion.bitcast",
    "truncate": _cast("trunc"),
}
# On floats, and on integers.
_COMBINERS = {
    "add": ("addf", "addi"),
    "maximum": ("maximumf", "maxsi"),
    "minimum": ("minimumf", "minsi"),
}


class Source(NamedTuple):
    text: str  # The same for groups that do the same.
    reads: tuple[int, ...]  # For each parameter of the function, which of the group's it is.
    # (result, parameter), where each tile of the one is computed from that tile of the other.
    follows: tuple[tuple[int, int], ...]
    instructions: int  # Over all the elements.


class _Name(NamedTuple):
    name: str
    type: str


def _element(dtype: DType) -> str:
    return dtype.name.removeprefix("u")


def _tensor(x: Placed) -> str:
    return f"tensor<{''.join(f'{axis.extent}x' for axis in x.axes)}{_element(x.node.dtype)}>"


def _listed(operands: Sequence[_Name]) -> str:
    names, types = zip(*operands)
    return f"{', '.join(names)} : {', '.join(types)}"


def _dimensions(larger: Placed, smaller: Placed) -> str:
    return f"dimensions = {[i for i, axis in enumerate(larger.axes) if axis not in smaller.axes]}"


class _Body:
    def __init__(self, parameters: Sequence[Placed]) -> None:
        self.lines: list[str] = []
        self.names = {x: _Name(f"%arg{i}", _tensor(x)) for i, x in enumerate(parameters)}

    def _define(self, text: str, of: str) -> _Name:
        self.lines.append(f"  %{len(self.lines)} = {text}")
        return _Name(f"%{len(self.lines) - 1}", of)

    def _scalar(self, number: Any, dtype: DType) -> _Name:
        bits = int.from_bytes(np.asarray(number, dtype.numpy).tobytes(), "little")
        literal = str(bool(bits)).lower() if dtype is BOOL else f"{bits:#x} : {_element(dtype)}"
        return self._define(f"arith.constant {literal}", _element(dtype))

    def _apply(
        self, op: str, inputs: list[_Name], x: Placed, tail: str = "", out: _Name | None = None
    ) -> _Name:
        of = _tensor(x)
        out = out or self._define(f"tensor.empty() : {of}", of)
        text = f"{op} ins({_listed(inputs)}) outs({_listed([out])}) {tail or f'-> {of}'}"
        return self._define(text, of)

    def _fill(self, number: Any, x: Placed) -> _Name:
        return self._apply("linalg.fill", [self._scalar(number, x.node.dtype)], x)

    def _count(self, x: Placed) -> _Name:
        extents = [axis.extent for axis in x.axes]
        numbers = 0, *(math.prod(extents[i + 1 :]) for i in range(len(extents)))
        zero, *strides = (self._define(f"arith.constant {n} : index", "").name for n in numbers)
        of = _tensor(x)
        out = _listed([self._define(f"tensor.empty() : {of}", of)])
        how = f"offset[{zero}] strides[{', '.join(strides)}]"
        return self._define(f"hfusion.arange {how} outs({out}) -> {of}", of)

    def name_of(self, x: Placed) -> _Name:
        """A constant is written where it is read."""
        number = ops.scalar_of(x.node)
        return self.names[x] if number is None else self._fill(number, x)

    def compute(self, x: Placed) -> _Name:
        if x.node.op == "iota":
            return self._count(x)
        node, operand, inputs = x.node, x.operands[0], list(map(self.name_of, x.operands))
        if node.op in ("view", "bitcast") and inputs[0].type == _tensor(x):
            return inputs[0]
        if node.op == "view":
            return self._apply("linalg.broadcast", inputs, x, _dimensions(x, operand))
        if node.op == "reduce":
            kind = node.attrs["kind"]
            op = f"linalg.reduce {{ arith.{_COMBINERS[kind][node.dtype.is_integer]} }}"
            start = self._fill(ops.identity(kind, node.dtype), x)
            return self._apply(op, inputs, x, _dimensions(operand, x), start)
        if node.op == "convert":
            sign = "unsigned" if operand.node.dtype.kind == "u" else "signed"
            return self._apply(_cast("rint", sign), inputs, x)
        if node.op == "rounded":
            return self._apply(_cast(node.attrs["mode"]), inputs, x)
        if node.op == "shift_right":
            inputs.append(self._scalar(node.attrs["count"], node.dtype))
        return self._apply(_INSTRUCTIONS[node.op], inputs, x)


def source_of(group: Group, costs: Costs) -> Source:
    (nest,) = group.nests
    graph = Pass(selects.then(decomposes))(group.graph)
    everything, results = place(graph, nest.domain)
    parameters = [x for x in everything if x.node.op == "parameter"]
    body = _Body(parameters)
    computed = [x for x in everything if x not in body.names and ops.scalar_of(x.node) is None]
    for x in computed:
        body.names[x] = body.compute(x)
    returned = list(map(body.name_of, results))
    signature = ", ".join(": ".join(body.names[x]) for x in parameters)
    lines = [
        f"func.func @kernel({signature}) -> ({', '.join(x.type for x in returned)})",
        "    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {",
        *body.lines,
        f"  return {_listed(returned)}",
        "}\n",
    ]
    origins = [reachable([x.node]) if x.node.size == nest.domain.size else () for x in results]
    return Source(
        "\n".join(lines),
        tuple(graph.parameters.index(x.node) for x in parameters),
        tuple(
            (j, i)
            for j, origin in enumerate(origins)
            for i, x in enumerate(parameters)
            if x.node in origin and x.axes == results[j].axes
        ),
        sum(costs.of(x.node) * max(y.node.size for y in (x, *x.operands)) for x in computed),
    )
