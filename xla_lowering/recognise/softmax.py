"""softmax and log_softmax, and their gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from xla_lowering.algebra.elements import Axes, Element
from xla_lowering.algebra.forms import Form, exp, log, total
from xla_lowering.ir import views
from xla_lowering.ir.dtypes import F32, DType
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.exponentials import Exponentials, on_rows
from xla_lowering.recognise.finding import Found, Miss, formulas

# Each composite's result, and its gradient for a cotangent.
_Functions = dict[str, tuple[Form, Callable[[Form], Form]]]


def _formulas(x: Form, classes: Axes) -> _Functions:
    p = exp(x) / total(exp(x), classes)
    return {
        "softmax": (p, lambda g: p * (g - total(g * p, classes))),
        "log_softmax": (log(p), lambda g: g - p * total(g, classes)),
    }


@formulas("softmax", "reduce")
def softmax(greatest: Value, users: Users) -> list[Found | Miss]:
    return on_rows(greatest, lambda axes: _find(Exponentials(greatest, axes), axes, users))


def _find(algebra: Exponentials, axes: Axes, users: Users) -> Iterator[Found | Miss]:
    found: dict[Value, Value] = {}
    power, functions, is_divided = None, {}, False
    by_logsumexp, declined = set[Value](), None
    for node, form in algebra.follow(users, algebra.greatest):
        if algebra.is_logsumexp(node, form) or by_logsumexp & {x.base for x in node.value.operands}:
            by_logsumexp.add(node.value)
        if not algebra.beta or not algebra.has_columns(node.axes):
            continue
        if power is None:
            power, functions = node.value, _formulas(algebra.x * algebra.beta, algebra.columns)
        if node.value in by_logsumexp:
            if any(form.agrees_with(result) for result, _ in functions.values()):
                declined = node.value
            continue
        is_divided |= any(x.kind != "exp" and n < 0 for term in form.terms for x, n in term)
        if algebra.repeats_a_result(node.value):
            continue
        if (new := _replacement(algebra, axes, functions, node, form)) is not None:
            found[node.value] = new
            algebra.close(node)
    along = [axes.index(axis) for axis in algebra.columns]
    if found and along[-1] - along[0] >= len(along):
        yield Miss("its axes are not adjacent", algebra.inside)
    elif found:
        yield Found(found | algebra.cancelled, algebra.inside, algebra.inputs, power)
    elif declined is not None:
        reason = "it goes through a logsumexp, which differs for infinite and huge logits"
        yield Miss(reason, algebra.inside, declined)
    elif is_divided:
        yield Miss("its total is not that of all its powers", algebra.inside, power)


def _replacement(
    algebra: Exponentials, axes: Axes, functions: _Functions, node: Element, form: Form
) -> Value | None:
    """Returns the composite's call, if the node is one of the functions or its gradient."""
    of = functools.partial(_composite, axes, tuple(map(axes.index, algebra.columns)))
    x = _logits(algebra, axes)
    for op, (result, pull_back) in functions.items():
        if form.agrees_with(result):
            return node.filled(of(op, x.dtype if x.dtype is node.value.dtype else F32, x))
        if gradient := algebra.gradient(node, pull_back):
            g, y = gradient.cotangent.spread(axes), of(op, x.dtype, x).value
            wide = y.dtype if y.dtype is g.dtype else F32
            return gradient.replacement(of(f"{op}_gradient", wide, g, y))
    return None


def _logits(algebra: Exponentials, axes: Axes) -> Value:
    """A temperature is applied after the shift, as in the program, lest large logits lose bits."""
    x, greatest = algebra.logits.spread(axes), algebra.places.placed(algebra.greatest).spread(axes)
    return x if algebra.beta == 1 else (x.astype(F32) - greatest.astype(F32)) * algebra.beta


def _composite(axes: Axes, along: tuple[int, ...], op: str, dtype: DType, *xs: Value) -> Element:
    operands = [views.converted(x, dtype) for x in xs]
    return Element.over(make(op, operands, dtype, xs[0].shape, axes=along), axes)
