"""The instructions that `codegen.tiles.instructions` selects, on tiles and on scalars."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.tiles.instructions import expansion_of, needs_a_vector
from xla_lowering.codegen.tiles.mlir.text import Name, Text, listed, mlir_type
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, I8, DType
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Type, Value

# On floats, and on integers.
_BINARY = {
    "add": ("addf", "addi"),
    "subtract": ("subf", "subi"),
    "multiply": ("mulf", "muli"),
    "divide": ("divf", "divsi"),
    "maximum": ("maximumf", "maxsi"),
    "minimum": ("minimumf", "minsi"),
    "eq": ("cmpf oeq,", "cmpi eq,"),
    "lt": ("cmpf olt,", "cmpi slt,"),
    "le": ("cmpf ole,", "cmpi sle,"),
    "and": ("", "andi"),
    "or": ("", "ori"),
    "xor": ("", "xori"),
    "shift_right_arithmetic": ("", "shrsi"),
}
_UNARY = {"abs": "absf", "exponential": "exp", "log": "log", "sqrt": "sqrt", "erf": "erf"}
_UNARY |= {"near_sine": "sin", "near_cosine": "cos"}
_SHORTEST = (32,)  # A tile of any type is aligned at this length.


def pointwise(text: Text, node: Value, operands: Sequence[Name]) -> Name:
    """A uniform operand comes as its scalar."""
    graph = expansion_of(node).graph
    names = dict(zip(graph.parameters, operands))
    for x in graph.nodes:
        if x.op == "constant":
            names[x] = text.constant(ops.scalar_of(x), x.dtype)
        elif x.op == "view":
            names[x] = broadcast(text, names[x.base], node.shape)
        elif x.op != "parameter":
            write = _on_a_vector if needs_a_vector(x) else _instruction
            names[x] = write(text, x, *map(names.__getitem__, x.operands))
    return names[graph.results[0]]


def broadcast(text: Text, x: Name, shape: Shape, axes: Sequence[int] = ()) -> Name:
    if x.type.shape == shape:
        return x
    if x.type.dtype is BOOL:  # A mask's rows are bits, which do not start at aligned places.
        ones = _select(text, x, *(_full(text, x.type.shape, n, F32) for n in (1, 0)))
        return _binary(text, "lt", _full(text, shape, 0, F32), broadcast(text, ones, shape, axes))
    if not x.type.shape:
        return text.fill(x, shape)
    of = Type(x.type.dtype, shape)
    return text.structured("linalg.broadcast", [x], of, f"dimensions = {list(axes)}")


def _full(text: Text, shape: Shape, number: int, dtype: DType) -> Name:
    return broadcast(text, text.constant(number, dtype), shape)


def _on_a_vector(text: Text, node: Value, *scalars: Name) -> Name:
    """The vendor's compiler would undo a fill, and convert the scalar with the wrong rounding."""

    def tile_of(x: Name) -> Name:
        tile = text.empty(Type(x.type.dtype, _SHORTEST))
        return text.define(
            f"tensor.insert {x} into {tile}[{text.index(0)}] : {tile.mlir_type}", tile.type
        )

    tile = _instruction(text, node, *map(tile_of, scalars))
    return text.run_of(tile, 0, ())


def _instruction(text: Text, node: Value, x: Name, *others: Name) -> Name:
    of = Type(node.dtype, x.type.shape)
    if node.op in _BINARY:
        return _binary(text, node.op, x, *others)
    if node.op in _UNARY:
        return text.define(f"math.{_UNARY[node.op]} {listed([x])}", of)
    if node.op == "select":
        return _select(text, x, *others)
    if node.op == "cast":
        return _cast(text, x, of, node.attrs["rounding"])
    if node.op == "not" and of.shape:
        return text.structured("hfusion.elemwise_unary {fun = #hfusion.unary_fn<vnot>}", [x], of)
    if node.op == "not":
        return _binary(text, "xor", x, text.constant(-1, of.dtype))
    assert node.op == "bitcast", node
    if x.mlir_type == mlir_type(of):
        return x._replace(type=of)
    return text.define(f"arith.bitcast {listed([x])} to {mlir_type(of)}", of)


def _binary(text: Text, op: str, a: Name, b: Name) -> Name:
    opcode = _BINARY[op][not a.type.dtype.is_float]
    of = Type(BOOL, a.type.shape) if "cmp" in opcode else a.type
    return text.define(f"arith.{opcode} {a}, {listed([b])}", of)


def _select(text: Text, mask: Name, a: Name, b: Name) -> Name:
    types = f"{mask.mlir_type}, {a.mlir_type}" if a.type.shape else a.mlir_type
    return text.define(f"arith.select {mask}, {a}, {b} : {types}", a.type)


def _cast(text: Text, x: Name, of: Type, rounding: str) -> Name:
    """The vendor would drop an `arith.truncf` that an `arith.extf` follows, and its rounding."""
    old, new = x.type.dtype, of.dtype
    if old is BOOL:
        return text.define(f"arith.extui {listed([x])} to {mlir_type(of)}", of)
    if not of.shape:
        of_integers = "extsi" if new.bits > old.bits else "trunci"
        op = "sitofp" if new is F32 else "fptosi" if old is F32 else of_integers
        return text.define(f"arith.{op} {listed([x])} to {mlir_type(of)}", of)
    mode = "truncwithoverflow" if rounding == "wrap" else rounding
    how = f"cast = #hfusion.type_fn<cast_signed>, round_mode = #hfusion.round_mode<{mode}>"
    result = text.structured(f"hfusion.cast {{{how}}}", [x], of)
    if new is I8:  # Or it spends eight instructions on wrapping what is in range.
        text.write(f'annotation.mark {result} {{overflow_mode = "saturate"}} : {result.mlir_type}')
    return result
