"""Reads the arithmetic around an array as forms, and finds a formula's result and gradient there.

A formula's own nodes are *inside*, and are read whole. Outside, a product is read too, since a
program may have multiplied in any order, but a sum is an atom. Casts have one rule: an exact cast
changes nothing, and one that rounds changes nothing inside, unless float32 goes on from it.
"""

from __future__ import annotations

import copy
import functools
import heapq
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xla_lowering.algebra import forms
from xla_lowering.algebra.elements import Axes, Axis, Element, Role, widens
from xla_lowering.algebra.forms import Form, atom, exp, log, mask, total
from xla_lowering.algebra.places import POINTWISE, Places
from xla_lowering.algebra.rounding import cancels, rounded
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, F32, FLOATS, DType
from xla_lowering.ir.matching import Users, either_way
from xla_lowering.ir.value import Value

_DEEPEST = 16  # Steps from a node back to the variable.

_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5}
_PRODUCTS = {"multiply", "divide", "negate", "power", "select", "reduce", *_ROOTS}
_TESTS = {"lt": {-1}, "le": {-1, 0}, "eq": {0}, "ne": {-1, 1}}  # The signs of a - b that pass.


class Gradient(NamedTuple):
    """`node` is the gradient that `cotangent` gives, plus `others`, which come from elsewhere."""

    node: Element
    cotangent: Element
    others: list[Element]

    def replacement(self, own: Element) -> Value:
        node = self.node
        return sum(map(node.filled, self.others), start=node.filled(own))


class Algebra:
    """The forms around one variable. A family of formulas may override what is not private."""

    # No formula is larger than these, and they keep the search local.
    most_terms, most_nodes, furthest = 32, 384, 40
    product_depth = 4  # How far a product outside is read.
    exact_numbers: tuple[float, ...] = (1,)  # A coefficient in an exponent is rounded to these.

    def __init__(self, variable: Element, axes: Axes) -> None:
        self.places = Places(axes)
        self.rows, self.columns = self.places.rows, self.places.columns
        self.places.add(variable)
        self.variable = variable.origin(self.is_exact)
        self.is_wide = self.variable.value.dtype is F32
        self.x = atom("array", self.variable)
        self.one = Element(ops.constant(1, self.variable.value.dtype))
        self.inside: set[Value] = set()
        # Operands come first.
        self.forms: dict[Element, Form] = {self.variable: self.x, self.one: Form.of(1)}
        self.names: dict[Element, Form] = {}  # See `name`.
        self.unsigned: list[Form] = []  # What the formula knows not to be negative.
        self.cancelled: dict[Value, Value] = {}  # Each sum with a term that is zero, and the rest.
        self._derived: set[Value] = set()  # Results, and what is made from results alone.
        self._origins = [self.variable]  # What has been read, less its views and exact casts.
        self._loose: set[Value] = set()  # Each is such a node plus something from outside.
        self._is_pure = functools.cache(self._is_pure)  # type: ignore[method-assign]

    def is_exact(self, wide: DType, narrow: DType) -> bool:
        return widens(wide, narrow)

    def is_real(self, dtype: DType) -> bool:
        """Whether arithmetic in this type is that of the real numbers, but for rounding."""
        return dtype in FLOATS

    def function(self, element: Element, depth: int) -> Form | None:
        """Returns the form of an op that only this family reads."""
        return None

    def place(self, node: Value) -> Element | None:
        return self.places.guess(node) or self.places.alike(node)

    def allows_exponent(self, form: Form) -> bool:
        return True

    def goes_on(self, node: Value) -> bool:
        """Whether the search goes on to this user."""
        return node.op in POINTWISE or node.op == "reduce"

    # From nodes to forms.

    def read(self, element: Element, depth: int | None = None) -> Form:
        if (form := self.forms.get(element)) is None:
            form = self._read(element, self.product_depth if depth is None else depth)
            if form is None or len(form) > self.most_terms:
                form = atom("array", element)
            self.forms[element] = form
        return form

    def _read(self, element: Element, depth: int) -> Form | None:
        node = element.value
        if node is self.variable.value:
            return None
        if (moved := element.moved()) is not None:
            return self.read(moved, depth)
        if node.op != "convert" or not self.is_exact(node.dtype, node.operands[0].dtype):
            self._origins.append(element)
        if (number := ops.scalar_of(node)) is not None:
            if not self.is_real(node.dtype) or not math.isfinite(number):
                return None
            is_float = node.dtype.is_float
            return Form.of(rounded(float(number), node.dtype) if is_float else int(number))
        if node.op == "convert":
            return self._cast(element, depth)
        if (form := self.function(element, depth)) is not None or node in self._loose:
            return form
        if self.is_own(node):
            return self.evaluate(element, self.product_depth)
        return self.evaluate(element, depth - 1) if depth and node.op in _PRODUCTS else None

    def _cast(self, element: Element, depth: int) -> Form | None:
        (operand,), dtype = element.operands, element.value.dtype
        if operand.value.dtype is BOOL:
            return self.truth(operand)
        if self.is_exact(dtype, operand.value.dtype):
            shows_rounding = self.is_wide and self.is_own(operand.value.base)
            return None if shows_rounding and dtype is F32 else self.read(operand, depth)
        is_rounding = dtype in FLOATS and operand.value.dtype in FLOATS
        return self.read(operand, depth) if is_rounding and self.is_own(element.value) else None

    def is_own(self, node: Value) -> bool:
        return node in self.inside or self._is_pure(node, 8)

    def _is_pure(self, node: Value, depth: int) -> bool:
        """Whether it is made from nothing but the variable, numbers and masks."""
        if node is self.variable.value or node.dtype is BOOL or ops.scalar_of(node) is not None:
            return True
        if not depth or not (node.op in POINTWISE or node.op == "view"):
            return False
        return all(self._is_pure(x, depth - (node.op != "view")) for x in node.operands)

    def evaluate(self, element: Element, depth: int) -> Form | None:
        node, op = element.value, element.value.op
        if not self.is_real(node.dtype) or not node.operands:
            return None
        if op == "reduce":
            return self.read_sum(element, depth) if node.attrs["kind"] == "add" else None
        if op == "select":
            return self._choice(element, depth)
        if op not in _FUNCTIONS or not self.is_real(node.operands[0].dtype):
            return None
        operands = [self.read(operand, depth) for operand in element.operands]
        form = _FUNCTIONS[op](self, *operands)
        if form is None or op not in ("add", "subtract") or not all(operands):
            return form and _denoised(form)
        # What is left when equal forms cancel is their rounding, which no form describes.
        if self.is_per_row(element):
            return atom("noise", element) if form.vanishes() else form
        return form or None

    def is_per_row(self, element: Element) -> bool:
        has_width = element.having(Role.WIDTH)
        return bool(self.columns) and not has_width and not self.has_columns(element.axes)

    def has_columns(self, axes: Iterable[Axis]) -> bool:
        return set(self.columns) <= set(axes)

    def read_sum(self, element: Element, depth: int) -> Form | None:
        """Returns the form of a reduction or of a matrix product."""
        operands, axes = self.places.summands(element)
        if not operands:
            return None
        form = total(math.prod((self.read(x, depth) for x in operands), start=Form.of(1)), axes)
        return Form() if self.is_per_row(element) and form.vanishes() else form

    def _choice(self, node: Element, depth: int) -> Form | None:
        test, on_true, on_false = node.operands
        if test.origin().value.op == "is_finite":
            return None  # Forms know nothing of infinities.
        if (holds := self.truth(test)).number is not None:
            return self.read(on_true if holds.number else on_false, depth)
        if math.isnan(ops.scalar_of(on_false.value) or 0):
            return self.read(on_true, depth) + atom("nan unless", test.origin())
        a, b = self.read(on_true, depth), self.read(on_false, depth)
        if not a or not b:
            return _denoised(self.truth(test, not b) * (a + b))
        is_a_step = all(each.kind == "mask" for each in a.atoms | b.atoms)
        if is_a_step:
            return b + holds * (a - b)
        return a if a.agrees_with(b) else None

    def truth(self, test: Element, holds: bool = True) -> Form:
        """Returns the mask of where the test is `holds`. It is 1 or 0 if signs settle that."""
        test = test.origin()
        op, operands = test.value.op, test.value.operands
        if op == "not":
            return self.truth(test.operands[0], not holds)
        is_own = op in _TESTS and any(self.is_own(x.base) for x in operands)
        if not is_own or operands[0].dtype not in FLOATS or len(set(operands)) == 1:
            return mask(test, holds)  # The last is a test for NaN.
        difference = operator.sub(*map(self.read, test.operands))
        results = lambda form: {(sign in _TESTS[op]) == holds for sign in self.signs(form)}
        may_seek_nan = self.columns and difference.atoms and not self.is_per_row(test)
        if difference and not may_seek_nan and len(known := results(difference)) == 1:
            return Form.of(known.pop())
        if [x.kind for x in difference.atoms] == ["mask"]:  # It was a truth value before.
            own, is_true = difference.atom.of
            (on,), (off,) = results(difference.without(bool)), results(Form.of(difference.constant))
            return Form.of(on) if on == off else mask(own, is_true == on)
        return mask(test, holds)

    def signs(self, form: Form) -> set[int]:
        given = {s for s in (1, -1) for each in self.unsigned if form.agrees_with(each * s)}
        return given | {0} if given else forms.signs(form)

    def snapped(self, form: Form) -> Form:
        """Returns the form with each coefficient exact that only rounding has moved."""
        exact = [sign * number for number in self.exact_numbers for sign in (1, -1)]
        return Form(
            (monomial, next((x for x in exact if cancels(c + -x, -x)), c))
            for monomial, c in form.terms.items()
        )

    # The search.

    def define(self, value: Value) -> Element | None:
        """Takes the arithmetic from the variable to the value inside, and returns its place."""

        @functools.cache
        def takes(node: Value, depth: int) -> bool:
            if node is self.variable.value:
                return True
            if not depth or not (self.goes_on(node) or node.op == "view"):
                return False
            if is_between := any([takes(x, depth - 1) for x in node.operands]):
                self.inside.add(node)
            return is_between

        takes(value, _DEEPEST)
        for node in sorted(self.inside, key=lambda node: node.serial):
            self.places.guess(node)
        return self.places[value]

    def follow(self, users: Users, *starts: Value) -> Iterator[tuple[Element, Form]]:
        """Yields each node that arithmetic makes from those inside, in order, with its form."""
        distance = dict.fromkeys([*self.inside, *starts], 0)
        waiting = sorted((users.position[node], node) for node in distance)
        while waiting:
            _, node = heapq.heappop(waiting)
            if node.op != "view":
                place, form = self._enter(node)
                if place is not None and form is not None:
                    yield place, form
                if node not in self.inside and node not in starts:
                    continue
            steps = distance[node] + (node.op != "view")
            is_near = steps < self.furthest and len(distance) < self.most_nodes
            for user in users[node] if is_near else ():
                goes_on = user.op == "view" or (user.dtype is not BOOL and self.goes_on(user))
                if goes_on and user not in distance:
                    distance[user] = steps
                    heapq.heappush(waiting, (users.position[user], user))

    def _enter(self, node: Value) -> tuple[Element | None, Form | None]:
        place = self.place(node)
        own = [x for x in node.operands if x.base in self.inside]
        if own and all(x.base in self._derived for x in own):
            self._derived.add(node)
            # What is made from a result may be its cotangent, whose terms are no concern of ours.
            variables = [x for x in node.operands if not ops.is_zero(x)]
            is_loose = len(own) == 1 < len(variables) and not own[0].layout.is_broadcast
            if node.op in ("add", "subtract") and is_loose:
                self._loose.add(node)
                return place, None if place is None else self.evaluate(place, self.product_depth)
        self.inside.add(node)
        if place is None:
            return None, None
        form = self.read(place)
        for term, rest in either_way(node) if node.op == "add" else ():
            if term.base in self.inside and not self.read(place.of(term)):
                self.cancelled[node] = rest
        is_unread = form.atoms == atom("array", place).atoms and place != self.variable
        if is_unread and not self.is_per_row(place):  # A row's shift may be any function.
            self.inside.remove(node)
        return place, form

    def name(self, element: Element, kind: forms.Kind = "array") -> Form:
        """From here on the element is an atom."""
        self.forms[element] = self.names[element] = atom(kind, element)
        return self.forms[element]

    def close(self, element: Element) -> None:
        """Marks a result. Only its multiples are read, since JAX writes some gradients so."""
        self._derived.add(element.value)

    def assuming(self, x: Form) -> Algebra:
        """Returns a reading of the same nodes, in which the variable has another form."""
        other = copy.copy(self)
        other.x, other.forms, other._origins = x, {self.variable: x, **self.names}, []
        return other

    def repeats_a_result(self, node: Value) -> bool:
        return node in self._derived and node.op == "convert"

    def factors(self) -> list[Element]:
        """Returns what may be a cotangent or a weight. Each comes before its own operands."""
        steps = self.inside - self._derived - {self.variable.value}
        found = (x for x in self._origins if x.value not in steps and x in self.forms)
        return sorted(found, key=lambda x: -x.value.serial)

    def gradient(self, node: Element, pull_back: Callable[[Form], Form]) -> Gradient | None:
        """Returns how the node is `pull_back(g)` for some cotangent g, if it is."""
        others = [x for x in self._addends(node) if x.origin().value not in self.inside]
        if not (own := self.own_part(node, others)):
            return None
        # Most candidates are ruled out by the arrays that they are made of.
        one, arrays = self.one, _arrays(own)  # The gradient of a sum lacks its factor of one.
        needed = arrays - _arrays(pull_back(atom("array", node)))
        for cotangent in (*self.factors(), one):
            g = self.read(cotangent)
            is_earlier = cotangent is one or cotangent.value.serial < node.value.serial
            if not (g and is_earlier and needed <= _arrays(g) <= arrays):
                continue
            if own.agrees_with(expected := pull_back(g)):
                return Gradient(node, cotangent, others)
            for i, other in enumerate(others):  # A linear term gives a multiple of the cotangent.
                term = self.read(other)
                if _arrays(term) == _arrays(g) and (own + term).agrees_with(expected):
                    return Gradient(node, cotangent, others[:i] + others[i + 1 :])
        return None

    def own_part(self, node: Element, others: list[Element]) -> Form:
        """Returns the form of a sum, less some of its terms."""
        terms = self._addends(node)
        for other in others:
            terms.remove(other)
        return sum(map(self.read, terms), start=Form())

    def _addends(self, element: Element, depth: int = 8) -> list[Element]:
        origin = element.unmoved()
        is_read = origin.value in self.inside or origin.value in self._loose
        is_sum = origin.value.op == "add" and is_read
        if not is_sum or not depth or origin in self.names:
            return [element]
        return [x for operand in origin.operands for x in self._addends(operand, depth - 1)]

    @property
    def inputs(self) -> set[Value]:
        """The arrays of which the forms assume nothing."""
        is_atom = lambda x: self.forms[x].atoms == atom("array", x).atoms
        assumed = {x.value for x in self.forms if not is_atom(x)} | self.inside | self._loose
        free = {x.value for x in self.forms if x.value.dtype in FLOATS} - assumed
        return {x for x in free if x.op != "constant"} | {self.variable.value}


def _arrays(form: Form) -> set[forms.Atom]:
    return {each for each in form.inner_atoms if each.kind in ("array", "positive")}


def _denoised(form: Form) -> Form:
    """The gradient of a shift is zero, but JAX computes it, and adds it at the row's maximum."""

    kinds = lambda monomial: {x.kind for x, _ in monomial}
    if not any(x.kind == "noise" for x in form.atoms):
        return form
    return Form(term for term in form.terms.items() if not {"noise", "mask"} <= kinds(term[0]))


def _exp(algebra: Algebra, x: Form) -> Form | None:
    x = algebra.snapped(x)
    return exp(x) if algebra.allows_exponent(x) else None


def _log(algebra: Algebra, x: Form) -> Form | None:
    return log(x) if x and -1 not in forms.signs(x) else None


def _power(algebra: Algebra, x: Form, y: Form) -> Form | None:
    if y.number is None and (x.number or 0) > 0:
        return _exp(algebra, y * math.log(x.constant))
    return x**y.constant if 0 < abs(y.number or 0) <= 3 and (x or y.constant > 0) else None


def _abs(algebra: Algebra, x: Form) -> Form | None:
    signs = algebra.signs(x)
    return x if -1 not in signs else -x if 1 not in signs else None


def _maximum(algebra: Algebra, a: Form, b: Form) -> Form | None:
    signs = algebra.signs(a - b)
    return a if -1 not in signs else b if 1 not in signs else None


def _erf(algebra: Algebra, x: Form) -> Form | None:
    return forms.erf(algebra.snapped(x)) if len(x) <= 1 else None


def _less(form: Form | None, number: float) -> Form | None:
    return None if form is None else form - number


_FUNCTIONS: dict[str, Callable[..., Form | None]] = {
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "divide": lambda _, a, b: a / b if b else None,
    "negate": lambda _, x: -x,
    "power": _power,
    "sqrt": lambda algebra, x: _power(algebra, x, Form.of(0.5)),
    "rsqrt": lambda algebra, x: _power(algebra, x, Form.of(-0.5)),
    "abs": _abs,
    "maximum": _maximum,
    "minimum": lambda algebra, a, b: (x := _maximum(algebra, -a, -b)) and -x,
    "exponential": _exp,
    "exp2": lambda algebra, x: _exp(algebra, x * math.log(2)),
    "exponential_minus_one": lambda algebra, x: _less(_exp(algebra, x), 1),
    "logistic": lambda algebra, x: (power := _exp(algebra, -x)) and 1 / (1 + power),
    "tanh": lambda algebra, x: forms.tanh(algebra.snapped(x)),
    "log": _log,
    "log_plus_one": lambda algebra, x: _log(algebra, 1 + x),
    "erf": _erf,
    "erfc": lambda algebra, x: _less(_erf(algebra, -x), -1),
}
