"""A group as MLIR in the dialects that the vendor's compiler reads: linalg and hfusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.fusion.group import Group
from xla_lowering.hfusion.axes import Axes, axes_of_values
from xla_lowering.hfusion.instructions import selects
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, DType
from xla_lowering.ir.graph import rewrite
from xla_lowering.ir.value import Value, building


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


class _Name(NamedTuple):
    name: str
    type: str


def _element(dtype: DType) -> str:
    return dtype.name.removeprefix("u")


def _tensor(dtype: DType, axes: Axes) -> str:
    return f"tensor<{''.join(f'{axis.extent}x' for axis in axes)}{_element(dtype)}>"


def _listed(operands: Sequence[_Name]) -> str:
    names, types = zip(*operands)
    return f"{', '.join(names)} : {', '.join(types)}"


class _Body:
    def __init__(self, axes: dict[Value, Axes]) -> None:
        self._axes = axes
        self.lines: list[str] = []
        self.names: dict[Value, _Name] = {}

    def _define(self, text: str, of: str) -> _Name:
        self.lines.append(f"  %{len(self.lines)} = {text}")
        return _Name(f"%{len(self.lines) - 1}", of)

    def _scalar(self, number: object, dtype: DType) -> _Name:
        bits = int.from_bytes(ops.constant(number, dtype).attrs["data"], "little")
        literal = str(bool(bits)).lower() if dtype is BOOL else f"{bits:#x} : {_element(dtype)}"
        return self._define(f"arith.constant {literal}", _element(dtype))

    def _apply(
        self,
        op: str,
        inputs: Sequence[_Name],
        like: Value,
        tail: str = "",
        out: _Name | None = None,
    ) -> _Name:
        of = _tensor(like.dtype, self._axes[like])
        out = out or self._define(f"tensor.empty() : {of}", of)
        text = f"{op} ins({_listed(inputs)}) outs({_listed([out])}) {tail or f'-> {of}'}"
        return self._define(text, of)

    def _fill(self, number: object, like: Value) -> _Name:
        return self._apply("linalg.fill", [self._scalar(number, like.dtype)], like)

    def _dimensions(self, larger: Value, smaller: Value) -> str:
        extra = [i for i, axis in enumerate(self._axes[larger]) if axis not in self._axes[smaller]]
        return f"dimensions = {extra}"

    def compute(self, node: Value) -> _Name:
        if (number := ops.scalar_of(node)) is not None:
            return self._fill(number, node)
        x, inputs = node.operands[0], [self.names[each] for each in node.operands]
        if node.op in ("view", "bitcast") and inputs[0].type == _tensor(
            node.dtype, self._axes[node]
        ):
            return inputs[0]
        if node.op == "view":
            return self._apply("linalg.broadcast", inputs, node, self._dimensions(node, x))
        if node.op == "reduce":
            kind = node.attrs["kind"]
            op = f"linalg.reduce {{ arith.{_COMBINERS[kind][node.dtype.is_integer]} }}"
            start = self._fill(ops.identity(kind, node.dtype), node)
            return self._apply(op, inputs, node, self._dimensions(x, node), start)
        if node.op == "convert":
            sign = "unsigned" if x.dtype.kind == "u" else "signed"
            return self._apply(_cast("rint", sign), inputs, node)
        if node.op == "shift_right":
            inputs.append(self._scalar(node.attrs["count"], node.dtype))
        return self._apply(_INSTRUCTIONS[node.op], inputs, node)


def source_of(group: Group) -> str:
    """A function of the group's parameters. It is the same text for groups that do the same."""
    (nest,) = group.nests
    graph = rewrite(group.graph, selects)
    axes = axes_of_values(graph, nest.domain)
    body = _Body(axes)
    for i, x in enumerate(graph.parameters):
        body.names[x] = _Name(f"%arg{i}", _tensor(x.dtype, axes.get(x, ())))
    parameters = ", ".join(": ".join(each) for each in body.names.values())
    with building():
        for node in graph.nodes:
            if node.op != "parameter":
                body.names[node] = body.compute(node)
    results = [body.names[x] for x in graph.results]
    return "\n".join(
        [
            f"func.func @kernel({parameters}) -> ({', '.join(x.type for x in results)})",
            "    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {",
            *body.lines,
            f"  return {_listed(results)}",
            "}\n",
        ]
    )
