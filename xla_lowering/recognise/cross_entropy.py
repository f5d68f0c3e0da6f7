"""Cross entropy with integer labels, and its gradient.

The gradient is made from `log_softmax`, in float32. That subtracts the maximum first, and so keeps
its precision however large the logits are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.graph import same
from xla_lowering.ir.matching import Match, Users, either_way
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.labels import Pick, Spread, read_pick, read_spread, unrounded
from xla_lowering.recognise.tables import formulas, layers


def _rows(x: Value) -> Value:
    return x.reshape(-1, x.shape[-1])


def _log_softmax(x: Value) -> Value:
    return make("log_softmax", [x], *x.type, axes=(x.rank - 1,))


def _picked(x: Value, columns: Value) -> Value:
    return ops.take_from_rows(_rows(x), columns[:, None])[:, 0]


def _gradient(x: Value, columns: Value, cotangent: Value) -> Value:
    log_softmax = _rows(_log_softmax(x.astype(F32)))
    return make("cross_entropy_gradient", [cotangent, log_softmax, columns], *log_softmax.type)


def _like(node: Value, x: Value) -> Value:
    return x.reshape(*node.shape).astype(node.dtype)


def _is_last(node: Value, x: Value) -> bool:
    return x.rank > 1 and node.attrs["axes"] == (x.rank - 1,)


def _uses(value: Value, users: Users) -> Iterator[tuple[Value, Value]]:
    """Each user, with what it takes: `value`, or that reshaped or rounded."""
    for user in users[value]:
        yield from _uses(user, users) if unrounded(user) is unrounded(value) else [(user, value)]


# Spelled with log_softmax, which has been found by now.


def _spread_of(gradient: Value) -> Spread | None:
    if gradient.op != "log_softmax_gradient" or not _is_last(gradient, gradient):
        return None
    return read_spread(gradient.operands[0])


@layers("log_softmax_gradient", makes="cross_entropy")
def gradient_of_pick(node: Value, users: Users) -> Iterator[Match]:
    if (spread := _spread_of(node)) and (y := node.operands[1]).op == "log_softmax":
        build = lambda x, columns, weights: _like(node, _gradient(x, columns, -weights))
        yield Match(node, [y.operands[0], *spread], build)


@layers("gather", "select", "reduce", makes="cross_entropy")
def pick_of_log_softmax(node: Value, users: Users) -> Iterator[Match]:
    if not (pick := read_pick(node)) or (y := unrounded(pick.array)).op != "log_softmax":
        return
    if not _is_last(y, y) or y.shape[-1] != pick.array.shape[-1]:
        return
    dtype = F32 if any(map(_spread_of, users[y])) else y.dtype  # The gradient's serves for both.

    def build(x: Value, columns: Value, kept: Value) -> Value:
        picked = ops.select(kept, _picked(_log_softmax(x.astype(dtype)), columns), pick.fill)
        if node.op != "reduce":
            return _like(node, picked)
        terms = picked.astype(node.dtype).reshape(*node.operands[0].shape[:-1])
        return ops.reduce(terms, "add", node.attrs["axes"][:-1])

    yield Match(node, [y.operands[0], pick.columns, pick.kept], build)


# Spelled with logsumexp.


def _per_row(x: Value) -> Value | None:
    """What `x` repeats along each row."""
    return x.base if x.rank > 1 and same(x, x.base[..., None].broadcast_to(x.shape)) else None


def _is_row_maximum(shift: Value, x: Value) -> bool:
    if shift.op == "select":  # jax.nn.logsumexp shifts by zero where that is not finite.
        test, shift, zero = shift.operands
        if (test.op, test.operands) != ("is_finite", (shift,)) or not ops.is_zero(zero):
            return False
    is_maximum = shift.op == "reduce" and shift.attrs["kind"] == "maximum"
    return is_maximum and shift.operands[0] is x and _is_last(shift, x)


def _is_total(value: Value, powers: Value) -> bool:
    value = unrounded(value)
    if value.op == "abs":
        return _is_total(value.operands[0], powers)
    if value.op != "reduce" or value.attrs["kind"] != "add" or not _is_last(value, powers):
        return False
    return value.operands[0].shape == powers.shape and unrounded(value.operands[0]) is powers


def _numerator(factor: Value, powers: Value) -> Value | None:
    """The g for which this is g / sum(powers), perhaps by way of the gradient of `abs`."""
    factor = unrounded(factor)
    if factor.op == "divide":
        return factor.operands[0] if _is_total(factor.operands[1], powers) else None
    if factor.op not in ("add", "select"):
        return None
    for chosen, _ in either_way(factor) if factor.op == "add" else [(factor, None)]:
        if chosen.op == "select" and chosen.operands[0].op == "le":
            test, quotient, _ = chosen.operands
            zero = ops.full(factor.shape, 0, factor.dtype)
            both = ops.select(test, quotient, zero) + -ops.select(test, zero, quotient)
            is_sign = ops.is_zero(test.operands[0]) and _is_total(test.operands[1], powers)
            if is_sign and (chosen is factor or same(factor, both)):
                return _numerator(quotient, powers)
    return None


def _is_minus_sum(g: Value, terms: Value) -> bool:
    sign = 1
    while (g := unrounded(g)).op in ("negate", "reduce") and g is not unrounded(terms):
        is_row_sum = g.attrs == {"kind": "add", "axes": (terms.rank - 1,)}
        if g.op == "reduce" and not (is_row_sum and g.operands[0].shape == terms.shape):
            return False
        sign, g = -sign if g.op == "negate" else sign, g.operands[0]
    return sign < 0 and g is unrounded(terms)


def _scaled_softmaxes(powers: Value, users: Users) -> Iterator[tuple[Value, Value]]:
    """Each g * powers / sum(powers), and its g. JAX 0.10 divides g, and later ones the powers."""
    for node in users[powers]:
        factor = _per_row(_other(node, powers)) if node.op in ("multiply", "divide") else None
        if factor is None:
            continue
        if node.op == "multiply" and (g := _numerator(factor, powers)) is not None:
            yield node, g
        elif node.op == "divide" and node.operands[0] is powers and _is_total(factor, powers):
            yield node, ops.full(node.shape[:-1], 1, node.dtype)
            for product in (each for each in users[node] if each.op == "multiply"):
                if not (g := _other(product, node)).layout.strides[-1]:
                    yield product, g[..., 0]


def _gradients(x: Value, powers: Value, users: Users) -> Iterator[Match]:
    """Each is g * softmax(x), plus a spread. For a label in range, that is of -g."""

    def of_log_softmax(x: Value, cotangent: Value) -> Value:
        y = _log_softmax(x)
        return make("log_softmax_gradient", [cotangent, y], *y.type, **y.attrs)

    def of_loss(x: Value, g: Value, columns: Value, weights: Value) -> Value:
        g = g.reshape(-1).astype(F32)
        return _like(x, ops.add_to_rows(_gradient(x, columns, g), columns[:, None], g + weights))

    for product, g in _scaled_softmaxes(powers, users):
        if (node := users.only(product)) is None or node.op != "add":
            continue
        if not (spread := read_spread(rest := _other(node, product))):
            continue
        if _is_minus_sum(g, rest):
            yield Match(node, [x, rest], of_log_softmax)
        else:
            yield Match(node, [x, g, *spread], of_loss)


def _other(node: Value, operand: Value) -> Value:
    return node.operands[node.operands[0] is operand]


def _logsumexps(value: Value, powers: Value, shift: Value, users: Users) -> Iterator[Value]:
    for user, taken in _uses(value, users):
        if _is_total(user, powers):
            yield from _logsumexps(user, powers, shift, users)
        elif user.op == "log" and _is_total(taken, powers):
            sums = (each for each, _ in _uses(user, users) if each.op == "add")
            yield from (
                x for x in sums if {*map(unrounded, x.operands)} == {user, unrounded(shift)}
            )


def _pick_from(x: Value, node: Value) -> Pick | None:
    """With NaN for a label that it does not keep. Any other fill would leave the logsumexp."""
    pick = read_pick(unrounded(node))
    if not pick or pick.columns.size != node.size or not math.isnan(pick.fill):
        return None
    return pick if same(_rows(pick.array), _rows(x)) else None


def _loss(x: Value, logsumexp: Value, users: Users, of: Callable[..., Value]) -> Iterator[Match]:
    uses = list(_uses(logsumexp, users))
    if len(uses) != 1 or logsumexp in users.results:
        return
    ((node, taken),) = uses
    if node.op not in ("subtract", "add"):
        return
    other, sign = _other(node, taken), 1 if node.op == "add" or node.operands[0] is taken else -1
    if node.op == "add" and other.op != "negate":
        return

    def build(x: Value, columns: Value, kept: Value) -> Value:
        return _like(node, ops.select(kept, of(x, columns) * sign, math.nan))

    if pick := _pick_from(x, other.operands[0] if node.op == "add" else other):
        yield Match(node, [x, pick.columns, pick.kept], build)


def _shift_of(powers: Value) -> tuple[Value, Value] | None:
    """The x and the maxima, if this is exp(x - max(x))."""
    shifted = powers.operands[0]
    if powers.op != "exponential" or shifted.op != "subtract" or shifted.dtype not in FLOATS:
        return None
    x, shift = shifted.operands[0], _per_row(shifted.operands[1])
    return (x, shift) if shift is not None and _is_row_maximum(shift, x) else None


@formulas("exponential", makes="cross_entropy", priority=1)
def with_logsumexp(powers: Value, users: Users) -> Iterator[Match]:
    if not (found := _shift_of(powers)):
        return
    x, shift = found
    yield from (own := list(_gradients(x, powers, users)))
    if len(users[powers]) > 1 + len(own):
        return  # They would still be computed.
    # The gradient may have powers of its own.
    twins = [y for user in users[x] for y in users[user] if (_shift_of(y) or [None])[0] is x]
    gradients = [match for each in twins for match in _gradients(x, each, users)]

    def loss(x: Value, columns: Value) -> Value:
        if gradients:
            return -_picked(_log_softmax(x.astype(F32)), columns)
        return make("cross_entropy", [_rows(x), columns], x.dtype, columns.shape)

    for logsumexp in _logsumexps(powers, powers, shift, users):
        yield from _loss(x, logsumexp, users, loss)
        for view in users[logsumexp] if gradients else ():
            for node in users[view] if _per_row(view) is logsumexp else ():
                if (node.op, node.operands) == ("subtract", (x, view)):
                    yield Match(node, [x], _log_softmax)
