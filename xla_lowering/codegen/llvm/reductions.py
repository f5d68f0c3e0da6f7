"""Reductions, as running states with one lane for each lane of the loop."""

from __future__ import annotations

import abc
from collections.abc import Sequence

import numpy as np

from xla_lowering.codegen.llvm import arithmetic
from xla_lowering.codegen.llvm.builder import Reg, horizontal, select
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import BOOL, F32, HALVES
from xla_lowering.ir.value import Value


def _flip_negatives(bits: Reg) -> Reg:
    return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.highest)


def _nan_count(x: Reg, kind: str) -> int:
    """How far to turn the keys of floats, so that NaNs of both signs are at the end that wins."""
    count = (1 << np.finfo(x.dtype.numpy).nmant) - 1
    return count if kind == "minimum" else -count


def _key(x: Reg, kind: str) -> Reg:
    """An integer in the order of the float. Comparing those is faster than LLVM's `maximum`."""
    return _flip_negatives(x.bitcast(dtypes.signed(x.dtype.bits))) + _nan_count(x, kind)


def _fold_lanes(kind: str, x: Reg) -> Reg:
    if x.dtype is BOOL:
        return horizontal(kind, x)
    while (half := x.lanes // 2) > 0:
        x = arithmetic.OPERATIONS[kind](x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x


class Reduction(abc.ABC):
    def __init__(self, lanes: Lanes, node: Value) -> None:
        self.node, self.kind, dtype = node, node.attrs["kind"], node.operands[0].dtype
        dtype = F32 if dtype in HALVES else dtype
        self.lanes = lanes
        self.identity = lanes.builder.constant(ops.identity(self.kind, dtype), dtype)

    @abc.abstractmethod
    def start(self) -> list[Reg]: ...

    @abc.abstractmethod
    def step(self, state: Sequence[Reg], x: Reg, column: Index) -> list[Reg]: ...

    @abc.abstractmethod
    def finish(self, state: Sequence[Reg], folds_lanes: bool) -> Reg: ...


class Fold(Reduction):
    @property
    def _by_keys(self) -> bool:
        return self.identity.dtype.is_float and self.kind in ("minimum", "maximum")

    def start(self) -> list[Reg]:
        return [_key(self.identity, self.kind) if self._by_keys else self.identity]

    def step(self, state: Sequence[Reg], x: Reg, column: Index) -> list[Reg]:
        return [
            arithmetic.OPERATIONS[self.kind](*state, _key(x, self.kind) if self._by_keys else x)
        ]

    def finish(self, state: Sequence[Reg], folds_lanes: bool) -> Reg:
        x = _fold_lanes(self.kind, state[0]) if folds_lanes else state[0]
        if self._by_keys:
            x = _flip_negatives(x - _nan_count(self.identity, self.kind)).bitcast(
                self.identity.dtype
            )
        return arithmetic.narrow(x, self.node.dtype)


class Search(Reduction):
    """The best element so far, and its column."""

    def start(self) -> list[Reg]:
        return [self.identity, self.lanes.builder.constant(0, self.node.dtype)]

    def step(self, state: Sequence[Reg], x: Reg, column: Index) -> list[Reg]:
        best, at = state
        keeps = best <= x if self.kind == "minimum" else x <= best
        if x.dtype.is_float:
            keeps |= best.ne(best)
        return [select(keeps, best, x), select(keeps, at, self.lanes.value(column, at.dtype))]

    def finish(self, state: Sequence[Reg], folds_lanes: bool) -> Reg:
        best, at = state
        if not folds_lanes:
            return at
        if best.dtype.is_float:  # Both zeros tie, and so do all NaNs.
            best = _key(select(best.ne(best), float("nan"), best + 0.0), self.kind)
        elif best.dtype is BOOL:
            best = best.resize(dtypes.U8)
        wins = best.eq(_fold_lanes(self.kind, best))
        return _fold_lanes("minimum", select(wins, at, at.dtype.highest))


class Scan(Reduction):
    """Its state is the result at the last column so far."""

    def start(self) -> list[Reg]:
        return [self.identity]

    def step(self, state: Sequence[Reg], x: Reg, column: Index) -> list[Reg]:
        return [arithmetic.OPERATIONS[self.kind](*state, x)]

    def within(self, x: Reg) -> Reg:
        """Returns each lane combined with all before it."""
        b, width = self.lanes.builder, self.lanes.width
        x = x.splat(width)
        for distance in (1 << power for power in range((self.lanes.used - 1).bit_length())):
            earlier = x.shuffle([max(lane - distance, 0) for lane in range(width)])
            has_one = b.vector([lane >= distance for lane in range(width)], BOOL)
            x = select(has_one, arithmetic.OPERATIONS[self.kind](earlier, x), x)
        return x

    def finish(self, state: Sequence[Reg], folds_lanes: bool) -> Reg:
        return arithmetic.narrow(state[0], self.node.dtype)


def reduction_for(lanes: Lanes, node: Value) -> Reduction:
    return (Fold if node.op == "reduce" else Search)(lanes, node)
