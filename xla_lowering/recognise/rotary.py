"""Rotary embeddings, and their gradients. Each pair (a, b) of a row becomes

    (a * cos - b * sin, b * cos + a * sin)

where the tables may be any arrays. A pair is two neighbours, or an element from each half.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from xla_lowering.algebra.elements import Axes, Axis, Element, Role, on_axes
from xla_lowering.algebra.forms import Form
from xla_lowering.algebra.reader import Algebra
from xla_lowering.algebra.writer import write
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F16, F32, FLOATS, HALVES
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.complex_parts import Parts
from xla_lowering.recognise.finding import Found, formulas

_LINEAR = "add", "subtract", "negate", "convert", "view", "concatenate", "pad"
_MEMBER = Axis(Role.COLUMN, -1, 2)  # Of a pair.


class Sums(Algebra):
    """Reads an array that is put together from sums of products, with each factor as an atom."""

    product_depth = 0

    def __init__(self, result: Value, axes: Axes) -> None:
        super().__init__(Element(ops.constant(0, F32)), axes)
        self.forms.clear()
        self.is_wide, self._parts = False, Parts()
        self._take(result, 10)

    def _take(self, node: Value, depth: int) -> None:
        node = self._parts.real_form(node)
        if node.op == "multiply" or (depth and node.op in _LINEAR):
            self.inside.add(node)
        for operand in node.operands if depth and node.op in _LINEAR else ():
            self._take(operand, depth - 1)

    def is_own(self, node: Value) -> bool:
        return node in self.inside or node.op == "negate"

    def function(self, element: Element, depth: int) -> Form | None:
        real = self._parts.real_form(element.value)
        return None if real is element.value else self.read(element.of(real))


def is_assembled(node: Value, depth: int = 4) -> bool:
    if node.op in ("concatenate", "pad"):
        return True
    passes = depth and node.op in ("add", "subtract", "multiply", "convert", "view")
    return bool(passes) and any(is_assembled(x, depth - 1) for x in node.operands)


def members(node: Value, axes: Axes, in_pairs: bool) -> list[Element]:
    """Returns the first member of each pair, and the second. The last axis counts the pairs."""
    *rows, pair = axes
    whole = Element.over(node, [*rows, pair, _MEMBER] if in_pairs else [*rows, _MEMBER, pair])
    strides = dict(whole.strides)
    apart = strides.pop(_MEMBER)
    return [Element(node, tuple(strides.items()), offset) for offset in (0, apart)]


def _halved(node: Value) -> Shape | None:
    """Returns the shape of one member of each pair."""
    shape = node.shape
    is_stacked = node.op == "concatenate" and shape[node.attrs["axis"]] == 2 and node.rank > 2
    if is_stacked or shape[-1:] == (2,):
        shape = node.reshape(*shape[:-2], -1).shape
    return (*shape[:-1], shape[-1] // 2) if shape and shape[-1] % 2 == 0 and shape[-1] > 2 else None


@formulas("a rotary embedding", "concatenate", "add", "subtract", priority=1)
def rotary(node: Value, users: Users) -> list[Found]:
    if node.dtype not in FLOATS or not is_assembled(node) or not (shape := _halved(node)):
        return []
    pair = Axis(Role.COLUMN, -2, shape[-1])
    return on_axes(shape[:-1], (), lambda rows: list(_find(node, [*rows, pair], users)))


def _find(node: Value, axes: Axes, users: Users) -> Iterator[Found]:
    algebra = Sums(node, axes)
    for in_pairs in (False, True):
        first, second = map(algebra.read, members(node, axes, in_pairs))
        arrays = [
            x.of for x in first.atoms & second.atoms if x.kind == "array" and x.axes == {*axes}
        ]
        arrays.sort(key=lambda x: (x.value.serial, x.offset))
        for a, b in itertools.pairwise(arrays) if len(first) == len(second) == 2 else ():
            if a._replace(offset=b.offset) == b and (
                tables := _tables(algebra, a, b, first, second)
            ):
                last = _rounded(node, users)
                turned = _rotation(algebra, a, b.offset - a.offset, tables, in_pairs, last)
                yield Found({last: turned}, algebra.inside, {a.value})
                return


def _tables(algebra: Sums, a: Element, b: Element, *results: Form) -> list[Form] | None:
    """Returns what a and b are multiplied by in the first result, and then in the second."""
    pair = [frozenset({(algebra.read(x).atom, 1)}) for x in (a, b)]
    parts = [result.split(lambda atom: atom.of in (a, b)) for result in results]
    if any(each.keys() != set(pair) for each in parts):
        return None
    tables = [each[member] for each in parts for member in pair]
    return tables if all(len(x.atoms) == 1 and x.atom.kind == "array" for x in tables) else None


def _rounded(node: Value, users: Users) -> Value:
    """Returns what a float32 `node` is rounded to, if nothing else uses it."""
    user = users.only(node)
    if user is not None and user.op == "view" and user.layout.is_dense and user.size == node.size:
        user = users.only(user)
    return user if user is not None and user.op == "convert" and user.dtype in HALVES else node


def _rotation(
    algebra: Sums, a: Element, apart: int, tables: list[Form], in_pairs: bool, like: Value
) -> Value:
    cos_a, sin_a, sin_b, cos_b = tables
    backwards = float(*sin_a.terms.values()) > 0
    tables = [cos_a, cos_b, *([-sin_b, sin_a] if backwards else [-sin_a, sin_b])]
    # The operator takes one type for all, and float16 has not the range of the others.
    given = a.value.dtype
    has_range = given is not F16 or all(x.atom.of.value.dtype is F16 for x in tables)
    dtype = given if given is like.dtype and has_range else F32

    # It takes [batch, positions, heads, width], with tables by position alone.
    rows, (pair,) = [axis for axis in a.memory_order if axis in algebra.rows], algebra.columns
    varying = [i for i, axis in enumerate(rows) if any(axis in x.axes for x in tables)]
    first, end = (varying[0], varying[-1] + 1) if varying else (1, 1)
    batch, positions, heads = rows[:first], rows[first:end], rows[end:]
    width = [pair, _MEMBER] if in_pairs else [_MEMBER, pair]

    x = a._replace(strides=tuple(sorted([*a.strides, (_MEMBER, apart)])))
    halves = [write(algebra, each, [*positions, pair]).array(positions, [pair]) for each in tables]
    cos, sin = (_table(halves[i : i + 2], in_pairs).astype(dtype) for i in (0, 2))
    operands = [x.array(batch, positions, heads, width).astype(dtype), cos, sin]
    y = make("rotary", operands, *operands[0].type, in_pairs=in_pairs, backwards=backwards)
    return Element.over(like, [*algebra.rows, *width]).filled(Element.over(y, [*rows, *width]))


def _table(halves: list[Value], in_pairs: bool) -> Value:
    halves = [x.astype(F32) for x in halves] if halves[0].dtype is not halves[1].dtype else halves
    joined = ops.stack(halves, -1) if in_pairs else ops.concatenate(halves, -1)
    return joined.reshape(1, halves[0].shape[0], 1, -1)
