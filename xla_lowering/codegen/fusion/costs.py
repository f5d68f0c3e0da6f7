"""What fusion weighs. Each emitter gives its own figures, in simple instructions on one element."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from xla_lowering.ir.value import Value

_FREE = frozenset({"view", "constant", "bitcast"})


@dataclasses.dataclass(frozen=True)
class Costs:
    instructions: Mapping[str, int]  # Of the ops that take more than one.
    access: int  # What an array adds to a nest: its loads or stores, and their addresses.
    most: int  # In one kernel. This keeps the time to compile linear in the size of a program.
    recomputed: int  # The most that is worth repeating, so as not to store a value,
    of_floats: int  # where an instruction on floats counts this many times.
    once_a_row: int  # How many times dearer an instruction is there than at each point.
    stash_bytes: float  # For the rows that one stage of a nest keeps for a later one.
    least_shared: int  # Statements that read one array of this many elements gain from one nest.
    most_nests: int = 1  # In one kernel, inside a loop,
    small: int = 0  # and the most that each may cost over its whole domain.

    def of(self, node: Value) -> int:
        if node.op == "take":  # A gather costs more than a slice does.
            run = math.prod(node.shape[node.attrs["axis"] + 1 :])
            return self.instructions["take"] if node.operands[1].size > 1 and run < 8 else 1
        return 0 if node.op in _FREE else self.instructions.get(node.op, 1)
