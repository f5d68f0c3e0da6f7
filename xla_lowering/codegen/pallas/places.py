"""The integers that follow from a step's place in the grid, for all the steps at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.evaluate import EVALUATED, evaluate
from xla_lowering.ir.graph import ancestors
from xla_lowering.ir.value import Value

MOST_PLACES = 1 << 23


class Places(dict[Value, np.ndarray]):
    """All the values of some scalars. Each loop has an axis, and the arrays broadcast."""

    @staticmethod
    def of_grid(ids: Sequence[Value], grid: Sequence[int]) -> Places:
        return Places(zip(ids, np.ix_(*(np.arange(n, dtype=np.int32) for n in grid))))

    def trips(self, count: int) -> np.ndarray | None:
        """Returns the counter of one more loop, on a new first axis, unless there are too many."""
        shape = np.broadcast_shapes(*(x.shape for x in self.values()))
        if count * np.prod(shape) > MOST_PLACES:
            return None
        return np.arange(count).reshape(count, *[1] * len(shape))

    def of(self, x: Value) -> np.ndarray | None:
        """Returns None if it depends on data."""
        self._extend(ancestors([x], stop=self))
        return self.get(x)

    def simplest(self, x: Value) -> Value:
        """Returns a number or an operand that always equals `x`, as when a clamp is needless."""
        if x.shape or (known := self.of(x)) is None:
            return x
        if known.min() == known.max():
            return ops.constant(known.min(), x.dtype)
        alike = (y for y in x.operands if y.dtype is x.dtype and (self[y] == known).all())
        return next(alike, x)

    def _extend(self, nodes: Iterable[Value]) -> None:
        for node in nodes:
            operands = [self[x] for x in node.operands if x in self]
            if node.size != 1 or node.dtype.kind not in "biu" or len(operands) < len(node.operands):
                continue
            if node.op in ("divide", "remainder") and not operands[1].all():
                continue
            if node.op == "constant":
                self[node] = ops.array_of(node).reshape(())
            elif node.op == "view":
                self[node] = operands[0]
            elif node.op in EVALUATED:
                self[node] = evaluate(node, *operands)
