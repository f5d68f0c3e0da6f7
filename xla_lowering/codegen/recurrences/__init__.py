"""A loop whose state fits on the chip runs inside one kernel.

fission    what need not be in it at all,
all_trips  and how that is computed instead
batches    the parts of its state that do not meet, and so can go to different cores
on_chip    its body, on arrays that are whole tiles
writer     the kernel
bounds     a long loop as several launches, since nothing can interrupt one
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from xla_lowering.codegen.generated import Rival
from xla_lowering.codegen.recurrences import bounds
from xla_lowering.codegen.recurrences.writer import kernel_for
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir.graph import Graph, attribute, remake
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.value import Value, bundle

_LONGEST_LAUNCH = 0.01  # Seconds.


@dataclasses.dataclass(frozen=True)
class Recurrences:
    rival: Rival
    fuse: Callable[[Graph], Graph]  # What becomes of a body that stays outside.

    def __call__(self, graph: Graph) -> Graph:
        """An outer loop is tried first, since its kernel would hold the inner ones."""
        if graph.ops.isdisjoint(("repeat", "while")):
            return graph
        replaced: dict[Value, Value] = {}
        for node in graph.nodes:
            operands, changed = [replaced.get(x, x) for x in node.operands], dict[str, Any]()
            if node.op in ("repeat", "while") and (outputs := self._inside(remake(node, operands))):
                attribute(outputs, node.source)
                replaced[node] = bundle(outputs[: len(node.attrs["outputs"])])
                continue
            if regions := node.attrs.get("regions"):
                changed["regions"] = tuple(map(self, regions))
            if changed or tuple(operands) != node.operands:
                replaced[node] = remake(node, operands, **changed)
        return graph.with_replaced(replaced)

    def _inside(self, loop: Value) -> list[Value] | None:
        trips, chip = trips_of(loop), self.rival.target.chip
        if trips is not None and trips < 2:
            return None

        def launch(part: Value, most_trips: int) -> list[Value]:
            kernel, operands = whole if part is loop else kernel_for(part, most_trips, chip)
            return kernel.launch(operands)

        try:
            loop = loop if trips else bounds.as_while(loop)
            whole = kernel_for(loop, trips or 1, chip)
            each = chip.seconds(whole[0].work) / (trips or 1)
            if each > chip.launch and each > self._trip_outside(loop):
                return None
            return bounds.in_launches(loop, max(int(_LONGEST_LAUNCH / each), 1), launch)
        except Refusal:
            return None

    def _trip_outside(self, loop: Value) -> float:
        target, regions = self.rival.target, loop.attrs["regions"]
        return sum(self.rival.seconds(target, self.fuse(region)) for region in regions)
