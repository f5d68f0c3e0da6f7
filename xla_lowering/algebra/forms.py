"""Normal forms: sums of products of atoms, whose exponents may be negative or fractional.

`exp`, `log` and `total` distribute over a form as far as they can. So exp(x - m) / sum(exp(x - m))
is the same form as exp(x) / sum(exp(x)), and a factor of a row is the same on either side of a sum.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from xla_lowering.algebra.elements import Axis, Element
from xla_lowering.algebra.rounding import Number, cancels

Kind = Literal[
    "array",  # An element of any array,
    "positive",  # of one that is above zero,
    "noise",  # of a row's number that is zero but for rounding,
    "nan unless",  # and of a test, for the number that is 0 where that holds and NaN elsewhere.
    "mask",  # A test's element and a truth value: 1 where they are equal, and 0 elsewhere.
    "exp",  # Of a monomial,
    "erf",  # of a monomial and a positive coefficient,
    "log",  # and of an atom.
    "sum",  # An axis, and the monomial that is summed along it.
    "group",  # A serial number and a form: a sum in brackets, which may divide and have roots.
    "root",  # The same, once `vanishes` has multiplied its whole powers out.
    "silu",  # Of an element, where an earlier pass has found the function,
    "silu'",  # or its derivative.
]


class Atom(NamedTuple):
    kind: Kind
    of: Any
    axes: frozenset[Axis]  # Those that it varies along.


Monomial = frozenset[tuple[Atom, float]]  # Atoms, with their exponents.

_ONE: Monomial = frozenset()
_MOST_EXPANDED = 512  # Terms.
_serials = itertools.count()


def _product(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = 1 if atom.kind == "mask" else exponents.get(atom, 0) + exponent
    return frozenset(pair for pair in exponents.items() if pair[1])


def _axes_of(monomial: Monomial) -> frozenset[Axis]:
    return frozenset().union(*(atom.axes for atom, _ in monomial))


class Form:
    def __init__(self, terms: Iterable[tuple[Monomial, Number]] = ()) -> None:
        self.terms: dict[Monomial, Number] = {}
        for monomial, coefficient in terms:
            if monomial not in self.terms:
                self.terms[monomial] = coefficient
            elif not cancels(total := self.terms.pop(monomial) + coefficient, coefficient):
                self.terms[monomial] = total

    @staticmethod
    def of(x: Form | Atom | Monomial | Number) -> Form:
        if isinstance(x, Atom):
            return Form([(frozenset({(x, 1)}), 1)])
        if isinstance(x, frozenset):
            return Form([(x, 1)])
        return x if isinstance(x, Form) else Form([(_ONE, x)] if float(x) else [])

    def __repr__(self) -> str:
        return " + ".join(f"{float(c):.7g}{_text(m)}" for m, c in self.terms.items()) or "0"

    @functools.cached_property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom, _ in monomial}

    @functools.cached_property
    def inner_atoms(self) -> set[Atom]:
        """Its atoms, and those inside its sums and brackets."""
        inner = (Form.of(x.of[1]) for x in self.atoms if x.kind in ("sum", "group"))
        return self.atoms.union(*(each.inner_atoms for each in inner))

    @functools.cached_property
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*(atom.axes for atom in self.atoms))

    @functools.cached_property
    def grouped(self) -> Atom:
        return Atom("group", (next(_serials), self), self.axes)

    @property
    def atom(self) -> Atom:
        """Its only atom."""
        (only,) = self.atoms
        return only

    @property
    def constant(self) -> float:
        return float(self.terms.get(_ONE, 0))

    @property
    def number(self) -> float | None:
        """Its value, if it is a constant."""
        return None if self.atoms else self.constant

    def __iter__(self) -> Iterator[Form]:
        return (Form([term]) for term in self.terms.items())

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Form | float) -> Form:
        return Form([*self.terms.items(), *Form.of(other).terms.items()])

    def __mul__(self, other: Form | float) -> Form:
        theirs = Form.of(other).terms.items()
        return Form([(_product(a, b), c * d) for a, c in self.terms.items() for b, d in theirs])

    __radd__, __rmul__ = __add__, __mul__

    # fmt: off
    def __neg__(self) -> Form: return Form([(m, c * -1) for m, c in self.terms.items()])
    def __sub__(self, other: Form | float) -> Form: return self + -other
    def __rsub__(self, other: float) -> Form: return -self + other
    def __truediv__(self, other: Form | float) -> Form: return self * other**-1
    def __rtruediv__(self, other: float) -> Form: return self**-1 * other
    # fmt: on

    def __pow__(self, exponent: float) -> Form:
        if exponent in range(5):
            return math.prod([self] * int(exponent), start=Form.of(1))
        if len(self) == 1:
            ((monomial, coefficient),) = self.terms.items()
            # The root of x * x is not x, and a mask has no reciprocal.
            has_root = float(coefficient) > 0 and all(_has_roots(*pair) for pair in monomial)
            if (has_root or not exponent % 1) and all(x.kind != "mask" for x, _ in monomial):
                raised = frozenset((atom, n * exponent) for atom, n in monomial if exponent)
                return Form([(raised, coefficient**exponent)])
        return Form.of(frozenset({(self.grouped, exponent)}))

    def split(self, is_inner: Callable[[Atom], object]) -> dict[Monomial, Form]:
        """Returns the form as a polynomial in some atoms, with the others in its coefficients."""
        terms = collections.defaultdict(list)
        for monomial, coefficient in self.terms.items():
            inner = frozenset(pair for pair in monomial if is_inner(pair[0]))
            terms[inner].append((monomial - inner, coefficient))
        return {inner: Form(outer) for inner, outer in terms.items()}

    def linear_in(self, x: Form) -> tuple[Form, Form]:
        """Returns the a and the b for which it is `a * x + b`. `x` has one term."""
        parts = self.split(x.atoms.__contains__)
        own = {*x.terms, _ONE}
        if not parts.keys() <= own:
            return Form(), self
        return parts.get(next(iter(x.terms)), Form()), parts.get(_ONE, Form())

    def without(self, is_dropped: Callable[[Atom], object]) -> Form:
        """Returns the form with 1 in place of some atoms."""
        return sum(self.split(is_dropped).values(), start=Form())

    def agrees_with(self, other: Form | float) -> bool:
        """Whether they are equal, to within the rounding of the constants that made them."""
        return (self - other).vanishes()

    def vanishes(self) -> bool:
        """Whether it is zero, once it is over a common denominator."""
        groups = [atom for atom in self.atoms if atom.kind == "group"]
        if not groups or len(self) > _MOST_EXPANDED:
            return not self.terms
        related = set(groups)
        for group in groups:  # The list grows.
            groups += [x for x in group.of[1].atoms - related if x.kind == "group"]
            related |= group.of[1].atoms
        parts = self.split(lambda atom: atom not in related).values()
        newest = max(groups, key=lambda group: group.of[0])
        return min(map(len, parts)) > 1 and all(_cleared(x, newest).vanishes() for x in parts)

    def substitute(self, known: Callable[[Atom], Form | None]) -> Form:
        """Returns the form with each atom that is `known` replaced, inside sums and logs too."""

        def replaced(atom: Atom) -> Form:
            if (form := known(atom)) is not None:
                return form
            if atom.kind == "sum":
                return total(Form.of(atom.of[1]).substitute(known), atom.of[:1])
            return log(replaced(atom.of)) if atom.kind == "log" else Form.of(atom)

        terms = (
            math.prod((replaced(atom) ** n for atom, n in monomial), start=Form.of(coefficient))
            for monomial, coefficient in self.terms.items()
        )
        return sum(terms, start=Form())


def _text(x: object) -> str:
    if isinstance(x, frozenset):
        return "".join(f" {_text(atom)}^{exponent:g}" for atom, exponent in x)
    if isinstance(x, Atom):
        return f"{x.kind}({_text(x.of)})"
    if isinstance(x, Element):
        return f"{x.value.op}{x.value.serial}{[axis.number for axis in x.axes]}"
    return ",".join(map(_text, x)) if type(x) is tuple else str(getattr(x, "number", None) or x)


def _has_roots(atom: Atom, exponent: float) -> bool:
    return bool(exponent % 2) or atom.kind in ("positive", "exp")


def _cleared(form: Form, group: Atom) -> Form:
    """Returns the form times a power of `group`, with the brackets multiplied out."""
    by_power = {dict(m).get(group, 0): x for m, x in form.split(group.__eq__).items()}
    lowest, root = math.floor(min(by_power)), group._replace(kind="root")
    cleared = Form()
    for exponent, coefficient in by_power.items():
        whole, fraction = divmod(exponent - lowest, 1)
        powers = [group.of[1]] * int(whole)
        powers += [Form.of(frozenset({(root, fraction)}))] if fraction else []
        cleared += math.prod(powers, start=coefficient)
    return cleared


def atom(kind: Kind, element: Element) -> Form:
    return Form.of(Atom(kind, element, frozenset(element.axes)))


def mask(test: Element, holds: bool = True) -> Form:
    return Form.of(Atom("mask", (test, holds), frozenset(test.axes)))


def exp(x: Form) -> Form:
    result = Form.of(1)
    for monomial, coefficient in x.terms.items():
        (first, exponent), *others = monomial or [(None, 0)]
        if first and (first.kind, exponent, others) == ("log", 1, []):
            result *= Form.of(first.of) ** float(coefficient)
        else:
            result *= Form.of(Atom("exp", monomial, _axes_of(monomial))) ** float(coefficient)
    return result


def log(x: Form) -> Form:
    """`x` is not negative, and nor is any of its factors."""
    is_product = len(x) == 1 and all(each.kind != "mask" for each in x.atoms)
    ((monomial, coefficient),) = (x if is_product else Form.of(x.grouped)).terms.items()
    result = Form.of(math.log(float(coefficient)))
    for each, exponent in monomial:
        logarithm = each.of if each.kind == "exp" else Atom("log", each, each.axes)
        result += Form.of(logarithm) * exponent
    return result


def tanh(x: Form) -> Form:
    return 2 / (1 + exp(-2 * x)) - 1


def erf(x: Form) -> Form:
    """`x` has one term at most."""
    return Form(
        (frozenset({(Atom("erf", (m, abs(float(c))), _axes_of(m)), 1)}), math.copysign(1, c))
        for m, c in x.terms.items()
    )


def total(x: Form, axes: Iterable[Axis]) -> Form:
    """Returns the sum along `axes`."""
    for axis in sorted(axes):
        parts = x.split({each for each in x.atoms if axis in each.axes}.__contains__)
        x = sum((_total(varying, axis) * parts[varying] for varying in parts), start=Form())
    return x


def _total(x: Monomial, axis: Axis) -> Form:
    if not x:
        return Form.of(axis.extent)
    sums = [pair for pair in x if pair[0].kind == "sum" and pair[0].of[0] > axis]
    if len(sums) == 1 and sums[0][1] == 1:  # The two sums change places.
        (outer, summand), others = sums[0][0].of, x - set(sums)
        if outer not in _axes_of(others):
            return total(Form.of(_product(summand, others)), [axis, outer])
    return Form.of(Atom("sum", (axis, x), _axes_of(x) - {axis}))


def signs(x: Form) -> set[int]:
    """Returns the signs that a form may have. An exponential may be so small that it is zero."""
    terms = [math.copysign(1, c) for m, c in x.terms.items() if all(_is_unsigned(a) for a, _ in m)]
    if len(terms) < len(x) or len(set(terms)) > 1:
        return {-1, 0, 1}
    is_strict = any(all(each.kind == "positive" for each, _ in monomial) for monomial in x.terms)
    return {*map(int, terms)} | (set() if is_strict else {0})


def _is_unsigned(x: Atom) -> bool:
    if x.kind in ("sum", "group"):
        return -1 not in signs(Form.of(x.of[1]))
    return x.kind in ("positive", "exp", "mask")
