"""From a form back to nodes, for the factors that stand beside a formula."""

from __future__ import annotations

import functools
import math
import operator

from xla_lowering.algebra.elements import Axes, Element, size_of
from xla_lowering.algebra.forms import Atom, Form, Kind, Monomial
from xla_lowering.algebra.reader import Algebra
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BF16, F32, DType
from xla_lowering.ir.value import Value


class Unwritable(Exception):
    """Says why a form cannot be computed as it stands."""


def find(algebra: Algebra, form: Form) -> Element | None:
    """Returns an array of the program that has this form, and is no step of the formula."""
    candidates = (x for x in algebra.factors() if algebra.forms[x].atoms <= form.atoms)
    return next((x for x in candidates if algebra.forms[x].agrees_with(form)), None)


def write(algebra: Algebra, form: Form, axes: Axes, dtype: DType = F32) -> Element:
    """Returns the form's value along `axes`. Of the 16-bit types, only bfloat16 has the range."""
    is_an_array = [x.kind for x in form.atoms] in (["array"], ["positive"])
    if is_an_array and form.agrees_with(Form.of(form.atom)):
        return form.atom.of
    return Element.over(_sum(algebra, form, axes, dtype if dtype is BF16 else F32), axes)


def _sum(algebra: Algebra, form: Form, axes: Axes, dtype: DType) -> Value:
    tests = sorted((x for x in form.atoms if x.kind == "nan unless"), key=_age)
    terms = [term for term in form if term.atoms.isdisjoint(tests)]
    if any(len(term.atoms) > 1 for term in form if not term.atoms.isdisjoint(tests)):
        raise Unwritable("a factor may be NaN")
    result = ops.full([axis.extent for axis in axes], 0, dtype)
    for i, term in enumerate(terms):
        (coefficient,) = term.terms.values()
        if not i:
            result = _product(algebra, term, axes, dtype)
        elif float(coefficient) < 0:
            result -= _product(algebra, -term, axes, dtype)
        else:
            result += _product(algebra, term, axes, dtype)
    for test in tests:
        result = ops.select(test.of.spread(axes), result, math.nan)
    return result


def _product(algebra: Algebra, term: Form, axes: Axes, dtype: DType) -> Value:
    """The small factors go first, and the exponentials go as one, since each alone may overflow."""
    ((monomial, coefficient),) = term.terms.items()
    pairs = in_order(monomial)
    result = ops.full([axis.extent for axis in axes], float(coefficient), F32)
    exponent = sum((Form.of(x.of) * n for x, n in pairs if x.kind == "exp"), start=Form())
    if exponent:
        result *= ops.apply("exponential", _sum(algebra, exponent, axes, F32))
    factors = [pair for pair in pairs if pair[0].kind not in ("exp", "mask")]
    _check(factors)
    for i, (factor, power) in enumerate(factors, 1):
        working = dtype if i == len(factors) else F32
        value = views.converted(_factor(algebra, factor, axes), working)
        if power % 1:
            value, power = ops.apply("sqrt", value), 2 * power
        apply = operator.mul if power > 0 else operator.truediv
        result = functools.reduce(apply, [value] * abs(int(power)), result.astype(working))
    for test, holds in (x.of for x, _ in pairs if x.kind == "mask"):
        result = ops.select(test.spread(axes), *(result, 0)[:: 1 if holds else -1])
    return result.astype(dtype)


def _check(factors: list[tuple[Atom, float]]) -> None:
    """A normal form may have moved a factor to where floats cannot follow it."""
    roots = [power % 1 for _, power in factors if power % 1]
    if roots not in ([], [0.5]):
        raise Unwritable("a factor is a root")
    if len(factors) > 1 and any(_is_a_sum_of("mask", factor) for factor, _ in factors):
        raise Unwritable("a factor has left the mask that guards it")


def _is_a_sum_of(kind: Kind, x: Atom) -> bool:
    return x.kind == "sum" and any(each.kind == kind for each, _ in x.of[1])


def _factor(algebra: Algebra, factor: Atom, axes: Axes) -> Value:
    if factor.kind in ("array", "positive", "noise"):
        return factor.of.spread(axes)
    if factor.kind == "log":
        return ops.apply("log", _factor(algebra, factor.of, axes).astype(F32))
    if _is_a_sum_of("exp", factor):
        raise Unwritable("a factor is a sum of powers, which would lose their shift")
    if factor.kind == "sum":
        axis, summand = factor.of
        own = [each for each in axes if each in factor.axes]
        terms = _sum(algebra, Form.of(summand), [*own, axis], F32)
        return Element.over(ops.reduce(terms, "add", [len(own)]), own).spread(axes)
    brackets = factor.of[1] if factor.kind == "group" else None
    nodes = (x for x, form in algebra.forms.items() if form is brackets)
    if (node := next(nodes, None)) is None:
        raise Unwritable("a factor has no value of its own")
    return node.spread(axes)


def in_order(monomial: Monomial) -> list[tuple[Atom, float]]:
    """Returns the factors from the smallest to the largest."""
    return sorted(monomial, key=lambda pair: (size_of(pair[0].axes), pair[1] < 0, _age(pair[0])))


def _age(x: Atom | Element | object) -> tuple:
    """Orders atoms in the same way in every process."""
    if isinstance(x, Element):
        return x.value.serial, x.offset, *(stride for _, stride in x.strides)
    if isinstance(x, frozenset):
        return min((_age(atom) for atom, _ in x), default=())
    if isinstance(x, Atom):
        return _age(x.of)
    if isinstance(x, tuple):
        return tuple(number for part in x for number in _age(part))
    return (x,) if isinstance(x, int | float) else ()
