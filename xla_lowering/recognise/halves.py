"""Formulas on the two halves of a last axis: rotary embeddings and SwiGLU, with their gradients.

Each half of a result is read through the slices, pads and concatenations that made it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from xla_lowering.ir import layout as layouts
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import F16, F32, FLOATS, HALVES
from xla_lowering.ir.graph import same
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.tables import layers

_DEEPEST = 8


class Term(NamedTuple):
    sign: int
    value: Value


def _joined(a: Value, b: Value, in_pairs: bool) -> Value:
    if a.dtype is not b.dtype:
        a, b = a.astype(F32), b.astype(F32)
    return (
        ops.stack([a, b], -1).reshape(*a.shape[:-1], -1)
        if in_pairs
        else ops.concatenate([a, b], -1)
    )


def _unpadded(x: Value) -> Value:
    """A view of a pad, as one of its operand or of its fill if it lies in only one of them."""
    (source, fill), position = x.base.operands, layouts.coordinates(x.layout, x.base.shape)
    if position is None:
        return x
    for axis, (at, (low, _, interior)) in enumerate(zip(position, x.base.attrs["edges"])):
        pitch, last = interior + 1, low + (source.shape[axis] - 1) * (interior + 1)
        if any(step % pitch for step in at.steps):
            return x
        if (at.first - low) % pitch or at.greatest < low or at.least > last:
            return fill.broadcast_to(x.shape)
        if at.least < low or at.greatest > last:
            return x
        position[axis] = at._replace(
            first=(at.first - low) // pitch, steps=tuple(s // pitch for s in at.steps)
        )
    return views.strided(
        source, *layouts.locate(x.shape, position, layouts.Layout.dense(source.shape))
    )


def _bare(x: Value) -> Term:
    """What `x` is, less its sign, its padding and its widening."""
    sign = 1
    for _ in range(_DEEPEST):
        if x.base.op not in ("negate", "pad", "convert"):
            break
        if x.base.op == "negate":
            sign, (x,) = -sign, views.operands_of(x)
        x = _unpadded(x) if x.base.op == "pad" else views.narrowest(x)
    return Term(sign, x)


def _terms(x: Value, depth: int = 3) -> list[Term]:
    sign, x = _bare(x)
    if x.base.op == "convert" and x.dtype in HALVES and depth:  # Each half may be rounded alone.
        return [Term(sign * s, y) for s, y in _terms(views.operands_of(x)[0], depth - 1)]
    if x.base.op not in ("add", "subtract") or not depth:
        return [] if ops.is_zero(x) else [Term(sign, x)]
    signs = sign, sign if x.base.op == "add" else -sign
    return [
        Term(s * t, y)
        for s, side in zip(signs, views.operands_of(x))
        for t, y in _terms(side, depth - 1)
    ]


def _is_assembled(node: Value, depth: int = 4) -> bool:
    if node.op in ("concatenate", "pad"):
        return True
    passes = depth and node.op in ("add", "multiply", "convert", "view")
    return bool(passes) and any(_is_assembled(x, depth - 1) for x in node.operands)


def _readings(node: Value) -> Iterator[tuple[bool, list[Term], list[Term]]]:
    """Each way to halve it, with the terms of both halves."""
    if node.dtype not in FLOATS or node.rank < 2 or not _is_assembled(node):
        return
    merges = node.op == "concatenate" and node.shape[node.attrs["axis"]] == 2 and node.rank > 2
    x = node.reshape(*node.shape[:-2], -1) if merges or node.shape[-1] == 2 else node
    for in_pairs in (False, True) if x.shape[-1] % 2 == 0 and x.shape[-1] > 2 else ():
        first, second = map(_terms, views.halves(x, in_pairs))
        yield in_pairs, first, second


def _by_table(term: Term) -> tuple[Value, Term] | None:
    """An array, and the table that it is multiplied by: one that some of its rows share."""
    if term.value.base.op != "multiply":
        return None
    x, table = sorted(
        map(_bare, views.operands_of(term.value)), key=lambda t: t.value.layout.is_broadcast
    )
    if x.value.layout.is_broadcast or not table.value.layout.is_broadcast:
        return None
    return x.value, Term(term.sign * x.sign * table.sign, table.value)


@layers("concatenate", "add", makes="rotary")
def rotary(node: Value, users: Users) -> Iterator[Match]:
    for in_pairs, *halves in _readings(node):
        products = [x for terms in halves for x in map(_by_table, terms) if x]
        if list(map(len, halves)) != [2, 2] or len(products) != 4:
            continue
        for (a, cos_a), (b, sin_a) in (products[:2], products[1::-1]):
            (b_again, cos_b), (a_again, sin_b) = (
                products[2:] if same(products[2][0], b) else products[:1:-1]
            )
            x = _joined(a, b, in_pairs)
            if not (
                same(a, a_again) and same(b, b_again) and x.base is a.base and x.dtype in FLOATS
            ):
                continue
            if (cos_a.sign, cos_b.sign, sin_a.sign * sin_b.sign) != (1, 1, -1):
                continue
            backwards = sin_a.sign > 0
            tables = [t.value for t in (cos_a, cos_b, *(sin_a, sin_b)[:: -1 if backwards else 1])]
            last = _rounded(node, users)
            yield Match(last, [x, *tables], functools.partial(_rotary, last, in_pairs, backwards))
            return


def _rounded(node: Value, users: Users) -> Value:
    """What a float32 `node` is rounded to, if nothing else uses it."""
    user = users.only(node)
    if user is not None and user.op == "view" and user.layout.is_dense and user.size == node.size:
        user = users.only(user)
    return user if user is not None and user.op == "convert" and user.dtype in HALVES else node


def _rotary(like: Value, in_pairs: bool, backwards: bool, x: Value, *tables: Value) -> Value:
    # The operator takes one type for all, and float16 has not the range of the others.
    has_range = x.dtype is not F16 or all(table.dtype is F16 for table in tables)
    dtype = x.dtype if x.dtype is like.dtype and has_range else F32
    varies = [any(strides) for strides in zip(*(t.layout.strides[:-1] for t in tables))]
    small = [t[tuple(slice(None if v else 1) for v in varies)] for t in tables]
    cos, sin = (
        _joined(a, b, in_pairs).astype(dtype).broadcast_to(x.shape)
        for a, b in (small[:2], small[2:])
    )
    y = make(
        "rotary",
        [x.astype(dtype), cos, sin],
        dtype,
        x.shape,
        in_pairs=in_pairs,
        backwards=backwards,
    )
    return y.astype(like.dtype).reshape(*like.shape)


def _gated_by(product: Value) -> tuple[list[Value], Value] | None:
    """The operands of a SiLU, and what that is multiplied by."""
    sides = views.operands_of(product) if product.base.op == "multiply" else []
    for silu, other in (sides, sides[::-1]) if sides else ():
        if silu.base.op == "gated" and silu.base.attrs["gate"] == "silu":
            return views.operands_of(silu), other
    return None


def _both(gate: Value, up: Value) -> Value | None:
    """The array whose halves these are, if it has nothing else."""
    x = ops.concatenate([gate, up], -1) if gate.rank else gate
    return x if gate.rank and x.base is gate.base and x.layout._replace(offset=0).is_dense else None


@layers("multiply", makes="swiglu")
def swiglu(node: Value, users: Users) -> Iterator[Match]:
    if (found := _gated_by(node)) and (x := _both(found[0][0], found[1])) is not None:
        yield Match(node, [x], lambda x: make("swiglu", [x], *node.type))


@layers("concatenate", "add", makes="swiglu")
def swiglu_gradient(node: Value, users: Users) -> Iterator[Match]:
    for in_pairs, first, second in _readings(node):
        if in_pairs or [[t.sign for t in terms] for terms in (first, second)] != [[1], [1]]:
            continue
        by_gate, found = first[0].value, _gated_by(second[0].value)
        if not found or by_gate.base.op != "gated_gradient" or by_gate.base.attrs["gate"] != "silu":
            continue
        ((gate,), dy), (scaled, gate_again) = found, views.operands_of(by_gate)
        sides = views.operands_of(scaled) if scaled.base.op == "multiply" else []
        for dy_again, up in (sides, sides[::-1]) if sides else ():
            x = _both(gate, up)
            if (
                x is not None
                and same(dy, dy_again)
                and same(gate, gate_again)
                and x.dtype is node.dtype
            ):
                yield Match(
                    node,
                    [dy, x],
                    lambda dy, x: make("swiglu_gradient", [dy, x], *x.type).reshape(*node.shape),
                )
