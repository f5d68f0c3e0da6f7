"""A kernel as the text that the vendor's compiler takes from its Triton.

text         names and types
arithmetic   the vector unit's instructions, and the scalar unit's
transfers    loads and stores
loops        and what they carry
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xla_lowering.codegen.binary import IN_TURNS, SYMBOL
from xla_lowering.codegen.tiles import cube
from xla_lowering.codegen.tiles.instructions import POINTWISE
from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.codegen.tiles.mlir import arithmetic, loops, transfers
from xla_lowering.codegen.tiles.mlir.text import Name, Text, element, listed, mlir_type
from xla_lowering.codegen.tiles.rules import is_uniform
from xla_lowering.codegen.tiles.views import moves_of
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I64
from xla_lowering.ir.value import Type, Value

# On floats, and on integers.
_COMBINERS = {
    "add": ("addf", "addi"),
    "multiply": ("mulf", "muli"),
    "maximum": ("maximumf", "maxsi"),
    "minimum": ("minimumf", "minsi"),
}


def source_of(kernel: Kernel) -> str:
    """The entry takes a lock, a workspace, the arrays, the grid, and the block's place in it."""
    writer = _Writer()
    writer.run(kernel.body)
    arrays = [f"%array{i}: memref<?x{element(dtype)}>" for i, dtype in enumerate(kernel.arrays)]
    grid = [f"%{name}{axis}: i32" for name in ("blocks", "block") for axis in "xyz"]
    parameters = ", ".join(["%lock: memref<?xi8>", "%workspace: memref<?xi8>", *arrays, *grid])
    mode = "mix" if kernel.uses_cube else "aiv"
    attributes = (
        "SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, "
        f'global_kernel = "local", mix_mode = "{mode}", parallel_mode = "simd"'
    )
    head = f"func.func @{SYMBOL}({parameters})\n    attributes {{{attributes}}} {{"
    function = "\n".join([head, *writer.text.lines, "  return", "}\n"])
    return f"{IN_TURNS}\n{function}" if cube.takes_turns(kernel) else function


class _Writer:
    """Each method writes one op, and returns the name of its value."""

    def __init__(self) -> None:
        self.text = Text()
        self._names: dict[Value, Name] = {}
        self._results: dict[Value, Sequence[Name]] = {}  # Of each loop.

    def run(self, block: Block, parameters: Sequence[Name] = ()) -> list[Name]:
        names = self._names
        names.update(zip(block.parameters, parameters))
        for node in block.nodes:
            if node.op in POINTWISE:
                operands = [names[x.base if is_uniform(x) else x] for x in node.operands]
                names[node] = arithmetic.pointwise(self.text, node, operands)
            else:
                names[node] = getattr(self, f"_{node.op}")(node, *map(names.get, node.operands))
        return [names[x] for x in block.results]

    def _constant(self, node: Value) -> Name:
        return self.text.constant(ops.scalar_of(node), node.dtype)

    def _block(self, _: Value) -> Name:
        return self.text.define("arith.extsi %blockx : i32 to i64", Type(I64, ()))

    def _load(self, node: Value, *operands: Name) -> Name:
        return transfers.load(self.text, node, operands)

    def _store(self, node: Value, *operands: Name) -> None:
        transfers.store(self.text, node, operands)

    def _result(self, node: Value, _: None) -> Name:
        return self._results[node.operands[0]][node.attrs["index"]]

    def _for(self, node: Value, start: Name, stop: Name, *initial: Name) -> None:
        trip = functools.partial(self.run, node.attrs["body"])
        self._results[node] = loops.counted(
            self.text, start, stop, node.attrs["step"], trip, initial
        )

    def _do_while(self, node: Value, *initial: Name) -> None:
        trip = functools.partial(self.run, node.attrs["body"])
        self._results[node] = loops.do_while(self.text, trip, initial, node.attrs["bound"])

    def _iota(self, node: Value) -> Name:
        text = self.text
        how = f"offset[{text.index(0)}] strides[{text.index(1)}]"
        out = text.empty(node.type)
        return text.define(
            f"hfusion.arange {how} outs({listed([out])}) -> {out.mlir_type}", node.type
        )

    def _view(self, node: Value, x: Name) -> Name:
        text, moves = self.text, moves_of(node)
        if moves.transposes:
            x, of = text.reshaped(x, moves.transposes), Type(node.dtype, moves.transposes[::-1])
            x = text.structured("linalg.transpose", [x], of, "permutation = [1, 0]")
        if x.type.shape:
            x = text.run_of(x, moves.offset, moves.shape)
        return arithmetic.broadcast(text, x, node.shape, moves.repeats)

    def _take(self, node: Value, x: Name, index: Name) -> Name:
        op = "hfusion.gather {operandSegmentSizes = array<i32: 2, 1>}"
        return self.text.structured(
            op, [x, index], node.type, f"axis = 0 -> {mlir_type(node.type)}"
        )

    def _reduce(self, node: Value, x: Name) -> Name:
        text, kind = self.text, node.attrs["kind"]
        # The vendor drops the initial value, so it must be the identity.
        identity = text.constant(ops.identity(kind, node.dtype), node.dtype)
        of = mlir_type(node.type, "tensor")
        empty = text.raw(f"tensor.empty() : {of}")
        start = text.raw(f"linalg.fill ins({listed([identity])}) outs({empty} : {of}) -> {of}")
        op = f"linalg.reduce {{ arith.{_COMBINERS[kind][node.dtype.is_integer]} }}"
        how = f"outs({start} : {of}) dimensions = {list(node.attrs['axes'])}"
        total = text.define(f"{op} ins({listed([x])}) {how}", node.type)
        return total if node.shape else text.define(f"tensor.extract {total}[] : {of}", node.type)

    def _concatenate(self, node: Value, *parts: Name) -> Name:
        whole, start = self.text.empty(node.type), 0
        for part in parts:
            whole = self.text.with_rows(whole, str(start), part)
            start += part.type.shape[0]
        return whole

    def _row(self, node: Value, tile: Name, position: Name) -> Name:
        text, place = self.text, self.text.index(position)
        if not node.shape:
            return text.element(tile, [place, text.index(0)][: len(tile.type.shape)])
        return text.reshaped(text.rows(tile, place, 1), node.shape)

    def _with_row(self, _: Value, tile: Name, position: Name, row: Name) -> Name:
        text = self.text
        return text.with_rows(tile, text.index(position), text.reshaped(row, (1, *row.type.shape)))

    def _dot(self, node: Value, a: Name, b: Name, total: Name | None = None) -> Name:
        total = total or self.text.fill(self.text.constant(0, F32), node.shape)
        return self.text.structured("linalg.matmul", [a, b], node.type, out=total)
