"""A value of a counted loop's body for all its trips at once, as `vmap` would compute it."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import POINTWISE
from xla_lowering.codegen.tiles.instructions import fits_a_lane
from xla_lowering.ir import control, ops, views
from xla_lowering.ir.graph import Graph, ancestors
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.loop import Loop, dependents
from xla_lowering.ir.value import Value, bundle, make

# Elements. A larger array fills its vectors in one trip, and the loop may be there to save memory.
_MOST_IN_A_TRIP, _MOST_IN_ALL = 1024, 1 << 22
_LEAVES = "parameter", "constant", "iota"


def _is_possible(node: Value, most: int) -> bool:
    if node.op == "while":
        # Its body also runs on states that are done, and on those an inner loop might never end.
        inside = [x for each in node.attrs["regions"] for x in (*each.parameters, *each.nodes)]
        return all(x.op != "while" and _is_possible(x, most) for x in inside)
    is_known = node.op in POINTWISE or node.op in (*_LEAVES, "view", "reduce", "concatenate")
    return (is_known or node.op == "result") and fits_a_lane(node.dtype) and 0 < node.size <= most


class AllTrips:
    def __init__(self, loop: Loop, count: int) -> None:
        self._count, self._stacks = count, dict[Value, Value]()
        nodes, most = loop.nodes(), min(_MOST_IN_A_TRIP, _MOST_IN_ALL // count)
        varying = dependents(nodes, loop.operands)
        stuck = {*loop.following, *(x for x in varying if not _is_possible(x, most))}
        stuck |= {x for x in loop.slices if x.size and not loop.operands[x].size}  # Blank.
        stuck |= {x for x in loop.operands if x not in loop.slices or loop.slices[x][0].ahead}
        self._bound = dependents(nodes, stuck) | stuck
        # These differ from trip to trip, and yet need no earlier one.
        self.free = [x for x in nodes if x in varying and x not in self._bound]
        for x in self.free:
            if x in loop.slices:
                (first, step, _), _ = loop.slices[x]
                strides = step, *Layout.dense(x.shape).strides
                self._stacks[x] = views.strided(loop.operands[x], (count, *x.shape), strides, first)
        self._write(self.free, self._stacks)

    def has(self, x: Value) -> bool:
        return x not in self._bound

    def __getitem__(self, x: Value) -> Value:
        """Returns it with a first axis for the trips."""
        return self._stacks[x] if x in self._stacks else self._repeated(x)

    def _repeated(self, x: Value) -> Value:
        return x[None].broadcast_to((self._count, *x.shape))

    def _write(self, nodes: Sequence[Value], stacks: dict[Value, Value]) -> None:
        for node in nodes:
            if node not in stacks:
                operands = [stacks[x] if x in stacks else self._repeated(x) for x in node.operands]
                stacks[node] = self._stacked(node, operands)

    def _stacked(self, node: Value, operands: Sequence[Value]) -> Value:
        shape = self._count, *node.shape
        match node.op:
            case "constant" | "iota":
                return self._repeated(node)
            case "view":
                _, strides, offset = node.layout
                return views.strided(operands[0], shape, (node.base.size, *strides), offset)
            case "reduce":
                axes = [axis + 1 for axis in node.attrs["axes"]]
                return ops.reduce(operands[0], node.attrs["kind"], axes)
            case "concatenate":
                return ops.concatenate(operands, node.attrs["axis"] + 1)
            case "while":
                return bundle(self._until_all_are_done(node, operands))
        return make(node.op, operands, node.dtype, shape, **node.attrs)

    def _until_all_are_done(self, node: Value, operands: Sequence[Value]) -> list[Value]:
        (test, body), count = node.attrs["regions"], len(node.attrs["outputs"])

        def run(region: Graph, carries: Sequence[Value]) -> list[Value]:
            stacks = dict(zip(region.parameters, [*carries, *operands[count:]]))
            self._write(ancestors(region.results), stacks)
            return [stacks[x] for x in region.results]

        def goes_on(*carries: Value) -> Value:
            return ops.reduce(run(test, carries)[0], "or", [0])

        def trip(*carries: Value) -> list[Value]:
            (active,), pairs = run(test, carries), zip(run(body, carries), carries)
            return [
                ops.select(views.broadcast_in_dim(active, x.shape, [0]), y, x) for y, x in pairs
            ]

        return control.while_loop(goes_on, trip, operands[:count])
