"""Rotary embeddings, and their gradients. Each pair (a, b) of a row becomes

    (a * cos - b * sin, b * cos + a * sin)

where the tables may be any arrays. A pair is two neighbours, or an element from each half.
A row may be several chunks, of which the first or the last is turned and the rest are kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from xla_lowering.algebra.complex_parts import Parts
from xla_lowering.algebra.elements import Axes, Axis, Element, Role, on_axes, size_of
from xla_lowering.algebra.forms import Form, atom
from xla_lowering.algebra.reader import Algebra
from xla_lowering.algebra.variables import narrowed
from xla_lowering.algebra.writer import write
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL, F16, F32, FLOATS
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.finding import Found, cut_out, formulas

_LINEAR = "add", "subtract", "negate", "convert", "view", "concatenate", "pad"
_MEMBER = Axis(Role.COLUMN, -1, 2)  # Of a pair.
_CHUNKS = 1, 2, 3, 4


class Turn(NamedTuple):
    x: Element  # Along the members of each pair too.
    tables: list[Form]
    in_pairs: bool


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
    passes = depth and node.op in ("add", "subtract", "multiply", "convert", "view", "real")
    return bool(passes) and any(is_assembled(x, depth - 1) for x in node.operands)


def members(node: Value, axes: Axes, in_pairs: bool, chunk: int = 0, of: int = 1) -> list[Element]:
    """Returns the first member of each pair, and the second. The last axis counts the pairs."""
    *rows, pair = axes
    chunks = Axis(Role.ROW, -3, of)
    whole = Element.over(node, [*rows, chunks, *_width(pair, in_pairs)])
    strides = dict(whole.strides)
    first, apart = strides.pop(chunks, 0) * chunk, strides.pop(_MEMBER)
    return [Element(node, tuple(strides.items()), first + offset) for offset in (0, apart)]


def _chunks(node: Value, axes: Axes) -> Axis:
    return Axis(Role.ROW, -3, node.size // (2 * size_of(axes)))


def _width(pair: Axis, in_pairs: bool) -> list[Axis]:
    return [pair, _MEMBER] if in_pairs else [_MEMBER, pair]


def _halved(node: Value) -> Shape | None:
    """Returns the shape of one member of each pair."""
    shape = node.shape
    is_stacked = node.op == "concatenate" and shape[node.attrs["axis"]] == 2 and node.rank > 2
    if is_stacked or shape[-1:] == (2,):
        shape = node.reshape(*shape[:-2], -1).shape
    return (*shape[:-1], shape[-1] // 2) if shape and shape[-1] % 2 == 0 and shape[-1] > 2 else None


@formulas("a rotary embedding", "concatenate", "add", "subtract", "real", priority=1)
def rotary(node: Value, users: Users) -> list[Found]:
    if node.dtype not in FLOATS or not is_assembled(node) or not (shape := _halved(node)):
        return []
    pairs = [Axis(Role.COLUMN, -2, shape[-1] // n) for n in _CHUNKS if shape[-1] % n == 0]
    pairs = [pair for pair in pairs if pair.extent > 1]
    return on_axes(shape[:-1], (), lambda rows: list(_find(node, rows, pairs, users)))


def _find(node: Value, rows: Axes, pairs: Axes, users: Users) -> Iterator[Found]:
    for pair, in_pairs in itertools.product(pairs, (False, True)):
        algebra = Sums(node, axes := [*rows, pair])
        count = _chunks(node, axes).extent
        for chunk in {0, count - 1}:
            turn = _turn(algebra, members(node, axes, in_pairs, chunk, count), in_pairs)
            if turn and (x := _whole_row(algebra, node, turn, chunk)):
                last = narrowed(node, users)
                new = _rotation(algebra, turn._replace(x=x), chunk, last)
                is_one_pass = count == 1 and (dict(x.strides)[_MEMBER] == 1) == in_pairs
                rivals = None if is_one_pass else partial(_rivals, last, new, algebra, users)
                yield Found({last: new}, algebra.inside, {x.value}, rivals=rivals)
                return


def _rivals(old: Value, new: Value, algebra: Sums, users: Users) -> tuple[Graph, Graph]:
    """The operator needs more passes to keep some chunks, or to pair the elements differently."""
    return cut_out([new], (), users), cut_out([old], algebra.inside, users)


def _turn(algebra: Sums, results: list[Element], in_pairs: bool) -> Turn | None:
    first, second = map(algebra.read, results)
    axes = {*algebra.rows, *algebra.columns}
    arrays = [x.of for x in first.atoms & second.atoms if x.kind == "array" and x.axes == axes]
    arrays.sort(key=lambda x: (x.value.serial, x.offset))
    for a, b in itertools.pairwise(arrays) if len(first) == len(second) == 2 else ():
        if a._replace(offset=b.offset) == b and (tables := _tables(algebra, a, b, first, second)):
            return Turn(_along(a, _MEMBER, b.offset - a.offset), tables, in_pairs)
    return None


def _whole_row(algebra: Sums, node: Value, turn: Turn, chunk: int) -> Element | None:
    """Returns all the chunks of x, if the node keeps each but the one that it turns."""
    axes, strides = [*algebra.rows, *algebra.columns], dict(turn.x.strides)
    chunks, width, apart = _chunks(node, axes), 2 * axes[-1].extent, strides.pop(_MEMBER)
    start = turn.x.offset - chunk * width
    for other in set(range(chunks.extent)) - {chunk}:
        for i, kept in enumerate(members(node, axes, turn.in_pairs, other, chunks.extent)):
            own = Element(turn.x.value, tuple(strides.items()), start + other * width + i * apart)
            if not algebra.read(kept).agrees_with(atom("array", own)):
                return None
    return _along(turn.x._replace(offset=start), chunks, width)


def _along(x: Element, axis: Axis, stride: int) -> Element:
    return x._replace(strides=tuple(sorted([*x.strides, (axis, stride)]))) if axis.extent > 1 else x


def _tables(algebra: Sums, a: Element, b: Element, *results: Form) -> list[Form] | None:
    """Returns what a and b are multiplied by in the first result, and then in the second."""
    pair = [frozenset({(algebra.read(x).atom, 1)}) for x in (a, b)]
    parts = [result.split(lambda atom: atom.of in (a, b)) for result in results]
    if any(each.keys() != set(pair) for each in parts):
        return None
    tables = [each[member] for each in parts for member in pair]
    return tables if all(len(x.atoms) == 1 and x.atom.kind == "array" for x in tables) else None


def _rotation(algebra: Sums, turn: Turn, chunk: int, like: Value) -> Value:
    x, (cos_a, sin_a, sin_b, cos_b), in_pairs = turn
    backwards = float(*sin_a.terms.values()) > 0
    tables = [cos_a, cos_b, *([-sin_b, sin_a] if backwards else [-sin_a, sin_b])]
    # The operator takes one type for all, and float16 has not the range of the others.
    given = x.value.dtype
    has_range = given is not F16 or all(each.atom.of.value.dtype is F16 for each in tables)
    dtype = given if given is like.dtype and has_range else F32

    (pair,) = algebra.columns
    width, chunks = _width(pair, in_pairs), _chunks(like, [*algebra.rows, pair])
    place = Element.over(like, [*algebra.rows, chunks, *width])
    # How attention's gradient lies is settled later, to suit its forward pass.
    lying = place if x.value.op == "result" else x
    rows = [axis for axis in lying.memory_order if axis.role is Role.ROW]
    # It takes [batch, positions, heads, width], with tables by position alone.
    varying = [i for i, axis in enumerate(rows) if any(axis in each.axes for each in tables)]
    first, end = (varying[0], varying[-1] + 1) if varying else (1, 1)
    batch, positions, heads = rows[:first], rows[first:end], rows[end:]

    halves = [write(algebra, each, [*positions, pair]).array(positions, [pair]) for each in tables]
    cos, sin = (_table(halves[i : i + 2], in_pairs).astype(dtype) for i in (0, 2))
    operands = [x.array(batch, positions, heads, width).astype(dtype), cos, sin]
    y = make("rotary", operands, *operands[0].type, in_pairs=in_pairs, backwards=backwards)
    turned = Element.over(y, [*rows, *width])
    if chunks.extent > 1:  # To turn them all and choose is faster than to cut and join narrow rows.
        is_turned = ops.constant([i == chunk for i in range(chunks.extent)], BOOL)
        test = Element.over(is_turned, [chunks])
        groups = algebra.rows, [chunks], width
        both = (views.converted(each.array(*groups), like.dtype) for each in (turned, x))
        turned = place.of(ops.select(test.array(*groups), *both))
    return place.filled(turned)


def _table(halves: list[Value], in_pairs: bool) -> Value:
    halves = [x.astype(F32) for x in halves] if halves[0].dtype is not halves[1].dtype else halves
    joined = ops.stack(halves, -1) if in_pairs else ops.concatenate(halves, -1)
    return joined.reshape(1, halves[0].shape[0], 1, -1)
