"""Reads the arithmetic around one array as polynomials, in which all spellings of a formula agree.

A finder names what is not arithmetic, such as a tanh or a row's maximum, by a symbol. It then
follows the users of those nodes, and compares the form of each with an operator's formula. That
finds gradients too, in whatever order differentiation has left their terms.
"""

from __future__ import annotations

import dataclasses
import functools
import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.polynomial import ONE, Monomial, Polynomial
from xla_lowering.recognise.rounding import rounded

# No idiom is larger than these, and they keep the search local.
_MOST_TERMS = 16
_DEEPEST_DEFINITION = 16
_DEEPEST_PRODUCT = 4
_FURTHEST = 24  # Steps from the nodes that a finder names.
_MOST_NODES = 256

_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5}
_SCALINGS = ("multiply", "divide", "negate", "convert", "view", "reduce")


@dataclasses.dataclass(frozen=True, eq=False)
class Symbol:
    name: str
    per_row: bool = False
    positive: bool = False  # So it may divide, and have roots.


def symbol(name: str, *, per_row: bool = False, positive: bool = False) -> Polynomial:
    return Polynomial.atom(Symbol(name, per_row, positive))


class RowSum(NamedTuple):
    of: Monomial


class Gradient(NamedTuple):
    """`node` is the gradient that `cotangent` gives, plus `others`, which come from elsewhere."""

    node: Value
    cotangent: Value
    others: list[Value]

    def match(self, build: Callable[..., Value], *inputs: Value) -> Match:
        """`build` takes the cotangent and `inputs`."""

        def total(*values: Value) -> Value:
            own = build(*values[len(self.others) :]).astype(self.node.dtype)
            return sum(values[: len(self.others)], start=own.reshape(*self.node.shape))

        return Match(self.node, [*self.others, self.cotangent, *inputs], total)


class Algebra:
    """Forms of values that have the shape of `x`, one element for each row along `axes`, or one."""

    def __init__(self, x: Value, form: Polynomial, axes: tuple[int, ...] = ()) -> None:
        self.x, self.axes = x, axes
        self.length = math.prod(x.shape[axis] for axis in axes)
        self._others = [axis for axis in range(x.rank) if axis not in axes]
        self._rows = tuple(x.shape[axis] for axis in self._others)
        self.inside: dict[Value, Polynomial] = {}  # The idiom's own nodes.
        self._outside = {x: form}  # What they use.
        self._quotients: set[Value] = set()  # Results that are not quite closed.
        self._multiples: dict[Value, None] = {}  # Those, and what is made from those alone.
        # A multiple plus something else. That may end a gradient, but it is no factor of one.
        self._loose_sums: set[Value] = set()
        self._sums: dict[Monomial, Polynomial] = {ONE: Polynomial.of(self.length)}
        self._functions: list[tuple[str, Polynomial, Polynomial]] = []

    def assume_sum(self, of: Polynomial, total: float) -> None:
        (monomial,) = of.terms
        self._sums[monomial] = Polynomial.of(total)

    def assume(self, op: str, argument: Polynomial, result: Polynomial) -> None:
        self._functions.append((op, argument, result))

    def is_per_row(self, x: Value) -> bool:
        return x.shape != self.x.shape or not any(x.layout.strides[axis] for axis in self.axes)

    def is_per_column(self, x: Value) -> bool:
        return x.shape == self.x.shape and not any(x.layout.strides[axis] for axis in self._others)

    def spreads_rows(self, view: Value) -> bool:
        """Whether this gives every element of a row that row's one value."""
        if view.shape != self.x.shape or view.base.shape != self._rows:
            return False
        return view.layout == views.broadcast_in_dim(view.base, view.shape, self._others).layout

    def row_sum(self, form: Polynomial) -> Polynomial:
        total = Polynomial()
        for monomial, coefficient in form.terms.items():
            varying = frozenset(pair for pair in monomial if self._varies(pair[0]))
            factor = Polynomial([(monomial - varying, coefficient)])
            total += factor * (self._sums.get(varying) or Polynomial.atom(RowSum(varying)))
        return total

    def row_mean(self, form: Polynomial) -> Polynomial:
        return self.row_sum(form) * (1 / self.length)

    def _varies(self, atom: Hashable) -> bool:
        if isinstance(atom, Value):
            return not self.is_per_row(atom)
        return isinstance(atom, Symbol) and not atom.per_row

    def _evaluate(self, node: Value, form: Callable[[Value], Polynomial]) -> Polynomial | None:
        op, operands = node.op, node.operands
        if node.dtype not in FLOATS or not operands or operands[-1].dtype not in FLOATS:
            return None
        first = operands[0]
        if op == "view":
            is_scalar = not first.shape and node.shape in (self.x.shape, self._rows)
            return form(first) if is_scalar or self.spreads_rows(node) else None
        if op == "reduce":
            fits = first.shape == self.x.shape and node.attrs == {"kind": "add", "axes": self.axes}
            return self.row_sum(form(first)) if fits else None
        if op == "select":  # A finder may give a test the form 1 or 0.
            test = self.inside.get(first)
            return test and form(operands[1 if test.constant else 2])
        if op == "convert":
            return None if self._shows_its_rounding(node) else form(first)
        if op == "negate":
            return -form(first)
        if op == "multiply":
            return form(first) * form(operands[1])
        if op in ("add", "subtract"):
            a, b = map(form, operands)
            total = a + b if op == "add" else a - b
            # What is left when two equal forms cancel is their rounding, which no form describes.
            return total if total.terms or not a.terms else None
        if op == "divide":
            inverse = _raised(form(operands[1]), -1)
            return inverse and form(first) * inverse
        if op in _ROOTS or op == "power":
            exponent = _ROOTS.get(op) or ops.scalar_of(operands[1])
            return None if exponent is None else _raised(form(first), float(exponent))
        known = (y for f, x, y in self._functions if f == op and form(first).agrees_with(x))
        return next(known, None)

    def _shows_its_rounding(self, convert: Value) -> bool:
        """Whether a formula in float32 goes on from a part of itself that it has rounded."""
        (narrow,) = convert.operands
        is_wide = convert.dtype is F32 and views.narrowest(self.x).dtype is F32
        return is_wide and narrow.dtype is not F32 and narrow in self.inside

    def form(self, value: Value, depth: int = _DEEPEST_PRODUCT) -> Polynomial:
        """Outside the idiom a sum is an atom, but a product is read: it may have a factor of x."""
        if known := self.inside.get(value) or self._outside.get(value):
            return known
        form = None
        if (number := ops.scalar_of(value)) is not None:
            if value.dtype in FLOATS and number and math.isfinite(number):
                form = Polynomial.of(rounded(float(number), value.dtype))
        elif depth and (value.op in _SCALINGS or value.op == "power"):
            form = self._evaluate(value, lambda x: self.form(x, depth - 1))
        if form is None or len(form.terms) > _MOST_TERMS:
            form = Polynomial.atom(value)
        return self._outside.setdefault(value, form)

    def define(self, value: Value, depth: int = _DEEPEST_DEFINITION) -> Polynomial:
        """Takes `value` into the idiom, with the arithmetic that makes it from x."""
        known = value in self.inside or value in self._outside
        if not known and depth and ops.scalar_of(value) is None:
            form = self._evaluate(value, lambda x: self.define(x, depth - 1))
            if form and len(form.terms) <= _MOST_TERMS:
                self.inside[value] = form
        return self.form(value, 0)

    def follow(self, users: Users) -> Iterator[tuple[Value, Polynomial]]:
        """The nodes of the shape of x that arithmetic makes from the idiom's, in order."""
        distance = dict.fromkeys(self.inside, 0)
        waiting = sorted((users.position[node], node) for node in distance)
        while waiting:
            _, node = heapq.heappop(waiting)
            form = self.inside.get(node) or self._evaluate(node, self.form)
            if form is None or len(form.terms) > _MOST_TERMS:
                continue
            own = [x for x in node.operands if x in self.inside]
            is_multiple = own and all(x in self._multiples for x in own)
            if is_multiple and node.op in ("add", "subtract") and len(own) == 1:
                self._loose_sums.add(node)
            else:
                self.inside[node] = form
                self._multiples |= {node: None} if is_multiple else {}
            if node.shape == self.x.shape:
                yield node, form
            if node not in self.inside or distance[node] == _FURTHEST:
                continue
            for user in users[node][: max(_MOST_NODES - len(distance), 0)]:
                if user not in distance and (node not in self._quotients or user.op == "multiply"):
                    distance[user] = distance[node] + 1
                    heapq.heappush(waiting, (users.position[user], user))

    def close(self, node: Value) -> None:
        """Marks a result of the idiom. What is made from it is no part of the idiom.

        JAX 0.12 writes the gradient of a quotient with the quotient, so its multiples may be.
        """
        if node.op == "divide":
            self._quotients.add(node)
            self._multiples[node] = None
        else:
            self.inside.pop(node, None)
            self._loose_sums.discard(node)
            self._outside[node] = Polynomial.atom(node)

    def factors(self) -> list[Value]:
        """What may be a cotangent or a weight. One comes before those that it is made from."""
        values = (*reversed(self._outside), *(x for x in self._multiples if x in self.inside))
        return [value for value in values if value.shape == self.x.shape]

    def gradient_finder(
        self, users: Users, pull_back: Callable[[Polynomial], Polynomial]
    ) -> Callable[[Value], Gradient | None]:
        """A test of whether a node is `pull_back(g)` for some cotangent g."""
        expected = functools.cache(lambda cotangent: pull_back(self.form(cotangent)))
        one = ops.full(self.x.shape, 1, self.x.dtype)  # The gradient of a sum has lost this factor.

        def find(node: Value) -> Gradient | None:
            addends = self._addends(node)
            others = [x for x in addends if x not in self.inside]
            own = sum((self.inside[x] for x in addends if x in self.inside), start=Polynomial())
            if not own.terms:
                return None
            earlier = (x for x in self.factors() if users.position.get(x, 0) < users.position[node])
            for cotangent in (*earlier, one):
                if own.agrees_with(expected(cotangent)):
                    return Gradient(node, cotangent, others)
                if cotangent in others and (own + self.form(cotangent)).agrees_with(
                    expected(cotangent)
                ):
                    others.remove(cotangent)  # It is a term of its own gradient.
                    return Gradient(node, cotangent, others)
            return None

        return find

    def _addends(self, node: Value, depth: int = 8) -> list[Value]:
        if node.op != "add" or not depth or not (node in self.inside or node in self._loose_sums):
            return [node]
        return [x for operand in node.operands for x in self._addends(operand, depth - 1)]


def _raised(base: Polynomial, exponent: float) -> Polynomial | None:
    if exponent in (1, 2, 3):
        return base**exponent
    if len(base.terms) != 1 or not abs(exponent) <= 3 or min(map(float, base.terms.values())) <= 0:
        return None
    positive = all(isinstance(atom, Symbol) and atom.positive for atom in base.atoms)
    return base**exponent if positive else None
