"""The order in which the axes of a program's arguments and results lie in memory: JAX's `Format`.

An array in another order is the row-major array of its transpose. The compiler is given a program
on those, so it needs no notion of a layout, and folds these transposes as it does any other.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jax_npu._src.jax_internals.entry import Entry
from xla_lowering.errors import InvalidInput

ATTRIBUTE = "mhlo.layout_mode"
# Axes from major to minor. Empty for row-major.
Order = Sequence[int]

# JAX adds the width of a type such as int4 by itself. On the NPU each element has a byte.
_UNTILED = re.compile(r"\{([-\d,]*)(?::E\(\d+\))?\}")
# Any other op is taken to keep the order of an operand that has its result's shape.
_ROW_MAJOR = ("stablehlo.dot_general", "stablehlo.convolution")


class Layouts(NamedTuple):
    parameters: list[Order]
    results: list[Order]


def inverse(order: Order) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _order(minor_to_major: Sequence[int], value: Any) -> Order:
    order, axes = list(reversed(minor_to_major)), list(range(value.type.rank))
    if sorted(order) != axes:
        raise InvalidInput(
            f"a layout's major_to_minor must name each axis of {value.type} once, not {(*order,)}"
        )
    return [] if order == axes else order


def _mode(attributes: dict[str, Any]) -> str:
    return attributes[ATTRIBUTE].value if ATTRIBUTE in attributes else "default"


def _requested(value: Any, mode: str) -> Order:
    if mode in ("default", "auto"):
        return []
    if not (match := _UNTILED.fullmatch(mode)):
        raise NotImplementedError(
            f"the NPU has any order of axes, but no tiling: {value.type} has the layout {mode}"
        )
    return _order([int(axis) for axis in match[1].split(",") if axis], value)


def _natural_orders(main: Entry, parameters: list[Order]) -> dict[Any, Order]:
    """What `Layout.AUTO` gives each value: the order asked for it, or one that moves no data."""
    orders = dict(zip(main.block.arguments, parameters))
    for op in main.block.operations:
        if len(op.results) != 1 or not isinstance(
            (result := op.results[0]).type, ir.RankedTensorType
        ):
            continue
        name, attributes = op.operation.name, op.attributes
        if name == "stablehlo.custom_call" and op.call_target_name.value == "LayoutConstraint":
            orders[result] = _order(list(attributes["result_layouts"][0]), result)
        elif name == "stablehlo.transpose":
            moved_to = inverse(list(attributes["permutation"]))
            order = orders.get(op.operands[0]) or range(len(moved_to))
            orders[result] = _order([moved_to[axis] for axis in reversed(order)], result)
        elif name not in _ROW_MAJOR:
            alike = (x for x in op.operands if orders.get(x) and x.type.shape == result.type.shape)
            orders[result] = next(map(orders.__getitem__, alike), [])
    return orders


def layouts_of(module: Any) -> Layouts:
    main = Entry(module)
    inputs, outputs = (list(map(_mode, main.attributes(x))) for x in ("arg_attrs", "res_attrs"))
    parameters = list(map(_requested, main.block.arguments, inputs))
    natural = _natural_orders(main, parameters) if "auto" in outputs else {}
    results = [
        natural.get(value, []) if mode == "auto" else _requested(value, mode)
        for value, mode in zip(main.results, outputs)
    ]
    return Layouts(parameters, results)


def make_row_major(module: Any, layouts: Layouts) -> None:
    """Has `main` take and give its arrays as they lie in memory."""
    if not any(layouts.parameters + layouts.results):
        return
    main = Entry(module)
    with module.context, ir.Location.name("layout"):
        for stored, order in zip(main.block.arguments, layouts.parameters):
            if order:
                shape = [stored.type.shape[axis] for axis in order]
                stored.set_type(ir.RankedTensorType.get(shape, stored.type.element_type))
                with ir.InsertionPoint.at_block_begin(main.block):
                    logical = stablehlo.transpose(stored, inverse(order))
                stored.replace_all_uses_except(logical, logical.owner.operation)
        with ir.InsertionPoint(main.terminator):
            pairs = zip(main.results, layouts.results)
            results = [stablehlo.transpose(x, order) if order else x for x, order in pairs]
        main.set_results(results)
