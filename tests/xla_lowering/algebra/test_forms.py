"""Two forms agree if they are the same function, and only then."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xla_lowering.algebra.elements import Axis, Element, Role
from xla_lowering.algebra.forms import Form, atom, exp, log, tanh, total
from xla_lowering.algebra.rounding import rounded
from xla_lowering.ir.dtypes import BF16, F32
from xla_lowering.ir.value import Value

ROW, COLUMN = Axis(Role.ROW, 0, 3), Axis(Role.COLUMN, 1, 5)


def array(*axes, kind="array"):
    value = Value("parameter", (), F32, tuple(axis.extent for axis in axes), {})
    return atom(kind, Element.over(value, axes))


X, G, SHIFT = array(ROW, COLUMN), array(ROW, COLUMN), array(ROW)


def summed(x):
    return total(x, [COLUMN])


def softmax(x):
    return exp(x) / summed(exp(x))


def test_what_is_the_same_along_a_row_leaves_its_sum():
    assert softmax(X - SHIFT).agrees_with(softmax(X))
    assert not softmax(X - G).agrees_with(softmax(X))
    assert exp(X - log(summed(exp(X)))).agrees_with(softmax(X))
    assert summed(softmax(X) * G).agrees_with(summed(exp(X) * G) / summed(exp(X)))
    assert summed(SHIFT).agrees_with(5 * SHIFT)


def test_quotients_are_compared_over_a_common_denominator():
    assert (1 / (1 + exp(-X))).agrees_with((1 + tanh(X * 0.5)) / 2)
    assert not (1 / (1 + exp(X))).agrees_with((1 + tanh(X * 0.5)) / 2)


def test_the_root_of_a_square_needs_a_sign():
    positive = array(ROW, kind="positive")
    assert ((positive**2) ** 0.5).agrees_with(positive)
    assert not ((X**2) ** 0.5).agrees_with(X)


@pytest.mark.parametrize(("dtype", "agrees"), [(BF16, True), (F32, False)])
def test_a_constant_stands_for_what_rounds_to_it(dtype, agrees):
    assert (X * Form.of(rounded(0.796875, dtype))).agrees_with(X * math.sqrt(2 / math.pi)) == agrees


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "(one * 2)"]),
    lambda each: st.builds("({} {} {})".format, each, st.sampled_from("+-*/"), each),
    max_leaves=5,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(EXPRESSIONS, EXPRESSIONS)
def test_agreement_is_equality_of_numbers(a, b):
    try:
        is_equal = math.isclose(*(eval(x, {"x": math.pi, "y": math.e, "one": 1}) for x in (a, b)))
    except ZeroDivisionError:
        return
    first, second = (eval(x, {"x": X, "y": G, "one": Form.of(1)}) for x in (a, b))
    assert first.agrees_with(second) == is_equal
    assert ((first + second) * second).agrees_with(second**2 + second * first)
