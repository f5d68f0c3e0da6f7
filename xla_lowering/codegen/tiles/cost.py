"""A kernel's work, in the cost model's terms.

The slowest core decides, so all cores count as busy as that one. Only the bytes are exact. A core's
loads, its stores and its arithmetic are three pipes, and the slowest of those decides too.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping

from xla_lowering import target
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.instructions import POINTWISE, expansion_of, needs_a_vector
from xla_lowering.codegen.tiles.language import Block, Kernel, Transfer
from xla_lowering.codegen.tiles.rules import is_uniform
from xla_lowering.codegen.tiles.views import moves_of
from xla_lowering.ir.dtypes import BOOL, F32
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip, access
from xla_lowering.target.descriptor import Descriptor
from xla_lowering.target.kernel import Engine, Start

Terms = Mapping[str, float]

_LONGEST = 5000  # Nodes, once each op is expanded.
_LANES = 64  # An instruction takes a cycle for so many elements, or for a part of that.
_ON_THE_SCALAR_UNIT = 2 * _LANES  # What one of its instructions is worth.


def _issued(count: float, elements: int) -> Terms:
    """The scalar unit issues each vector instruction, which is a run of its own."""
    return {"instructions": count * -(-elements // _LANES) * _LANES, "runs": count}


def _of_pointwise(node: Value) -> Terms:
    if node.dtype.bits == 64 and not node.shape:
        return {"instructions": _ON_THE_SCALAR_UNIT}
    expansion = expansion_of(node)
    # A scalar that only the vector unit can compute goes there and back.
    detours = sum(map(needs_a_vector, expansion.on_scalars))
    terms = collections.Counter(_issued(expansion.instructions + 3 * detours, node.size))
    terms["instructions"] += len(expansion.on_scalars) * _ON_THE_SCALAR_UNIT
    return terms


def _in_runs(rows: int, length: int) -> Terms:
    return access.in_runs(Descriptor.dense(F32, (rows, length)), length)


def _of_transfer(transfer: Transfer) -> Terms:
    terms = collections.Counter({"runs": 1})
    if transfer.goes_by_rows:
        terms["runs"] += math.ceil(transfer.means[0])
    elif transfer.shape[1:] and not transfer.stride == transfer.longest_row == transfer.shape[1]:
        terms.update(_in_runs(math.ceil(transfer.means[0]), transfer.shape[1]))
    return terms


def _of_view(node: Value) -> Terms:
    moves = moves_of(node)
    if moves.transposes:
        return {"runs": 1, "shuffled": node.size}
    if moves.is_free or (is_uniform(node) and node.dtype is not BOOL):
        return {}
    return _issued(4 if node.dtype is BOOL else 1, node.size)


def _of_reduction(node: Value) -> Terms:
    (x,) = node.operands
    terms = collections.Counter(_issued(1, x.size))
    if node.attrs["axes"] == (x.rank - 1,):
        terms.update(_in_runs(node.size, x.shape[-1]))
    terms["runs"] += (x.size // node.size).bit_length()  # It halves them, again and again.
    return terms


def _terms(node: Value) -> Terms:
    if node.op in POINTWISE:
        return _of_pointwise(node)
    match node.op:
        case "load" | "store":
            return _of_transfer(node.attrs["transfer"])
        case "view":
            return _of_view(node)
        case "reduce":
            return _of_reduction(node)
        case "take":
            return {**_issued(3, node.size), "shuffled": node.size}
        case "iota":
            return {"instructions": node.size, "runs": node.size.bit_length()}
        case "concatenate":
            return {"instructions": node.size, "runs": len(node.operands)}
        case "row" if not node.shape:  # The scalar unit waits for the vector unit.
            return {"runs": 1}
        case "with_row":
            return _issued(1, node.operands[2].size)
    return {}


def _add_up(block: Block, mean: float, most: int, pipes: dict[str, dict[str, float]]) -> None:
    for x in block.results:
        if x.rank == 1:  # Such a carry is copied on each trip.
            for name, amount in _issued(1, x.size).items():
                pipes["vector"][name] += amount * most
    for node in block.nodes:
        if body := node.attrs.get("body"):
            _add_up(body, mean * body.trips, most * body.most_trips, pipes)
        pipe = pipes[node.op if node.op in pipes else "vector"]
        for name, amount in _terms(node).items():
            pipe[name] += amount * most
        if transfer := node.attrs.get("transfer"):
            tile = node if node.op == "load" else node.operands[-1]
            pipe["bytes"] += math.prod(transfer.means) * tile.dtype.itemsize * mean


def work_of(kernel: Kernel, name: str, chip: Chip) -> target.Kernel:
    pipes: dict[str, dict[str, float]] = {
        pipe: collections.defaultdict(float) for pipe in ("load", "store", "vector")
    }
    _add_up(kernel.body, kernel.blocks, kernel.blocks, pipes)
    read, written = (round(pipes[pipe]["bytes"]) for pipe in ("load", "store"))
    waits = any(x.op == "reduce" or _is_indexed(x) for x, _ in kernel.walk())
    work = target.Kernel(name, Engine.VECTOR, read, written, round(pipes["vector"]["instructions"]))
    work = work._replace(start=Start.STAGED if waits else Start.PLAIN, tasks=kernel.blocks)
    return max(
        (
            work._replace(runs=round(x["runs"]), shuffled=round(x["shuffled"]))
            for x in pipes.values()
        ),
        key=chip.access,
    )


def _is_indexed(node: Value) -> bool:
    return "transfer" in node.attrs and bool(node.attrs["transfer"].factors)


def check_length(kernel: Kernel) -> None:
    """The vendor's compiler takes seconds over a kernel of this length, and minutes beyond it."""
    expansions = (expansion_of(x) for x, _ in kernel.walk() if x.op in POINTWISE)
    if sum(len(x.graph.nodes) for x in expansions) > _LONGEST:
        raise Refusal("its kernel would be too long")


def goes_scalar(kernel: Kernel) -> bool:
    """Whether its scalar unit addresses an array's elements one by one."""
    transfers = (x.attrs["transfer"] for x, _ in kernel.walk() if "transfer" in x.attrs)
    return any(x.goes_by_rows and x.longest_row == 1 for x in transfers)
