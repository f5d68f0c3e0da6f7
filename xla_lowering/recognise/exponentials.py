"""The algebra of exp(x - max(x)), which softmax, cross entropy and attention share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from xla_lowering.algebra.elements import Axes, Element, on_axes
from xla_lowering.algebra.forms import Form, atom, exp, log, total
from xla_lowering.algebra.reader import Algebra
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.value import Value

_Outcome = TypeVar("_Outcome")


def is_row_maximum(node: Value) -> bool:
    return node.op == "reduce" and node.attrs["kind"] == "maximum" and node.dtype in FLOATS


def on_rows(greatest: Value, read: Callable[[Axes], Iterable[_Outcome]]) -> list[_Outcome]:
    """Calls `read` with the axes of the operand, if the node is a maximum of its rows."""
    if not is_row_maximum(greatest):
        return []
    return on_axes(greatest.operands[0].shape, greatest.attrs["axes"], lambda x: list(read(x)))


def shift_in(exponent: Form, x: Form) -> tuple[float, Form]:
    """Returns the beta above 0 and the shift for which it is `beta * (x - shift)`, or else 0."""
    slope, rest = exponent.linear_in(x)
    beta = max(slope.number or 0, 0)
    return beta, rest / -beta if beta else rest


def _is_a_finite_shift(x: Element) -> bool:
    """logsumexp shifts by zero where the maximum is infinite."""
    return x.value.op == "select" and x.operands[0].origin().value.op == "is_finite"


class Exponentials(Algebra):
    def __init__(self, greatest: Value, axes: Axes) -> None:
        self.logits = Element.over(greatest.operands[0], axes)
        super().__init__(self.logits, axes)
        self.greatest = greatest
        self.beta = 0.0  # That of exp(beta * x), once it has been read.

    def allows_exponent(self, form: Form) -> bool:
        """Only a shift that keeps it from overflowing counts. The operators never overflow."""
        beta, shift = shift_in(form, self.x)
        if not beta:
            return not self.has_columns(form.axes)
        if len(shift.atoms) != 1 or not (shift.atom.kind == "log" or self._is_a_bound(shift)):
            return False
        self.beta = self.beta or beta
        return True

    def function(self, element: Element, depth: int) -> Form | None:
        """A mask of whole rows of powers stays an atom. As a factor, it would not hide a NaN."""
        if element.value.op != "select" or not self.is_own(element.value):
            return None
        test, *sides = element.operands
        atoms = (x for side in sides for x in self.read(side).atoms)
        has_powers = any(x.kind == "exp" and self.has_columns(x.axes) for x in atoms)
        return atom("array", element) if has_powers and self.is_per_row(test.origin()) else None

    def is_logsumexp(self, node: Element, form: Form) -> bool:
        """Whether it is a row's logsumexp, or the shift of one, which is never infinite."""
        if not self.is_per_row(node):
            return False
        logsumexp = log(total(exp(self.x * (self.beta or 1)), self.columns))
        return form.atoms == logsumexp.atoms or _is_a_finite_shift(node)

    def _is_a_bound(self, shift: Form) -> bool:
        if shift.atom.kind != "array" or not shift.agrees_with(Form.of(shift.atom)):
            return False
        element = shift.atom.of
        op, operands = element.value.op, element.operands
        if _is_a_finite_shift(element):
            operands = operands[1:2]
        elif op != "maximum":
            return element.value is self.greatest
        return any(len(x.atoms) == 1 and self._is_a_bound(x) for x in map(self.read, operands))
