"""An elementwise op on tiles, as the instructions that the vector unit runs for it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable

from xla_lowering.codegen.tiles import conversions, floats, integers  # noqa: F401
from xla_lowering.codegen.tiles.rules import is_uniform, selects
from xla_lowering.ir.dtypes import BOOL, FLOATS, I64, DType
from xla_lowering.ir.graph import Graph, parameter
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import COMPARISONS, ELEMENTWISE, SHIFTS, Type, Value, make

POINTWISE = ELEMENTWISE | {"mulhi", "cast"}
SHAPE = (2,)  # In an expansion this stands for the tile's, whatever that is.

_ON_ANY_TYPE = {"add", "subtract", "multiply", "negate", "abs", "maximum", "minimum", "select"}
_ON_ANY_TYPE |= COMPARISONS | {"and", "or", "xor", "not"}
_ON_32_BITS = SHIFTS | {"divide", "remainder", "convert", "bitcast", "mulhi"}
_ON_FLOATS = {"sqrt", "rsqrt", "is_finite", "tanh", "erf", "sine", "cosine"}
_ON_FLOATS |= {"exponential", "exponential_minus_one", "log", "log_plus_one"}
_ON_FLOATS |= {"floor", "ceil", "round_nearest_even"}

# These take a scalar from a register. For any other, the vendor fills a tile with it.
# Later releases take one for `select` too, but 1.0.0 does not.
_WITH_A_SCALAR = {"add", "multiply", "maximum", "minimum", "shift_right_arithmetic"}
# What the vendor expands itself: into so many instructions, with so many tiles between them.
_ROUTINES = {"erf": (26, 4), "near_sine": (30, 5), "near_cosine": (30, 5)}


def fits_a_lane(dtype: DType) -> bool:
    return dtype.acl is not None and dtype.bits <= 32


def has_instructions(node: Value) -> bool:
    """Only the scalar unit has int64. The vector unit can convert it, and has no float64."""
    types = {x.dtype for x in (node, *node.operands)}
    if I64 in types:
        if node.op == "convert":
            return {dtype.name for dtype in types} == {"i32", "i64"}
        return node.size == 1 and node.op in _ON_ANY_TYPE and types <= {I64, BOOL}
    if not all(map(fits_a_lane, types)):
        return False
    if node.op == "mulhi":
        return node.dtype.name == "ui32"
    is_of_floats = node.op in _ON_FLOATS and node.operands[0].dtype in FLOATS
    return is_of_floats or node.op in _ON_ANY_TYPE or node.op in _ON_32_BITS


def needs_a_vector(instruction: Value) -> bool:
    """Whether it is on scalars, and yet the scalar unit lacks it."""
    if instruction.shape:
        return False
    if instruction.op != "cast":
        return instruction.op in _ROUTINES or instruction.op in ("exponential", "log", "sqrt")
    old, new = instruction.operands[0].dtype, instruction.dtype
    is_rounded = old.is_float and instruction.attrs["rounding"] != "trunc"
    return is_rounded or (min(old.bits, new.bits) < 32 and (old.is_float or new.is_float))


@dataclasses.dataclass(frozen=True)
class Expansion:
    """Its graph has a parameter for each operand: a scalar, for one that is uniform."""

    graph: Graph

    @functools.cached_property
    def _on_tiles(self) -> list[Value]:
        free = "parameter", "view", "bitcast"
        return [x for x in self.graph.nodes if x.shape and x.op not in free]

    @functools.cached_property
    def instructions(self) -> int:
        return sum(_ROUTINES.get(x.op, (1,))[0] for x in self._on_tiles)

    @functools.cached_property
    def on_scalars(self) -> list[Value]:
        free = "parameter", "constant", "bitcast"
        return [x for x in self.graph.nodes if not x.shape and x.op not in free]

    @functools.cached_property
    def filled(self) -> list[Value]:
        """The scalars that need a tile of their own."""
        needing = [x for x in self._on_tiles if x.op not in _WITH_A_SCALAR]
        return list({y.base: None for x in needing for y in x.operands if is_uniform(y)})

    @functools.cached_property
    def scratch(self) -> float:
        """The most bytes for each element that lie between its operands and its result."""
        last_use = {_unaliased(y): x for x in self._on_tiles for y in x.operands}
        live, most = set[Value](), 0.0
        for x in self._on_tiles:
            own = _ROUTINES.get(x.op, (0, 0))[1] * 4 + (x in last_use) * x.dtype.bits / 8
            most = max(most, own + sum(y.dtype.bits / 8 for y in live))
            live = {y for y in (*live, x) if last_use.get(y, x) is not x}
        return most


def _unaliased(x: Value) -> Value:
    return x.operands[0] if x.op == "bitcast" else x


def expansion_of(node: Value) -> Expansion:
    def signature(x: Value) -> Hashable:
        is_scalar = not x.base.shape
        return x.dtype, is_scalar, x.base.attrs.get("data") if is_scalar else None

    operands, attrs = tuple(map(signature, node.operands)), tuple(node.attrs.items())
    return _expansion(node.op, node.dtype, bool(node.shape), operands, attrs)


@functools.lru_cache(4096)
def _expansion(op: str, dtype: DType, is_tile: bool, operands: tuple, attrs: tuple) -> Expansion:
    shape = SHAPE if is_tile else ()
    parameters = [parameter(Type(of, () if is_scalar else shape)) for of, is_scalar, _ in operands]
    given = [
        (x if data is None else make("constant", [], x.dtype, (), data=data)).broadcast_to(shape)
        for x, (*_, data) in zip(parameters, operands)
    ]
    result = make(op, given, dtype, shape, **dict(attrs))
    return Expansion(Pass(selects)(Graph(tuple(parameters), (result,))))
