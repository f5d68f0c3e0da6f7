"""Which nodes may join a group, and what they cost there."""

from __future__ import annotations

import math

from xla_lowering.codegen.fusion.group import (
    ACTIVATIONS,
    REDUCTIONS,
    ROWWISE,
    SCATTERS,
    indexed_axis,
)
from xla_lowering.codegen.tiles import instructions
from xla_lowering.codegen.tiles.instructions import expansion_of, fits_a_lane, has_instructions
from xla_lowering.codegen.tiling.dimensions import LONGEST_TABLE
from xla_lowering.codegen.tiling.elements import counts
from xla_lowering.codegen.tiling.reductions import combines
from xla_lowering.ir.dtypes import F32, FLOATS, I32, I64
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip, Engine, Kernel, Target

MOST_INSTRUCTIONS = 700  # In one kernel. Philox takes 400, and a distribution of its bits more.
_MOST_PARTS = 8  # Of a concatenation.
_INSTRUCTIONS = {"logistic": 4, "gated": 20, "gated_gradient": 30, "arg_reduce": 12, "scan": 12}
_INSTRUCTIONS |= dict.fromkeys(ROWWISE, 8) | {"view": 0, "constant": 0}
_SHUFFLE = 32  # What an element costs to gather, beside one that a whole row brings with it.
_SHORT_ROW = 8  # Elements. A gather of longer rows loads each by itself.
_MOST_PAGES = 48
# These are no primitives. They wait for fusion, and then go to the library or are decomposed.
_HELD = ACTIVATIONS | ROWWISE | {"mulhi", "index_max"}


def instructions_of(node: Value) -> int:
    """For each element."""
    if node.op in instructions.POINTWISE:
        expansion = expansion_of(node)
        return expansion.instructions or len(expansion.on_scalars)
    if node.op == "take":
        row = math.prod(node.shape[node.attrs["axis"] + 1 :])
        return _SHUFFLE if node.operands[1].size > 1 and row < _SHORT_ROW else 1
    return _INSTRUCTIONS.get(node.op, 1)


def is_lookup(node: Value) -> bool:
    """Whether it is a gather that reads its table by pages.

    Each tile reads all of them, so its tiles must be large: it takes a kernel of its own.
    """
    if node.op != "take":
        return False
    (x, index), axis = node.operands, node.attrs["axis"]
    row, table = math.prod(x.shape[axis + 1 :]), math.prod(x.shape[axis:])
    is_long = table > LONGEST_TABLE and table * row <= _MOST_PAGES * LONGEST_TABLE
    return row < _SHORT_ROW and is_long and 4 * index.size >= x.shape[axis] and not counts(index)


def worth_repeating(chip: Chip) -> int:
    """Returns how many instructions take as long as to store a word and load it."""
    many = 1 << 32
    word = chip.traffic(Kernel("", Engine.VECTOR, read=4 * many, written=0))
    return round(2 * word / chip.vector(Kernel("", Engine.VECTOR, 0, 0, instructions=many)))


def may_hold(node: Value) -> bool:
    """Whether it is no primitive, but may do better in a kernel with its neighbours."""
    return node.op in _HELD and _is_possible(node)


def is_fusible(target: Target, node: Value) -> bool:
    # The cores reach an element in any order, and a sum of floats depends on that.
    is_unordered = node.op == "index_add" and node.dtype.is_float
    return _is_possible(node) and not (is_unordered and target.is_deterministic)


def _is_possible(node: Value) -> bool:
    if not node.size:
        return False
    if node.op in instructions.POINTWISE:
        return has_instructions(node)
    if node.op in ("view", "constant"):
        return (fits_a_lane(node.dtype) or node.dtype is I64) and bool(
            node.operands or not node.shape
        )
    if node.op == "iota":
        return node.dtype is I32
    if node.op in ACTIVATIONS or node.op in ROWWISE:
        is_of_rows = node.op in ACTIVATIONS or node.attrs["axes"][-1] == node.rank - 1
        return node.dtype in FLOATS and is_of_rows
    if not fits_a_lane(node.dtype):
        return False
    if node.op in REDUCTIONS or node.op == "scan":
        return combines(node)
    if node.op == "take" or node.op in SCATTERS:
        is_atomic = SCATTERS.get(node.op) is not None
        is_short = node.operands[0].shape[indexed_axis(node)] <= I32.highest
        return is_short and (not is_atomic or node.dtype in (F32, I32))
    return node.op == "concatenate" and len(node.operands) <= _MOST_PARTS
