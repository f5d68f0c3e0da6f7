"""Adam and AdamW, in float32.

    m = b1 * m + (1 - b1) * g       u = m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + epsilon)
    v = b2 * v + (1 - b2) * g^2     p = p - rate * (u + weight_decay * p)

The composite takes constants alone. Where a schedule or anything else comes between the step and
the parameters, it gives just the step: as an update to zeros, or to the weight decay's term.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from xla_lowering.algebra.elements import Axes, Element, on_axes
from xla_lowering.algebra.forms import Form
from xla_lowering.algebra.reader import Algebra
from xla_lowering.algebra.variables import behind, squared
from xla_lowering.algebra.writer import write
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.matching import Users
from xla_lowering.ir.spec.composites import Adam
from xla_lowering.ir.value import Value, make_many
from xla_lowering.recognise.finding import Found, Miss, expect, formulas

# The operator multiplies by 1 - rate * weight_decay, in float32. From here on, that is within 0.4%
# of the decay. Near 1 it would lose the bits of the parameter instead.
_LEAST_DECAY = 2**-17
_LATE = 2.0**30  # A step at which no average is corrected, for a program that does that itself.


class _OfTheGradient(Algebra):
    def is_own(self, node: Value) -> bool:
        """The corrections stay atoms, whatever the step's count is made from."""
        return node in self.inside


class Average(NamedTuple):
    """`new` is `decay * old + weight * x`."""

    new: Element
    old: Element
    weight: float
    decay: Form

    def corrected(self, algebra: Algebra) -> tuple[Form, float, Element] | None:
        """Returns it over the 1 - decay^t that the program has, with that decay and that t."""
        for x in (each for each in algebra.factors() if each.value.op == "subtract"):
            one, power = (each.origin() for each in x.operands)
            if not x.axes and ops.scalar_of(one.value) == 1 and power.value.op == "power":
                decay, t = (each.origin() for each in power.operands)
                if self.decay.agrees_with(algebra.read(decay)):
                    new = algebra.read(self.new) / algebra.read(x)
                    return new, float(ops.scalar_of(decay.value)), t
        return None


class Step(NamedTuple):
    u: Form
    averages: tuple[Average, Average]
    decays: tuple[float, float]
    t: Element
    epsilon: float


class Update(NamedTuple):
    """`node` is `factor * (p - rate * (u + weight_decay * p))`."""

    node: Element
    p: Element
    rate: float
    weight_decay: float = 0.0
    factor: Form = Form.of(1)


@formulas("Adam", "sqrt", "power", priority=-1)
def adam(root: Value, users: Users) -> list[Found | Miss]:
    if root.dtype not in FLOATS or (root.op == "power" and ops.scalar_of(root.operands[1]) != 0.5):
        return []

    def read(axes: Axes) -> list[Found | Miss]:
        squares = map(squared, behind(Element.over(root.operands[0], axes), 6))
        g = next(filter(None, squares), None)
        return [] if g is None else _find(_OfTheGradient(g, axes), g.value, root, users)

    return on_axes(root.shape, (), read)


def _find(algebra: Algebra, g: Value, root: Value, users: Users) -> list[Found | Miss]:
    firsts, seconds, step = list[Average](), list[Average](), None
    chain: list[tuple[Element, Form]] = []  # From the step on, while each has only the next user.
    for node, form in algebra.follow(users, g):
        for averages, x in ((firsts, algebra.x), (seconds, algebra.x**2)) if not step else ():
            if average := _average(algebra, node, form, x):
                averages.append(average)
                algebra.name(node)
        if root in algebra.inside:
            step = step or _step(algebra, form, firsts, seconds)
        if step and (not chain or users.only(chain[-1][0].value) is node.value):
            chain.append((node, form))
    if not (firsts and seconds):
        return []
    try:
        if step is None:
            raise Miss("its step is not m / (sqrt(v) + epsilon)")
        arrays = [x for x in algebra.inputs if x.shape]  # The corrections must follow from t.
        return [Found(_replacements(algebra, step, chain), algebra.inside, arrays)]
    except Miss as miss:
        return [Miss(miss.reason, algebra.inside, root)]


def _average(algebra: Algebra, node: Element, form: Form, x: Form) -> Average | None:
    if len(form) != 2 or not x.terms.keys() <= form.terms.keys():
        return None
    own, rest = sorted(form, key=lambda term: term.terms.keys() != x.terms.keys())
    for old in algebra.factors():
        decay = rest / algebra.forms[old] if algebra.forms[old].atoms == rest.atoms else Form()
        if 0 < (decay.number or 0) < 1 - 1e-9 and (weight := (own / x).constant) > 0:
            return Average(node, old, weight, decay)
    return None


def _step(algebra: Algebra, form: Form, *averages: list[Average]) -> Step | None:
    """Returns Adam's step, if the form is a scalar times that."""
    brackets = [x.of[1] for x in form.atoms if x.kind == "group"]
    for m, v in itertools.product(*averages) if len(form) == len(brackets) == 1 else ():
        first, second, epsilon = m.corrected(algebra), v.corrected(algebra), brackets[0].constant
        if first and second and first[2] == second[2]:
            u = first[0] / brackets[0]
            if brackets[0].agrees_with(second[0] ** 0.5 + epsilon) and _is_a_multiple(form, u, m):
                return Step(u, (m, v), (first[1], second[1]), first[2], epsilon)
        root = algebra.read(v.new) ** 0.5
        if (scale := ((brackets[0] - epsilon) / root).number or 0) > 0:
            u = algebra.read(m.new) * scale / brackets[0]
            decays = m.decay.constant, v.decay.constant
            if _is_a_multiple(form, u, m):
                return Step(u, (m, v), decays, Element(ops.constant(_LATE, F32)), epsilon / scale)
    return None


def _is_a_multiple(term: Form, u: Form, m: Average) -> bool:
    """Whether it is a scalar times `u`. The parameters may be scalars too."""
    return not any(x.axes or x.kind == "group" or x.of == m.new for x in (term / u).atoms)


def _replacements(algebra: Algebra, step: Step, chain: list[tuple[Element, Form]]) -> dict:
    m, v = step.averages
    types = {x.value.dtype for x in (m.old, v.old, m.new, v.new, chain[0][0])}
    expect(types == {F32}, "the operator takes a state of float32")
    for average, decay in zip(step.averages, step.decays):
        # The operator takes 1 - decay in float32, where the program rounded each on its own.
        error = abs(1 - decay - average.weight)
        expect(error <= 2**-24, "an average's two weights do not add up to 1")
        expect(error <= 3e-5 * average.weight, f"1 - {decay:.7g} is too inexact in float32")
    # The best update is the last that needs no factor.
    updates = filter(None, (_update(algebra, step, *each) for each in reversed(chain)))
    node, p, *numbers, factor = min(updates, key=lambda each: bool(each.factor.atoms))
    expect(len({p, m.old, v.old}) == 3, "one array is two parts of the state")

    axes, of = algebra.rows, Adam(*step.decays, step.epsilon, *numbers)
    arrays = [x.spread(axes) for x in (p, m.old, v.old, algebra.variable)]
    t = step.t.spread([]).astype(F32)
    new_p, *averages = make_many("adam", [*arrays, t], [arrays[0].type] * 3, of=of)
    results = new_p * write(algebra, factor, []).spread([]).astype(F32), *averages
    return {x.value: x.filled(Element.over(y, axes)) for x, y in zip((node, m.new, v.new), results)}


def _update(algebra: Algebra, step: Step, node: Element, form: Form) -> Update | None:
    own = [term for term in form if _is_a_multiple(term, step.u, step.averages[0])]
    if len(own) != 1 or node.value.dtype is not F32:
        return None
    scale, rest = own[0] / step.u, form - own[0]
    if not rest:
        rate, factor = (-1.0, scale) if scale.atoms else (-scale.constant, Form.of(1))
        return Update(node, Element(ops.constant(0, F32)), rate, 0.0, factor)
    arrays = [x for x in algebra.factors() if algebra.forms[x].terms.keys() == rest.terms.keys()]
    for p in reversed(arrays) if len(rest) == 1 and not scale.atoms else ():
        kept = (rest / algebra.forms[p]).constant
        is_exact = abs(1 - kept) >= _LEAST_DECAY or abs(float(np.float32(kept)) - kept) < 1e-12
        if p.value.dtype is F32 and abs(1 - kept) < 0.5 and is_exact:
            return Update(node, p, -scale.constant, (1 - kept) / -scale.constant)
    return None
