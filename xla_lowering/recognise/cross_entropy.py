"""Cross entropy by integer labels, with any smoothing, weights and z-loss.

A loss is linear in three sums for each row: logsumexp(x), total(x * one_hot) and total(x). So its
gradient, however it was derived, is

    a * softmax(x) + b * one_hot + c

for some a, b and c of each row. Both come from a log_softmax in float32. That subtracts the maximum
first, and so keeps its precision however large the logits are.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from xla_lowering.algebra.elements import Axes, Element
from xla_lowering.algebra.forms import Atom, Form, atom, exp, log, total
from xla_lowering.algebra.variables import uses
from xla_lowering.algebra.writer import find, write
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.exponentials import Exponentials, on_rows
from xla_lowering.recognise.finding import Found, formulas
from xla_lowering.recognise.labels import Labels, as_one_hot, bounded_by, labels_of


class _Losses(Exponentials):
    """Reads a gather or a scatter by labels as a product with a one-hot."""

    def __init__(self, greatest: Value, axes: Axes) -> None:
        super().__init__(greatest, axes)
        self.dense = functools.cache(as_one_hot)
        self.labels = functools.cache(lambda x: labels_of(x, self.rows, self.columns[0]))
        self.partition = total(exp(self.x), self.columns)
        self.logsumexp = log(self.partition)

    def function(self, element: Element, depth: int) -> Form | None:
        node = element.value
        if node.op in ("add", "subtract") and depth and not self.is_own(node):  # Of smoothing.
            form = self.evaluate(element, depth - 1) if self.has_columns(element.axes) else None
            by_class = [x for x in form.atoms if self.has_columns(x.axes)] if form else []
            return form if by_class and all(map(self.labels, by_class)) else None
        dense = self.dense(node) if node.op in ("gather", "result") else None
        return super().function(element, depth) if dense is None else self.read(element.of(dense))

    def goes_on(self, node: Value) -> bool:
        if node.op != "gather" or (dense := self.dense(node)) is None or dense.base.op != "reduce":
            return super().goes_on(node)
        self.places.guess(dense.base.operands[0])
        if place := self.places.guess(dense.base):
            self.places.add(place.of(node))
        return True

    def sums_of_logits(self, users: Users) -> Iterator[Value]:
        """Yields the nodes of each total(x * anything), to which the maximum does not lead."""
        for product in uses(self.variable.value, users, ("view", "convert")):
            sums = [x for x in users[product] if x.op == "reduce"]
            if sums and product.op in ("multiply", "select"):
                yield from (product, *sums)


@formulas("cross entropy", "reduce", priority=1)
def cross_entropy(greatest: Value, users: Users) -> list[Found]:
    return on_rows(greatest, lambda axes: _find(_Losses(greatest, axes), users))


class Gradient(NamedTuple):
    a: Form
    b: Form
    c: Form
    labels: Labels

    @staticmethod
    def of(algebra: _Losses, form: Form) -> Gradient | None:
        by_power, rest = form.linear_in(exp(algebra.x))
        hot = [(x, labels) for x in rest.atoms if (labels := algebra.labels(x))]
        if not by_power or len(hot) != 1:
            return None
        ((one_hot, labels),) = hot
        a, (b, c) = by_power * algebra.partition, rest.linear_in(Form.of(one_hot))
        is_per_row = not any(algebra.has_columns(x.axes) for x in (a, b, c))
        is_found = is_per_row and not any(x.kind == "exp" for x in (a + b + c).atoms)
        return Gradient(a, b, c, labels) if is_found else None


def _find(algebra: _Losses, users: Users) -> Iterator[Found]:
    losses, gradients, uses_of_logsumexp = list[Element](), dict[Element, Gradient](), 0
    starts = algebra.greatest, *algebra.sums_of_logits(users)
    for node, form in algebra.follow(users, *starts) if len(algebra.columns) == 1 else ():
        if node.value.op == "add" and form.agrees_with(algebra.logsumexp):
            uses_of_logsumexp += len(list(uses(node.value, users, ("view", "convert"))))
        if gradient := Gradient.of(algebra, form):
            gradients[node] = gradient
        elif node.value.attrs.get("kind", node.value.op) in ("gather", "add", "subtract"):
            losses += [node] * (not algebra.has_columns(node.axes))
    has_labels = any(algebra.labels(x) for node in losses for x in algebra.read(node).inner_atoms)
    if algebra.beta != 1 or not (gradients or has_labels):
        return
    for is_whole in (True, False) if uses_of_logsumexp == 1 and not gradients else (False,):
        calls = _Calls(algebra, bool(gradients), is_whole)
        found = {node.value: node.filled(calls.gradient(x)) for node, x in gradients.items()}
        found |= {node.value: node.filled(x) for node in losses if (x := calls.loss(node))}
        if calls.is_needed:
            yield Found(found, algebra.inside, algebra.inputs)


class _Calls:
    """Writes losses and gradients. If `is_whole`, a loss with no gradient is one composite."""

    def __init__(self, algebra: _Losses, has_gradient: bool, is_whole: bool) -> None:
        self.algebra, self.is_whole, self.is_needed = algebra, is_whole, has_gradient
        self.rows, self.axes = algebra.rows, algebra.rows + algebra.columns
        x = algebra.logits.array(algebra.rows, algebra.columns)
        self.x = x = x.astype(F32) if has_gradient else x
        self.log_softmax = make("log_softmax", [x], *x.type, axes=(1,))
        self.shifted = atom("array", Element.over(self.log_softmax, self.axes))
        self.logsumexp = self._vector(make("logsumexp", [x, self.log_softmax], F32, x.shape[:1]))

    def _vector(self, x: Value) -> Form:
        return atom("array", Element.over(x, self.rows))

    def _known(self, x: Atom) -> Form | None:
        """Returns a sum along the classes as one that takes no pass of its own, if it is one."""
        algebra = self.algebra
        if x == algebra.logsumexp.atom:
            return self.logsumexp
        if x.kind == "nan unless" and (labels := bounded_by(x.of, self.rows, *algebra.columns)):
            return sum((atom(x.kind, test.of[0]) for test in labels.in_range.atoms), start=Form())
        summand = Form.of(x.of[1]) if x.kind == "sum" and x.of[0] in algebra.columns else Form()
        hot = [*filter(None, map(algebra.labels, summand.atoms))]
        rest = summand.without(algebra.labels)
        if len(hot) != 1 or not any(map(rest.agrees_with, (Form.of(1), algebra.x, self.shifted))):
            return None
        return hot[0].in_range * (self._pick(rest.atom.of, hot[0].columns) if rest.atoms else 1)

    def _pick(self, array: Element, columns: Value) -> Form:
        if self.is_whole and array.value is self.log_softmax:
            loss = make("cross_entropy", [self.x, columns], self.x.dtype, columns.shape)
            return -self._vector(loss)
        matrix = array.array(self.rows, self.algebra.columns)
        return self._vector(ops.take_from_rows(matrix, columns[:, None])[:, 0])

    def _written(self, form: Form) -> Value:
        """Returns a number for each row, in float32."""
        form = form.substitute(self._known)
        element = find(self.algebra, form) or write(self.algebra, form, self.rows)
        return element.array(self.rows).astype(F32)

    def loss(self, node: Element) -> Element | None:
        """Returns a sum with the fewest terms: in x and its logsumexp, or in log_softmax(x)."""
        algebra, logsumexp = self.algebra, self.algebra.logsumexp
        terms, summed = algebra.places.summands(node)
        if not (algebra.has_columns(summed) if terms else node.axes == self.rows):
            return None
        form = total(algebra.read(terms[0]), algebra.columns) if terms else algebra.read(node)
        shifted = {algebra.x.atom: self.shifted + logsumexp, logsumexp.atom: logsumexp}
        plain, best = (x.substitute(self._known) for x in (form, form.substitute(shifted.get)))
        best = min(best, plain, key=len)
        is_ours = logsumexp.atom in form.atoms or any(map(algebra.labels, form.inner_atoms))
        is_simpler = terms or len(best) == 1 + any(x.kind == "nan unless" for x in best.atoms)
        has_powers = any(x.kind in ("exp", "group") for x in best.inner_atoms)
        if not is_ours or not is_simpler or has_powers:
            return None
        self.is_needed |= logsumexp.atom in form.atoms and best is not plain
        losses = write(algebra, best, self.rows).spread(self.rows)
        along = [i for i, axis in enumerate(self.rows) if axis in summed]
        losses = ops.reduce(losses.astype(F32), "add", along) if along else losses
        return Element.over(losses, node.axes)

    def gradient(self, of: Gradient) -> Element:
        a, b, c, (columns, in_range) = of
        if c:  # The operator's gradient has no smoothing.
            p = make("softmax", [self.x], *self.x.type, axes=(1,))
            dx, at_labels = self._written(c)[:, None] + p * self._written(a)[:, None], b * in_range
        else:  # It gives a * (softmax(x) - one_hot).
            operands = [self._written(a), self.log_softmax, columns]
            dx = make("cross_entropy_gradient", operands, *self.x.type)
            at_labels = a.substitute(self._known) + b * in_range
        if at_labels:
            dx = ops.add_to_rows(dx, columns[:, None], self._written(at_labels))
        return Element.over(dx, self.axes)
