"""softmax and log_softmax, and their gradients.

Only the spellings that subtract the maximum count. The others overflow where the operators do not.
"""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.algebra import Algebra, Gradient, symbol
from xla_lowering.recognise.tables import formulas

PROBABILITY, SHIFTED = symbol("probability"), symbol("x - max(x)")
TOTAL = symbol("total", per_row=True, positive=True)
LOG_TOTAL = symbol("log(total)", per_row=True)


def _make(op: str, axes: tuple[int, ...], *operands: Value) -> Value:
    dtype = operands[0].dtype if len({x.dtype for x in operands}) == 1 else F32
    return make(op, [x.astype(dtype) for x in operands], dtype, operands[0].shape, axes=axes)


def _forward(op: str, axes: tuple[int, ...], node: Value, x: Value) -> Match:
    wide = x.dtype if x.dtype is node.dtype else F32
    return Match(node, [x], lambda x: _make(op, axes, x.astype(wide)).astype(node.dtype))


def _backward(op: str, axes: tuple[int, ...], gradient: Gradient, x: Value) -> Match:
    return gradient.match(lambda g, x: _make(f"{op}_gradient", axes, g, _make(op, axes, x)), x)


@formulas("exponential", makes="softmax")
def softmax(exponential: Value, users: Users) -> Iterator[Match]:
    (shifted,) = exponential.operands
    if shifted.op != "subtract" or shifted.dtype not in FLOATS:
        return
    x, shift = shifted.operands
    greatest = shift.base
    if greatest.op != "reduce" or (greatest.attrs["kind"], *greatest.operands) != ("maximum", x):
        return
    axes = greatest.attrs["axes"]
    algebra = Algebra(x, symbol("x"), axes)
    if axes[-1] - axes[0] >= len(axes) or not algebra.spreads_rows(shift):
        return
    algebra.inside |= {shifted: SHIFTED, exponential: PROBABILITY * TOTAL}
    algebra.assume_sum(PROBABILITY, 1)
    algebra.assume("log", TOTAL, LOG_TOTAL)
    total = algebra.row_sum
    forms = {
        "softmax": (PROBABILITY, lambda g: PROBABILITY * (g - total(g * PROBABILITY))),
        "log_softmax": (SHIFTED - LOG_TOTAL, lambda g: g - PROBABILITY * total(g)),
    }
    finders = {name: algebra.gradient_finder(users, forms[name][1]) for name in forms}
    for node, form in algebra.follow(users):
        for op, (result, _) in forms.items():
            if form.agrees_with(result):
                yield _forward(op, axes, node, x)
            elif gradient := finders[op](node):
                yield _backward(op, axes, gradient, x)
            else:
                continue
            algebra.close(node)
            break
