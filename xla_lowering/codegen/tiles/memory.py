"""How much of a vector core's on-chip memory a kernel needs.

The vendor's compiler places the buffers, so this is a bound on what it does. It gives a buffer that
a loop loads or stores two places for the whole loop, so that copies overlap the arithmetic. Where
an instruction takes no scalar, it fills a tile once, before the loops. It may also write a result
over an operand, which this does not count on.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Hashable

from xla_lowering.codegen.tiles.conversions import working_type
from xla_lowering.codegen.tiles.instructions import POINTWISE, expansion_of
from xla_lowering.codegen.tiles.language import Block, Kernel
from xla_lowering.codegen.tiles.rules import is_uniform
from xla_lowering.codegen.tiles.views import moves_of
from xla_lowering.ir.dtypes import BOOL
from xla_lowering.ir.value import Value
from xla_lowering.target.access import BLOCK_BYTES
from xla_lowering.target.chip import ON_CHIP_BYTES

BUDGET = ON_CHIP_BYTES * 7 // 8  # The rest is for gaps, and for the routines' small buffers.
_WORD = 4


@dataclasses.dataclass
class _Buffer:
    nbytes: float
    depth: int  # Of the block that makes it.
    first: int
    last: int
    is_doubled: bool = False


def _bytes(x: Value) -> float:
    """A narrow tile is widened once for all its users."""
    widened = _WORD * (working_type(x.dtype) is not x.dtype)
    return x.size * (x.dtype.bits / 8 + widened) + BLOCK_BYTES


def _storage(x: Value) -> Value:
    while x.op in ("bitcast", "row") or (x.op == "view" and moves_of(x).is_free):
        x = x.operands[0]
    return x


def _scratch(node: Value) -> float:
    if node.op in POINTWISE:
        return expansion_of(node).scratch * node.size
    if node.op == "reduce":
        return _WORD * node.operands[0].size
    if node.op == "view" and node.rank == 2:
        return BLOCK_BYTES * node.shape[0] + _WORD * node.size * (node.dtype is BOOL)
    return _WORD * node.size * (node.op == "take")


class _Lifetimes:
    def __init__(self, kernel: Kernel) -> None:
        self.buffers: dict[Hashable, _Buffer] = {}
        self._now = 0
        # For each open block: when it began, and the buffers that must last to its end.
        self._open: list[tuple[int, list[_Buffer]]] = []
        self._run(kernel.body)

    def _run(self, block: Block) -> None:
        self._open.append((self._now, []))
        for x in block.parameters:
            if x.shape:
                self._keep(
                    self._make(x, _bytes(x) * (2 if x.rank == 1 else 1)), len(self._open) - 1
                )
        for node in block.nodes:
            self._now += 1
            self._add(node)
        self._now += 1
        for x in block.results:
            self._use(x)
        for buffer in self._open.pop()[1]:
            buffer.last = self._now

    def _add(self, node: Value) -> None:
        if "body" in node.attrs:
            self._run(node.attrs["body"])
        if node.op in POINTWISE:
            self._fill_scalars(node)
        for x in node.operands:
            if not is_uniform(x):
                self._use(x)
            elif node.op not in POINTWISE:
                self._fill(x.base, x)
        if node.shape and _storage(node) is node and not is_uniform(node):
            self._make(node, _bytes(node))
        if node.shape or node.op == "reduce":
            self._make((node, "scratch"), _scratch(node))
        if node.op in ("load", "store"):
            self._double(node if node.op == "load" else node.operands[-1])

    def _make(self, key: Hashable, nbytes: float) -> _Buffer:
        self.buffers[key] = _Buffer(nbytes, len(self._open) - 1, self._now, self._now)
        return self.buffers[key]

    def _keep(self, buffer: _Buffer, depth: int) -> None:
        """Keeps it through the whole of an open block."""
        start, kept = self._open[depth]
        buffer.first = min(buffer.first, start)
        kept.append(buffer)

    def _use(self, x: Value) -> None:
        if buffer := self.buffers.get(_storage(x)):
            buffer.last = self._now
            if buffer.depth + 1 < len(self._open):
                self._keep(buffer, buffer.depth + 1)
                if x.dtype is BOOL:  # It may be written over a tile of words, and hold that place.
                    buffer.nbytes = max(buffer.nbytes, _WORD * _storage(x).size)

    def _double(self, x: Value) -> None:
        buffer = self.buffers.get(_storage(x))
        if buffer and buffer.depth and not buffer.is_doubled:
            buffer.is_doubled = True
            buffer.nbytes += _storage(x).nbytes
            self._keep(buffer, buffer.depth)

    def _fill_scalars(self, node: Value) -> None:
        expansion = expansion_of(node)
        given = dict(zip(expansion.graph.parameters, node.operands))
        for x in expansion.filled:
            self._fill(given[x].base if x in given else x, node)

    def _fill(self, scalar: Value, like: Value) -> None:
        key = scalar.attrs.get("data", scalar), scalar.dtype.is_float, like.shape
        buffer = self.buffers.get(key) or self._make(key, _WORD * like.size)
        buffer.last = self._now
        if len(self._open) > 1:
            self._keep(buffer, 1)


def on_chip_bytes(kernel: Kernel) -> int:
    changes: dict[int, float] = collections.defaultdict(float)
    for buffer in _Lifetimes(kernel).buffers.values():
        changes[buffer.first] += buffer.nbytes
        changes[buffer.last + 1] -= buffer.nbytes
    return round(max(itertools.accumulate(changes[when] for when in sorted(changes)), default=0))
