"""A fusion group as a program over tiles.

boxes                its domain, in parts where each array is read at fixed strides,
elements, positions  and what is computed at each point of those
dimensions, choice   the shape of each box's tiles
writer               the loops over them,
frame, reductions    and what is done with each
"""

from __future__ import annotations

from xla_lowering.codegen.fusion.group import POINTWISE, Group
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.cost import check_length
from xla_lowering.codegen.tiles.language import Builder, Kernel
from xla_lowering.codegen.tiles.memory import BUDGET, on_chip_bytes
from xla_lowering.codegen.tiling.boxes import Box, Piece, boxes_of
from xla_lowering.codegen.tiling.choice import Job
from xla_lowering.codegen.tiling.dimensions import Access, Tiling
from xla_lowering.codegen.tiling.writer import tasks_of, write_box
from xla_lowering.ir.graph import ancestors
from xla_lowering.target import Chip

_SMALLEST_TILE, _LARGEST_TILE = 32, 8192  # Elements.
_LIVE_BYTES = 16  # A first guess at what an element needs, beside its loads and stores.


def _accesses(box: Box, piece: Piece) -> list[Access]:
    nodes = [*piece.nodes, *ancestors(x for write in box.writes for x in write.needs)]
    loads = [Access(x.attrs["position"], x.dtype) for x in nodes if x.op == "read"]
    writes = *piece.writes, *box.writes
    return loads + [Access(x.position, x.element.dtype, is_store=True) for x in writes]


def _tilings(group: Group, box: Box, chip: Chip, capacity: int) -> list[Tiling]:
    def job(piece: Piece) -> Job:
        instructions = 1 + sum(x.op in POINTWISE for x in piece.nodes) + len(piece.operands)
        axes, is_scan = (box.rows.axes, piece.columns.axes), group.graph.results[0].op == "scan"
        return Job(
            chip, capacity, *axes, _accesses(box, piece), instructions, len(group.sweeps), is_scan
        )

    largest = max(box.pieces, key=lambda piece: piece.columns.size)
    first = job(largest).best()
    found = [first and (first if x is largest else job(x).best_beside(first)) for x in box.pieces]
    if None in found:
        raise Refusal("no shape of tile suits all its arrays")
    return [x for x in found if x]


def tile(group: Group, chip: Chip) -> Kernel:
    """Returns a kernel with the largest tiles that fit the chip."""
    boxes, graph = boxes_of(group), group.primitives
    arrays = [x.dtype for x in (*graph.parameters, *graph.results)]
    copied = max(
        sum(x.dtype.itemsize for x in _accesses(box, box.pieces[0]) if x.position.terms)
        for box in boxes
    )
    capacity = min(BUDGET // (2 * copied + _LIVE_BYTES), _LARGEST_TILE)
    while capacity >= _SMALLEST_TILE:
        tilings = [_tilings(group, box, chip, capacity) for box in boxes]
        k = Builder(arrays, min(max(map(tasks_of, boxes, tilings)), chip.vector_cores))
        for box, of_pieces in zip(boxes, tilings):
            write_box(k, group, box, of_pieces)
        if (needed := on_chip_bytes(k.kernel)) <= BUDGET:
            check_length(k.kernel)
            return k.kernel
        largest = max(_size(each) for of_pieces in tilings for each in of_pieces)
        capacity = min(capacity, largest) * BUDGET // needed * 15 // 16
    raise Refusal("even a small tile would not fit on the chip")


def _size(tiling: Tiling) -> int:
    rows, lanes = (x.size if x else 1 for x in tiling)
    return rows * lanes
