"""sigmoid, and silu and gelu with their gradients. Those two are x times a gate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xla_lowering.algebra.elements import Axes, Element, on_axes
from xla_lowering.algebra.forms import Atom, Form, atom, erf, exp, mask, tanh
from xla_lowering.algebra.reader import Algebra, Gradient
from xla_lowering.algebra.variables import behind, narrowed, uses
from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.finding import Found, formulas

_LINEAR, _CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)
_ROOT_HALF = math.sqrt(0.5)


class Gate(NamedTuple):
    value: Callable[[Form], Form]
    slope: Callable[[Form, Form], Form]  # Of x and the value.
    functions: list[str]  # The kinds of its `_transcendentals`.


def _sigmoid(x: Form) -> Form:
    return 1 / (1 + exp(-x))


_GATES = {
    "silu": Gate(_sigmoid, lambda x, p: p * (1 - p), ["exp"]),
    "gelu": Gate(
        lambda x: (1 + erf(x * _ROOT_HALF)) / 2,
        lambda x, p: exp(x**2 * -0.5) / math.sqrt(2 * math.pi),
        ["erf"],
    ),
    "tanh_gelu": Gate(
        lambda x: (1 + tanh(_LINEAR * x + _CUBIC * x**3)) / 2,
        lambda x, p: 2 * p * (1 - p) * (_LINEAR + 3 * _CUBIC * x**2),
        ["exp", "exp"],
    ),
}
_TRANSCENDENTAL = "exponential", "exp2", "logistic", "tanh", "erf", "erfc"


class _Pointwise(Algebra):
    """It reads the nodes for x > 0. A program may branch on the sign, so the rest is checked."""

    furthest, product_depth = 20, 8
    exact_numbers = 1, 0.5, _ROOT_HALF, _LINEAR, _CUBIC, 2 * _LINEAR, 2 * _CUBIC

    def __init__(self, variable: Element, axes: Axes) -> None:
        super().__init__(variable, axes)
        self.x = self.forms[self.variable] = atom("positive", self.variable)

    def truth(self, test: Element, holds: bool = True) -> Form:
        """The two branches of a test must add up, where both are the same function."""
        form = super().truth(test, holds)
        return 1 - mask(form.atom.of[0]) if form.atoms and not form.atom.of[1] else form

    def branches(self, gate: Form, users: Users) -> list[Value]:
        """Returns each function of the variable that the gate has, in any branch."""
        found = [self.variable.value]
        for node in found:
            found += [x for x in users[node] if x not in found and self.is_own(x)]
        places = (Element.over(x, self.rows) for x in found if x.op in _TRANSCENDENTAL)
        own = _transcendentals(gate)
        return [x.value for x in places if x.is_whole and _transcendentals(self.read(x)) == own]

    def is_everywhere(self, node: Element, function: Callable[[Form], Form]) -> bool:
        cases = (self, self.assuming(-self.x), self.assuming(Form()))
        return all(case.read(node).agrees_with(function(case.x)) for case in cases)

    def holds_elsewhere(self, gradient: Gradient, derivative: Callable[[Form], Form]) -> bool:
        node, g, others = gradient
        cases = (self.assuming(-self.x), self.assuming(Form()))
        return all(x.own_part(node, others).agrees_with(x.read(g) * derivative(x.x)) for x in cases)


def _readings(start: Value, axes: Axes, users: Users) -> Iterator[tuple[_Pointwise, str]]:
    """Yields each variable that makes `start` a part of some gate, with that gate's name."""
    is_in_a_sum = any(x.op in ("add", "subtract") for x in uses(start, users, ("view", "convert")))
    if start.dtype not in FLOATS or (start.op in _TRANSCENDENTAL[:2] and not is_in_a_sum):
        return
    for x in behind(Element.over(start.operands[0], axes), 6):
        algebra = _Pointwise(x, axes)
        if x.value.dtype not in FLOATS or not algebra.is_own(start.operands[0]):
            continue
        algebra.places.add(Element.over(start, axes))
        if (place := algebra.define(start)) is None:
            continue
        own = _transcendentals(algebra.read(place))
        kinds = [function.kind for function, _ in own]
        for name, gate in _GATES.items():
            if kinds == gate.functions and own == _transcendentals(gate.value(algebra.x)):
                yield algebra, name


def _transcendentals(form: Form) -> set[tuple[Atom, float]]:
    """Returns the functions that a form is made of, with the sizes of the exponents in them."""
    inner = [_transcendentals(x.of[1]) for x in form.atoms if x.kind == "group"]
    pairs = (pair for monomial in form.terms for pair in monomial)
    return {(x, abs(n)) for x, n in pairs if x.kind in ("exp", "erf")}.union(*inner)


@formulas("an activation", *_TRANSCENDENTAL, priority=1)
def gated(start: Value, users: Users) -> list[Found]:
    def find(axes: Axes) -> Iterator[Found]:
        for algebra, name in _readings(start, axes, users):
            if found := dict(_gated(algebra, name, users)):
                yield Found(found, algebra.inside, algebra.inputs, start)

    return on_axes(start.shape, (), lambda axes: list(find(axes)))


def _gated(algebra: _Pointwise, name: str, users: Users) -> Iterator[tuple[Value, Value]]:
    gate, slope = functools.cache(_GATES[name].value), _GATES[name].slope
    result = functools.cache(lambda x: x * gate(x))
    derivative = functools.cache(lambda x: gate(x) + x * slope(x, gate(x)))
    for node, _ in algebra.follow(users, *algebra.branches(gate(algebra.x), users)):
        if algebra.repeats_a_result(node.value):
            continue
        last = node.of(narrowed(node.value, users))
        if algebra.is_everywhere(node, result):
            yield last.value, last.filled(_composite(algebra, last, "gated", gate=name))
            algebra.close(node)
            continue
        gradient = algebra.gradient(node, lambda g: g * derivative(algebra.x))
        if gradient and algebra.holds_elsewhere(gradient, derivative):
            last = node if gradient.others else last
            own = _composite(algebra, last, "gated_gradient", gradient.cotangent, gate=name)
            yield last.value, gradient._replace(node=last).replacement(own)
            algebra.name(node)
            algebra.close(node)


@formulas("sigmoid", "exponential", "exp2", "tanh", priority=1)
def sigmoid(start: Value, users: Users) -> list[Found]:
    def find(axes: Axes) -> Iterator[Found]:
        for algebra in (each for each, name in _readings(start, axes, users) if name == "silu"):
            for node, _ in algebra.follow(users):
                if algebra.is_everywhere(node, _sigmoid):
                    new = node.filled(_composite(algebra, node, "logistic"))
                    yield Found({node.value: new}, algebra.inside, algebra.inputs)
                    return

    return on_axes(start.shape, (), lambda axes: list(find(axes)))


def _composite(algebra: Algebra, like: Element, op: str, *g: Element, **attrs: Any) -> Element:
    operands = [x.spread(algebra.rows) for x in (*g, algebra.variable)]
    dtype = like.value.dtype if all(x.dtype is like.value.dtype for x in operands) else F32
    result = make(op, [x.astype(dtype) for x in operands], dtype, operands[0].shape, **attrs)
    return Element.over(result, algebra.rows)
