"""One step of the grid, in the ops that the writer has."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from xla_lowering.codegen import fusion
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.instructions import POINTWISE, fits_a_lane, has_instructions
from xla_lowering.codegen.tiling.reductions import combines
from xla_lowering.decompose.tables import canonicalises, decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS, I32, I64
from xla_lowering.ir.graph import Graph, parameter
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.pallas import BlockSpec, PallasCall
from xla_lowering.ir.starts import clamp_start
from xla_lowering.ir.value import Rules, Type, Value

_SLICES = "dynamic_slice", "dynamic_update_slice"
_WHOLE = *_SLICES, "mulhi", "scatter"  # These are not decomposed.
_STRUCTURE = {"parameter", "result", "case", "repeat"}
_MOVES = {"view", "iota", "concatenate", "take", *_SLICES}
_WORDS = {"while": "a while_loop", "scatter": "a store with a stride or at an array of indices"}

folds = Rules()


@dataclasses.dataclass(frozen=True)
class Step:
    """Its state is the outputs' blocks, and then the scratch."""

    grid: Shape
    inputs: int
    specs: Sequence[BlockSpec]  # Of the outputs.
    # From the place in the grid, the whole inputs and the state, to the next state and the starts
    # of the outputs' blocks.
    graph: Graph

    @property
    def ids(self) -> Sequence[Value]:
        return self.graph.parameters[: len(self.grid)]

    @property
    def arrays(self) -> Sequence[Value]:
        return self.graph.parameters[len(self.grid) : len(self.grid) + self.inputs]

    @property
    def state(self) -> Sequence[Value]:
        return self.graph.parameters[len(self.grid) + self.inputs :]

    @property
    def following(self) -> Sequence[Value]:
        return self.graph.results[: len(self.state)]

    def corner(self, output: int) -> Sequence[Value]:
        first = len(self.state) + sum(len(x.squeezed) for x in self.specs[:output])
        return self.graph.results[first : first + len(self.specs[output].squeezed)]

    def block_shape(self, output: int) -> Shape:
        return self.specs[output].unsqueezed(self.state[output].shape, 1)


def step_of(call: PallasCall) -> Step:
    if 0 in call.grid or not all(x.size for x in call.refs):
        raise Refusal("it has an empty grid or an empty block")
    if any(x is not y for x, y in zip(call.step.results[: call.inputs], call.refs)):
        raise Refusal("it writes to the ref of an input")
    ids = [parameter(Type(I32, ())) for _ in call.grid]
    place = [x if n > 1 else ops.constant(0, I32) for x, n in zip(ids, call.grid)]
    arrays = [parameter(call.padded_type(i)) for i in range(call.inputs)]
    state = [parameter(x.type) for x in call.refs[call.inputs :]]
    corners = call.corners(place, arrays)
    blocks = [call.block_of(i, x, corners[i]) for i, x in enumerate(arrays)]
    following = call.step(*place, *blocks, *state)[call.inputs :]
    starts = [start for corner in corners[call.inputs :] for start in corner]
    graph = _lowered(Graph((*ids, *arrays, *state), (*following, *starts)))
    _check(graph)
    return Step(call.grid, call.inputs, call.specs[call.inputs :], graph)


def _lowered(graph: Graph) -> Graph:
    """A slice at a place that varies stays whole, since it may be a load or a store."""
    canonical = canonicalises.unless(lambda x: x.op == "dot_general")
    rules = folds.then(canonical, decomposes.unless(lambda x: x.op in _WHOLE))
    return Pass(rules)(fusion.prepare(Pass(rules)(graph)))


@folds("dynamic_slice")
def _at_a_known_place(out: Value, x: Value, *starts: Value) -> Value | None:
    limits = (n - size for n, size in zip(x.shape, out.shape))
    corner = [ops.scalar_of(clamp_start(*each, I64)) for each in zip(starts, limits)]
    if None in corner:
        return None
    return x[tuple(slice(int(at), int(at) + n) for at, n in zip(corner, out.shape))]


@folds("power")
def _power(out: Value, x: Value, y: Value) -> Value | None:
    """Its relative error is |y log x| roundings of float32, so other kernels leave it alone."""
    if out.dtype not in FLOATS or ops.scalar_of(y) in (1, 2):
        return None
    x, y = x.astype(F32), y.astype(F32)
    is_one = y.eq(0) | x.eq(1) | (x.eq(-1) & abs(y).eq(math.inf))
    size = ops.select(is_one, 1, ops.apply("exponential", y * ops.apply("log", abs(x))))
    is_whole, is_even = (ops.apply("floor", each).eq(each) for each in (y, y * 0.5))
    signed = ops.select((x.bitcast(I32) < 0) & is_whole & ~is_even, -size, size)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return ops.select(is_complex, math.nan, signed).astype(out.dtype)


def _is_possible(node: Value) -> bool:
    if "regions" in node.attrs:
        return node.op in _STRUCTURE
    if not node.size or not (fits_a_lane(node.dtype) or (node.dtype, node.size) == (I64, 1)):
        return False
    if node.op in POINTWISE:
        return has_instructions(node)
    if node.op in ("reduce", "arg_reduce", "scan"):
        return combines(node)
    if node.op == "matmul":
        return node.dtype in FLOATS
    return node.op in _STRUCTURE | _MOVES or (node.op == "constant" and node.size == 1)


def _described(node: Value) -> str:
    values = [x for x in (*node.operands, node) if "outputs" not in x.attrs]
    types = " and ".join(dict.fromkeys(x.dtype.numpy.name for x in values))
    if node.op == "constant" and node.size > 1:
        return f"a table of {types}"
    return f"`{node.op}` of {types}" if node.operands else f"values of {types}"


def _check(graph: Graph) -> None:
    for node in sorted(graph.nodes, key=lambda x: x.op not in _WORDS):
        if not _is_possible(node):
            raise Refusal(f"no kernel has {_WORDS.get(node.op) or _described(node)}")
    for region in graph.regions:
        _check(region)
