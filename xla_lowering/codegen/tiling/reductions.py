"""Reductions and scans of tiles. They combine in float32 or int32, whatever their type."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.tiles import language
from xla_lowering.codegen.tiles.conversions import working_type
from xla_lowering.codegen.tiles.instructions import fits_a_lane
from xla_lowering.codegen.tiles.language import Extent
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, I32, U32
from xla_lowering.ir.value import Value

State = Sequence[Value]
_ON_BOOLEANS = {"and": "minimum", "or": "maximum"}
_INFINITY = 0x7F800000


def combines(node: Value) -> bool:
    """Whether the vector unit can do this reduction or scan."""
    dtype, kind = node.operands[0].dtype, node.attrs["kind"]
    if dtype is BOOL:
        return kind != "xor"
    return fits_a_lane(dtype) and kind in ("add", "multiply", "maximum", "minimum")


def in_use(extent: Extent) -> Value:
    """Returns a mask of the places that count. Floats are the cheaper to compare."""
    count = language.address(extent.used).astype(I32).astype(F32)
    return ops.iota([extent.size], 0, F32) < count


class Fold:
    """A state has a running result for each place in the tile."""

    def __init__(self, node: Value) -> None:
        self.node, self.given = node, node.operands[0].dtype
        self.kind = _ON_BOOLEANS.get(node.attrs["kind"], node.attrs["kind"])
        self.dtype = {BOOL: F32, U32: I32}.get(self.given, working_type(self.given))
        # With the top bit flipped, unsigned integers order as signed ones do.
        is_ordered = self.kind in ("maximum", "minimum")
        self._flip = I32.lowest if self.given is U32 and is_ordered else 0

    @property
    def identity(self) -> State:
        return [ops.constant(ops.identity(self.kind, self.dtype), self.dtype)]

    def state(self, x: Value, column: Value) -> State:
        """Returns that of one element."""
        x = x.astype(self.dtype)
        return [x + self._flip if self._flip else x]

    def combine(self, earlier: State, later: State) -> State:
        return [ops.apply(self.kind, *earlier, *later)]

    def step(self, earlier: State, later: State) -> State:
        """As `combine`, where all the later columns follow the earlier."""
        return self.combine(earlier, later)

    def reduce(self, state: State, axis: int) -> State:
        return [ops.reduce(state[0], self.kind, [axis])]

    def result(self, state: State) -> Value:
        (x,) = state
        if self.given is BOOL:
            return x > 0
        return (x + self._flip if self._flip else x).astype(self.given)


class Search(Fold):
    """The greatest key so far, and its column. Both zeros have one key, and NaN the greatest."""

    @property
    def identity(self) -> State:
        return [ops.constant(I32.lowest, I32), ops.constant(I32.highest, I32)]

    def state(self, x: Value, column: Value) -> State:
        (x,) = super().state(x, column)
        if x.dtype is I32:
            return [x if self.kind == "maximum" else ~x, column]
        size = ops.minimum(abs(x).bitcast(I32), _INFINITY + 1)
        return [ops.select(x < 0 if self.kind == "maximum" else x > 0, -size, size), column]

    def combine(self, earlier: State, later: State) -> State:
        best = ops.maximum(earlier[0], later[0])
        columns = [
            ops.select(key.eq(best), column, I32.highest) for key, column in (earlier, later)
        ]
        return [best, ops.minimum(*columns)]

    def step(self, earlier: State, later: State) -> State:
        best = ops.maximum(earlier[0], later[0])
        return [best, ops.select(best.eq(earlier[0]), earlier[1], later[1])]

    def reduce(self, state: State, axis: int) -> State:
        keys, columns = state
        best = ops.reduce(keys, "maximum", [axis])
        spread = best.reshape(*ops.with_extent(keys.shape, axis, 1))
        return [
            best,
            ops.reduce(ops.select(keys.eq(spread), columns, I32.highest), "minimum", [axis]),
        ]

    def result(self, state: State) -> Value:
        best, column = state  # If no key beat the identity, all are equal.
        return ops.select(best.eq(I32.lowest), 0, column).astype(self.node.dtype)


def reduction_for(node: Value) -> Fold:
    return (Search if node.op == "arg_reduce" else Fold)(node)


def scanned(x: Value, kind: str, axis: int, length: int, reverse: bool) -> Value:
    """Each step combines every element with one that is twice as far back as in the last step."""
    if x.rank == 2 and axis == 0 and not x.layout.strides[1]:
        # Only one column is on the chip, and a slice of that would not be aligned.
        return scanned(x[:, 0], kind, 0, length, reverse)[:, None].broadcast_to(x.shape)
    step_of = _along_lanes if axis == x.rank - 1 else _along_rows
    for power in range((length - 1).bit_length()):
        x = step_of(x, kind, -(1 << power) if reverse else 1 << power)
    return x


def _along_rows(x: Value, kind: str, distance: int) -> Value:
    combined = ops.apply(kind, x[: -abs(distance)], x[abs(distance) :])
    return ops.concatenate(
        [x[:distance], combined] if distance > 0 else [combined, x[distance:]], 0
    )


def _along_lanes(x: Value, kind: str, distance: int) -> Value:
    width = x.shape[-1]
    lanes = ops.iota([width], 0) - distance
    there = ops.clamp(lanes, 0, width - 1)
    return ops.select(there.eq(lanes), ops.apply(kind, in_each_row(x, there), x), x)


def in_each_row(x: Value, lanes: Value) -> Value:
    """Returns `x[..., lanes]`."""
    starts = ops.iota((x.shape[0], 1), 0) * x.shape[1] if x.rank == 2 else 0
    return language.gather(x, lanes + starts)
