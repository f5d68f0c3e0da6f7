"""Adam and AdamW, in float32.

The composite takes constants alone. Where a schedule or anything else comes between the step and
the parameters, it gives just the step: as an update to zeros, or to the weight decay's term.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.matching import Match, Users, either_way
from xla_lowering.ir.spec.composites import Adam, Average
from xla_lowering.ir.value import Value, make_many
from xla_lowering.recognise.tables import formulas

# The operator multiplies by 1 - rate * weight_decay, in float32. From here on, that is within 0.4%
# of the decay. Near 1 it would lose the bits of the parameter instead.
_LEAST_DECAY = 2**-17


def _number(x: Value) -> float | None:
    number = ops.scalar_of(x)
    return float(number) if number is not None and math.isfinite(number) else None


def _scaled(x: Value) -> tuple[float, Value]:
    """`x` as a constant times something."""
    if x.op == "negate":
        return -1, x.operands[0]
    for factor, rest in either_way(x) if x.op == "multiply" else ():
        if (number := _number(factor)) is not None:
            return number, rest
    return 1, x


def _factors(x: Value, depth: int = 4) -> tuple[float, dict[Value, float]]:
    """`x` as a constant times powers of what is no product."""
    if (number := _number(x)) is not None and number:
        return number, {}
    if not x.base.shape:
        x = x.base
    if x.op == "add" and ops.is_zero(x.operands[1]):  # Optax adds an `eps_root` of zero.
        return _factors(x.operands[0], depth)
    powers = {"multiply": (1, 1), "divide": (1, -1), "sqrt": (0.5,)}.get(x.op)
    if not powers or not depth:
        return 1, {x: 1}
    constant, exponents = 1.0, collections.defaultdict[Value, float](float)
    for operand, power in zip(x.operands, powers):
        number, inner = _factors(operand, depth - 1)
        constant *= number**power if number > 0 or power % 1 == 0 else math.nan
        for atom, exponent in inner.items():
            exponents[atom] += exponent * power
    return constant, exponents


class Corrected(NamedTuple):
    """`scale` times a power of `average / (1 - decay ** step)`."""

    scale: float
    average: Value
    decay: float
    step: Value


def _corrected(x: Value, power: float) -> Corrected | None:
    scale, exponents = _factors(x)
    if sorted(exponents.values()) != [-power, power]:
        return None
    correction, average = sorted(exponents, key=exponents.__getitem__)
    if correction.op != "subtract" or correction.shape or average.op != "add":
        return None
    one, decayed = correction.operands
    if ops.scalar_of(one) != 1 or decayed.op != "power":
        return None
    decay = _number(decayed.operands[0])
    if not decay or not 0 < decay < 1:
        return None
    return Corrected(scale, average, decay, decayed.operands[1])


def _averages(corrected: Corrected) -> Iterator[tuple[Value, Value]]:
    """The old average, and the term that is added to it."""
    for old, new in either_way(corrected.average):
        decay, before = _scaled(old)
        if decay == corrected.decay:
            yield before, new


def _weight_of_square(term: Value, g: Value) -> float | None:
    weight, square = _scaled(term)
    if square.op == "power":
        return weight if square.operands[0] is g and _number(square.operands[1]) == 2 else None
    for first, second in either_way(square) if square.op == "multiply" else ():
        number, rest = (1, g) if first is g else _scaled(first)
        if rest is g and second is g:
            return weight * number
    return None


class Update(NamedTuple):
    """`node` is `p - rate * (u + weight_decay * p)`, for Adam's step u."""

    node: Value
    p: Value
    rate: float
    weight_decay: float = 0


def _update(node: Value, scale: float, users: Users) -> Update:
    """As much as the composite can do of what follows `node`, which is `scale * u`."""
    best = Update(node, ops.full(node.shape, 0, F32), -scale)
    decayed = None  # Unless this is None, the node is scale * (u + decayed).
    while (user := users.only(node)) is not None:
        number, scaled = _scaled(user)
        if scaled is node and number:
            node, scale = user, scale * number
            best = best if decayed is not None else best._replace(node=node, rate=-scale)
            continue
        if user.op != "add" and (user.op != "subtract" or user.operands[0] is node):
            break
        other = user.operands[user.operands[0] is node]
        rate = -scale if user.op == "add" else scale
        if decayed is not None:
            weight_decay, p = _scaled(decayed)
            fits = p is other and (
                not weight_decay or _LEAST_DECAY <= abs(rate * weight_decay) < 0.5
            )
            return Update(user, p, rate, weight_decay) if fits else best
        best = Update(user, other, rate)
        if rate != -1:
            break
        node, scale, decayed = user, 1, other
    return best


def _matches(quotient: Value, second: Corrected, epsilon: float, users: Users) -> Iterator[Match]:
    first = _corrected(quotient.operands[0], 1)
    if not first or first.step is not second.step or not math.isfinite(first.scale):
        return
    for m, term in _averages(first):
        weight, g = _scaled(term)
        for v, square in _averages(second):
            if (other_weight := _weight_of_square(square, g)) is None:
                continue
            node, p, *numbers = _update(quotient, first.scale, users)
            averages = Average(first.decay, weight), Average(second.decay, other_weight)
            of = Adam(*averages, epsilon, *map(float, numbers))
            for index, result in enumerate((node, first.average, second.average)):
                yield Match(result, [p, m, v, g, first.step], functools.partial(_adam, of, index))


def _adam(of: Adam, index: int, *operands: Value) -> Value:
    return make_many("adam", operands, [operands[0].type] * 3, of=of)[index]


@formulas("divide", makes="adam", priority=-1)
def adam(quotient: Value, users: Users) -> Iterator[Match]:
    denominator = quotient.operands[1]
    if quotient.dtype is not F32 or denominator.op != "add":
        return
    for root, epsilon in either_way(denominator):
        second = _corrected(root, 0.5) if (number := _number(epsilon)) is not None else None
        if second and second.scale == 1 and number is not None:
            yield from _matches(quotient, second, number, users)
