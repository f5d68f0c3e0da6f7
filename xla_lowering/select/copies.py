"""The copies that strides force.

The library copies a strided operand by itself, on every call. Such a copy becomes a step of its
own, and so is shared, hoisted and planned into the arena, unless that would only add a launch.
A few operators refuse such an operand, so their copies are always steps.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from xla_lowering.ir.graph import Graph, remake
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.loop import invariants_of
from xla_lowering.ir.spec.steps import Pairs
from xla_lowering.ir.value import Value, make
from xla_lowering.select.costs import described
from xla_lowering.select.library import LARGEST_CONSTANT, Slot, dense
from xla_lowering.select.tables import selects
from xla_lowering.target import OPERATORS, Chip


@selects("while", "repeat", "case", "host", "kernel", "collective", "user_call", "handler")
def whole_arrays(out: Value, *operands: Value, **_: Any) -> Value | None:
    whole = tuple(map(dense, operands))
    return None if whole == operands else remake(out, whole)


@selects("transfer")
def unbroken_runs(out: Value, x: Value, **_: Any) -> Value | None:
    return None if x.layout._replace(offset=0).is_dense else remake(out, [dense(x)])


@selects("call")
def whole_targets(out: Value, *operands: Value, in_place: Pairs, **_: Any) -> Value | None:
    targets = {i for _, i in in_place}
    whole = tuple(dense(x) if i in targets else x for i, x in enumerate(operands))
    return None if whole == operands else remake(out, whole)


@selects("call")
def contiguous_inputs(out: Value, *operands: Value, operator: str, **_: Any) -> Value | None:
    """The rule that made the call cannot see to this: a later pass may transpose an operand."""
    if OPERATORS[operator].takes_strides or not (strided := set(_copied(out))):
        return None
    return remake(out, [dense(x) if i in strided else x for i, x in enumerate(operands)])


def _copied(call: Value) -> Iterator[int]:
    """Which of its operands the library would copy, if it did not refuse them."""
    spec = OPERATORS[call.attrs["operator"]]
    for position, argument in enumerate(call.attrs["arguments"]):
        for slot in argument if isinstance(argument, tuple) else [argument]:
            is_view = (
                isinstance(slot, Slot)
                and not slot.is_output
                and call.operands[slot.index].op == "view"
            )
            if is_view and not spec.reads_free(position, described(call, slot)):
                yield slot.index


def _contents(x: Value) -> tuple[Value, Layout]:
    return x.base, x.layout.collapsed()


def _written_out(x: Value) -> Value:
    """A view of a constant, as a constant."""
    (shape, strides, offset), size = x.layout, x.dtype.itemsize
    data = x.base.attrs["data"]
    array = np.ndarray(
        shape, f"V{size}", data, offset * size, [stride * size for stride in strides]
    )
    return make("constant", [], *x.type, data=array.tobytes())


def expose_copies(graph: Graph, chip: Chip, invariant: Container[Value] = ()) -> Graph:
    """`invariant` has the parameters that are the same on every trip of a loop."""
    copied = {node: list(_copied(node)) for node in graph.nodes if node.op == "call"}
    uses = collections.Counter(_contents(node.operands[i]) for node in copied for i in copied[node])
    brief = chip.launch * chip.memory_rate / 2  # The bytes that are copied while the host launches.

    def is_exposed(x: Value) -> bool:
        is_fixed = x.base in invariant or (invariant and x.base.op == "constant")
        return bool(is_fixed) or uses[_contents(x)] > 1 or x.nbytes > brief

    new: dict[Value, Value] = {}
    for node in graph.nodes:
        operands, changed = [new.get(x, x) for x in node.operands], dict[str, Any]()
        if node in copied and node.attrs["operator"] != "aclnnInplaceCopy":
            for i in copied[node]:
                x = node.operands[i]
                if x.base.op == "constant" and x.nbytes <= LARGEST_CONSTANT:
                    operands[i] = _written_out(x)
                elif is_exposed(x):
                    operands[i] = dense(operands[i])
        if "regions" in node.attrs:
            regions = node.attrs["regions"]
            changed["regions"] = tuple(
                expose_copies(r, chip, invariants_of(node, r)) for r in regions
            )
        if changed or tuple(operands) != node.operands:
            new[node] = remake(node, operands, **changed)
    return graph.with_replaced(new)
