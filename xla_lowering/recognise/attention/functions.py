"""Reads a program's elementwise arithmetic on its scores, and on their cotangent, as functions."""

from __future__ import annotations

from xla_lowering.algebra.elements import Axes, Axis, Element
from xla_lowering.algebra.places import POINTWISE
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BOOL, F32, FLOATS, HALVES
from xla_lowering.ir.graph import ancestors, is_static, parameter
from xla_lowering.ir.value import Type, Value, make
from xla_lowering.recognise.attention import bands
from xla_lowering.recognise.finding import expect

_MOST_NODES = 128


class Reader:
    """Turns elements into scalars, which are computed from parameters.

    All that has a number for each query and key is computed, back to the arrays that it is made of.
    Those are the `sides`. What depends on a variable is in float32, whatever the program's type.
    """

    def __init__(self, heads: Axes, queries: Axis, keys: Axis) -> None:
        self._axes, self._queries, self._keys = [*heads, queries, keys], queries, keys
        self._scalars: dict[Element, Value] = {}
        self._varying: set[Value] = set()
        self._visits = 0
        self.sides: dict[Value, Value] = {}  # The array for each parameter.
        self.absorbed: set[Value] = set()  # The program's nodes that are computed instead.
        # Each test of positions, with one of its values and the band where it has that.
        self.tests: list[tuple[Value, bool, Band]] = []

    def variable(self, x: Element) -> Value:
        self._scalars[x.unmoved()] = variable = parameter(Type(F32, ()))
        self._varying.add(variable)
        return variable

    def read(self, x: Element) -> Value:
        if (x := x.unmoved()) not in self._scalars:
            self._visits += 1
            expect(self._visits <= _MOST_NODES, "its scores take too many steps for a kernel")
            self._scalars[x] = scalar = self._read(x)
            for holds in (True, False) if x.value.dtype is BOOL and x.value.operands else ():
                if band := bands.as_band(x.spread(self._axes), holds):
                    self.tests.append((scalar, holds, band))
        return self._scalars[x]

    def _read(self, x: Element) -> Value:
        node, varies = x.value, [axis in x.axes for axis in (self._queries, self._keys)]
        if (number := ops.scalar_of(node)) is not None:
            return ops.constant(number, node.dtype)
        if node.op in POINTWISE and (all(varies) or (any(varies) and is_static(node))):
            self.absorbed.add(node)
            return self._applied(node, [self.read(each) for each in x.operands])
        array = x.spread(self._axes)
        if node.op == "constant" and all(varies) and (choice := bands.as_choice(array)):
            test, a, b = choice
            for holds, inside, outside in ((True, a, b), (False, b, a)):
                if band := bands.as_band(test, holds):
                    self.absorbed.add(node)
                    return ops.select(self._within(band), inside, outside)
        return self._side(array)

    def _side(self, array: Value) -> Value:
        self.sides[scalar := parameter(Type(array.dtype, ()))] = array
        return scalar

    def _within(self, band: Band) -> Value:
        """Stands for a constant mask, which then takes no memory."""
        shape = [axis.extent for axis in self._axes]
        query, key = (self._side(ops.iota(shape, len(shape) + axis)) for axis in (-2, -1))
        test = (key - query >= int(band.least)) & (key - query <= int(band.most))
        self.tests.append((test, True, band))
        return test

    def _applied(self, node: Value, operands: list[Value]) -> Value:
        if self._varying.isdisjoint(operands):
            return make(node.op, operands, node.dtype, (), **node.attrs)
        expect(node.op != "bitcast", "its scores go through bitcast")
        operands = [x.astype(F32) if x.dtype in HALVES else x for x in operands]
        dtype = F32 if node.dtype in HALVES else node.dtype
        if node.op == "convert":
            result = operands[0].astype(dtype)
        else:
            result = make(node.op, operands, dtype, (), **node.attrs)
        self._varying.add(result)
        return result


def is_linear(result: Value, variable: Value) -> bool:
    """Whether the result is the variable times something else, and so is zero where that is."""
    linear = {variable}
    for node in ancestors([result]):
        own = [x in linear for x in node.operands]
        if not any(own):
            continue
        terms = node.operands[node.op == "select" :]
        is_a_sum = node.op in ("add", "subtract", "negate", "select")
        is_of_terms = is_a_sum and all(x in linear or ops.scalar_of(x) == 0 for x in terms)
        is_a_multiple = node.op == "multiply" and sum(own) == 1
        is_scaled = is_a_multiple or (node.op == "divide" and own == [True, False])
        if node.dtype not in FLOATS or not (is_of_terms or is_scaled):
            return False
        linear.add(node)
    return result in linear
