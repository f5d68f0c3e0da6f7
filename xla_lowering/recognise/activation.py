"""sigmoid, and silu and gelu with their gradients. Those two are x times a gate."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F16, F32, FLOATS
from xla_lowering.ir.matching import Match, Users, other_than
from xla_lowering.ir.spec.composites import Gate
from xla_lowering.ir.value import ELEMENTWISE, Value, make
from xla_lowering.recognise.algebra import Algebra, symbol
from xla_lowering.recognise.polynomial import Polynomial
from xla_lowering.recognise.tables import formulas

X, GATE, BELL = symbol("x"), symbol("gate", positive=True), symbol("exp(-x^2 / 2)")
TANH = symbol("tanh")
_LINEAR, _CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


class Gated(NamedTuple):
    gate: Polynomial
    slope: Polynomial  # The gate's derivative.
    name: Gate


SILU = Gated(GATE, GATE * (1 - GATE), "silu")
GELU = Gated(GATE, BELL * (2 * math.pi) ** -0.5, "gelu")
TANH_GELU = Gated(
    0.5 * (1 + TANH), 0.5 * (1 - TANH**2) * (_LINEAR + 3 * _CUBIC * X**2), "tanh_gelu"
)


def _make(op: str, gated: Gated, like: Value, *operands: Value) -> Value:
    dtype = like.dtype if all(x.dtype is like.dtype for x in operands) else F32
    result = make(op, [x.astype(dtype) for x in operands], dtype, like.shape, gate=gated.name)
    return result.astype(like.dtype)


def _matches(algebra: Algebra, users: Users, gated: Gated) -> Iterator[Match]:
    result, derivative = X * gated.gate, gated.gate + X * gated.slope
    gradient_at = algebra.gradient_finder(users, lambda g: g * derivative)
    for node, form in algebra.follow(users):
        if form.agrees_with(result):
            yield Match(node, [algebra.x], functools.partial(_make, "gated", gated, node))
        elif gradient := gradient_at(node):
            yield gradient.match(functools.partial(_make, "gated_gradient", gated, node), algebra.x)
        else:
            continue
        algebra.close(node)


def _logit_of(denominator: Value) -> Value | None:
    """The x for which this is 1 + exp(-x)."""
    power = other_than(denominator, "add", 1)
    if power is None or power.op != "exponential" or power.operands[0].op != "negate":
        return None
    return power.operands[0].operands[0] if power.dtype in FLOATS else None


def _float16_logit_of(quotient: Value) -> Value | None:
    """The x for which this is (1 if x >= 0 else e) / (1 + e), where e is exp(-|x|).

    JAX 0.12 spells a sigmoid so in float16, where exp(-x) soon overflows.
    """
    numerator, denominator = quotient.operands
    size = _logit_of(denominator)
    if quotient.dtype is not F16 or size is None or (size.op, numerator.op) != ("abs", "select"):
        return None
    (x,), (test, one, power) = size.operands, numerator.operands
    positive = test.op == "le" and ops.scalar_of(test.operands[0]) == 0 and test.operands[1] is x
    same = ops.scalar_of(one) == 1 and power is other_than(denominator, "add", 1)
    return x if positive and same else None


@formulas("divide", makes="logistic")
def sigmoid(node: Value, users: Users) -> Iterator[Match]:
    one, denominator = node.operands
    x = _logit_of(denominator) if ops.scalar_of(one) == 1 else _float16_logit_of(node)
    if x is not None:
        yield Match(node, [x], lambda x: make("logistic", [x], *x.type))


@formulas("add", "divide", makes="gated")
def silu(node: Value, users: Users) -> Iterator[Match]:
    x, form = (_logit_of(node), GATE**-1) if node.op == "add" else (_float16_logit_of(node), GATE)
    if x is not None:
        algebra = Algebra(x, X)
        algebra.inside[node] = form
        yield from _matches(algebra, users, SILU)


def _uses_within(node: Value, depth: int) -> Iterator[Value]:
    """The operands of the arithmetic that leads to `node`, once for each use."""
    for operand in node.operands if depth and node.op in ELEMENTWISE | {"erfc"} else ():
        if ops.scalar_of(operand) is None:
            yield operand
            yield from _uses_within(operand, depth - 1)


@formulas("tanh", makes="gated")
def tanh_gelu(tanh: Value, users: Users) -> Iterator[Match]:
    uses = collections.Counter(_uses_within(tanh, 6) if tanh.dtype in FLOATS else ())
    for x in (value for value, count in uses.items() if count > 1):
        algebra = Algebra(x, X)
        if algebra.define(tanh.operands[0]).agrees_with(_LINEAR * X + _CUBIC * X**3):
            algebra.inside[tanh] = TANH
            yield from _matches(algebra, users, TANH_GELU)


@formulas("erf", "erfc", makes="gated")
def exact_gelu(error: Value, users: Users) -> Iterator[Match]:
    sign, form = (1, 2 * GATE - 1) if error.op == "erf" else (-1, 2 * GATE)
    for x in dict.fromkeys(_uses_within(error, 4) if error.dtype in FLOATS else ()):
        algebra = Algebra(x, X)
        if algebra.define(error.operands[0]).agrees_with(sign * math.sqrt(0.5) * X):
            algebra.inside[error] = form
            algebra.assume("exponential", -0.5 * X**2, BELL)
            yield from _matches(algebra, users, GELU)
