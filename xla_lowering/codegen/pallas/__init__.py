"""Compiles a Pallas kernel to a program over tiles.

step          one step of the grid, in the ops that the writer has
places        the integers that follow from a place in the grid
footprints    what each step stores,
schedule      and so which axes of the grid are parallel
split         a step as several smaller ones,
slicing       by moving a slice up through its ops
task          the loops over the other axes,
peeling       less what only their first and last trips do
slabs         and loops over what is still too large
windows       the parts of arrays that are loaded and stored
blocks        arrays of any shape, as tiles
writer        a task's ops, loops and branches
kernel        all of it, at one size of the parts
choice        that size
advice        what to say if none fits
interpreter   its twin
launch        the kernel with its operands
sums          outputs whose steps need not be in order after all
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from xla_lowering.codegen.generated import Noting
from xla_lowering.codegen.pallas import sums
from xla_lowering.codegen.pallas.interpreter import interpret
from xla_lowering.codegen.pallas.kernel import nodes_of
from xla_lowering.codegen.pallas.launch import Lowering, compiled
from xla_lowering.codegen.pallas.step import Step, step_of
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, with_source
from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.pallas import PallasCall
from xla_lowering.ir.value import Rules, Value, bundle
from xla_lowering.provenance import UNFUSED, interpreted_scope
from xla_lowering.target import Target

_BRIEF = 50e-6  # Seconds. Another way to run so short a kernel could gain little.
_SLOWEST = 3  # Times its twin.


@dataclasses.dataclass(frozen=True)
class Pallas:
    """Replaces each call by a kernel, or by its twin."""

    target: Target
    lowered: Lowering  # Brings a twin to the level of the graph around it.
    seconds: Callable[[Graph], float]
    note: Noting
    verifies: bool

    def __call__(self, graph: Graph) -> Graph:
        known: dict[Hashable, Graph | Refusal] = {}  # A model's layers are alike.

        def replaced(out: Value, *operands: Value, call: PallasCall, **_: Any) -> Value:
            if call.ignored:
                self.note(f"the {call.ignored} of the Pallas kernel {call.name} are ignored")
            if (key := call.structure) not in known:
                known[key] = self._outcome(call)
            if isinstance(found := known[key], Graph):
                return bundle(with_source(found, out.source)(*operands))
            source = f"{interpreted_scope(call.name, str(found))}/{out.source}"
            return bundle(with_source(self._interpreted(call), source)(*operands))

        return Pass(Rules({"pallas_call": [replaced]}))(graph)

    def _outcome(self, call: PallasCall) -> Graph | Refusal:
        try:
            return self._fastest(call) if self.target.fuses else Refusal(UNFUSED)
        except Refusal as refusal:
            return refusal
        except Exception as error:
            if self.verifies:
                raise
            return Refusal(f"its compiler has a bug of ours: {error!r}")

    def _fastest(self, call: PallasCall) -> Graph:
        step, chip = step_of(call), self.target.chip
        launch = compiled(call, step, chip, self.lowered)
        (kernel,) = (x.attrs["generated"] for x in launch.nodes if x.op == "kernel")
        if chip.seconds(kernel.work) < _BRIEF:
            return launch
        cause = "the parts of its blocks that fit on a core"
        if 2 * kernel.tiles.blocks < chip.cube_cores:
            launch = min([launch, *self._in_terms(call, step)], key=self.seconds)
            cause = f"the order of its steps, which leaves it {kernel.tiles.blocks} of the cores"
        # A twin's estimate has one trip of a loop whose length varies.
        if all(trips_of(x) is not None for x in nodes_of(step.graph) if x.op == "repeat"):
            ratio = self.seconds(launch) / self.seconds(self._interpreted(call))
            if ratio > _SLOWEST:
                raise Refusal(f"a kernel would take {ratio:.0f} times as long, owing to {cause}")
        return launch

    def _in_terms(self, call: PallasCall, step: Step) -> list[Graph]:
        """Returns the launch whose sums over the grid come after it, if it has such."""
        outputs = range(len(step.specs))
        if not (summed := {i: axes for i in outputs if (axes := sums.summed_axes(call, step, i))}):
            return []
        for output, axes in summed.items():
            call = sums.in_terms(call, output, axes)
        try:
            launch = compiled(call, step_of(call), self.target.chip, self.lowered)
        except Refusal:
            return []
        results = [
            ops.reduce(x, "add", [0]) if i in summed else x for i, x in enumerate(launch.results)
        ]
        return [Graph(launch.parameters, tuple(results))]

    def _interpreted(self, call: PallasCall) -> Graph:
        types = call.arrays[: call.inputs]
        return self.lowered(Graph.trace(lambda *xs: interpret(call, xs, call.aliases), types))
