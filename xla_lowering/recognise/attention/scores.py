"""How attention's scores come from products of queries and keys, biases and masks."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.algebra.elements import Axes, Axis, Element, Role, size_of
from xla_lowering.algebra.places import POINTWISE, Places
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.value import Value
from xla_lowering.recognise.attention.masking import Step
from xla_lowering.recognise.finding import Miss, expect

_MOST_NODES = 64


class Product(NamedTuple):
    node: Element
    q: Element
    k: Element
    width: Axis
    scales: tuple[Element, ...] = ()  # Each is a number for each key, as in a quantised cache.


def product_behind(x: Value) -> Value | None:
    """Returns the nearest matrix product that `x` is an elementwise function of."""
    seen = [x]
    for node in seen:
        if node.op == "dot_general":
            return node
        is_moved = node.op == "view" and not node.layout.is_broadcast
        if (is_moved or node.op in POINTWISE) and len(seen) < _MOST_NODES:
            seen += [each for each in node.operands if each not in seen]
    return None


def product_at(node: Element, keys: Axes, places: Places) -> Product | None:
    """Returns the node as one row of queries times one row of keys, if it is that."""
    operands, summed = places.summands(node)
    sides = sorted((x.origin() for x in operands), key=lambda x: bool(x.having(Role.COLUMN)))
    if len(summed) != 1 or sides[0].having(Role.COLUMN) or not set(keys) <= set(sides[1].axes):
        return None
    return Product(node, sides[0], sides[1], summed[0])


@dataclasses.dataclass
class Scores:
    """The sum of the products, times `scale` and the `factors`, and then each of the `steps`."""

    products: Sequence[Product]
    scale: float
    factors: Sequence[Step[Element]] = ()  # Each is a number for each query.
    steps: Sequence[Step[Element]] = ()

    @property
    def key_axes(self) -> set[Axis]:
        return {axis for x in self.products for axis in x.k.axes if axis.role is not Role.WIDTH}

    @property
    def is_linear(self) -> bool:
        return not self.factors and all(step.op == "add" for step in self.steps)


def read_scores(x: Element, keys: Axes, places: Places, scale: float) -> Scores:
    """Returns `x * scale` as scores."""
    x = x.origin()
    node, op = x.value, x.value.op
    expect(node.dtype in FLOATS, f"its scores are {node.dtype.numpy} on the way")
    if op == "dot_general":
        product = product_at(x, keys, places)
        if product is None or not set(places.rows) <= set(x.axes):
            raise Miss("its scores are no plain product of queries and keys")
        return Scores([product], scale)
    own = [i for i, each in enumerate(node.operands) if product_behind(each) is not None]
    if op == "add" and len(own) == 2:
        return _sum(x.operands, keys, places, scale)
    expect(op in POINTWISE and len(own) == 1, f"its scores go through {op}")
    inner = x.operands[own[0]]
    sides = [each.unmoved() for each in x.operands if each != inner]
    number = ops.scalar_of(sides[-1].value) if sides else None
    if op in ("convert", "negate"):
        return read_scores(inner, keys, places, -scale if op == "negate" else scale)
    if op in ("add", "subtract"):
        signs = (1, 1) if op == "add" else (1, -1) if own == [0] else (-1, 1)
        scores = read_scores(inner, keys, places, scale * signs[0])
        return _biased(scores, sides[0], scale * signs[1])
    if op == "select":
        if number is None:
            raise Miss("a mask fills its scores from an array")
        step = Step("select", sides[0], 1, own == [1], float(number) * scale)
        scores = read_scores(inner, keys, places, scale)
        return dataclasses.replace(scores, steps=[*scores.steps, step])
    expect(op == "multiply" or (op, own) == ("divide", [0]), f"its scores go through {op}")
    if number is not None:
        expect(number and math.isfinite(number), f"its scores are scaled by {number}")
        factor = float(number) if op == "multiply" else 1 / float(number)
        return read_scores(inner, keys, places, scale * factor)
    scores = read_scores(inner, keys, places, scale)
    is_unchanged = all(step.op == "select" and not step.fill for step in scores.steps)
    expect(is_unchanged, "an array scales its scores after their mask or bias")
    if not sides[0].having(Role.COLUMN):
        return dataclasses.replace(scores, factors=[*scores.factors, Step(op, sides[0])])
    is_by_key = op == "multiply" and set(sides[0].axes) <= scores.key_axes
    expect(is_by_key and len(scores.products) == 1, "each of its scores has a factor of its own")
    (product,) = scores.products
    scaled = product._replace(scales=(*product.scales, sides[0]))
    return dataclasses.replace(scores, products=[scaled])


def are_plain(x: Element, axes: Axes) -> bool:
    """Whether `read_scores` can read it."""
    places = Places(axes)
    places.add(x)
    try:
        read_scores(x, places.columns, places, 1)
    except Miss:
        return False
    return True


def _biased(scores: Scores, bias: Element, times: float) -> Scores:
    times = 1 if math.isclose(times, 1, rel_tol=1e-7) else times  # As in base 2.
    return dataclasses.replace(scores, steps=[*scores.steps, Step("add", bias, times)])


def _sum(terms: list[Element], keys: Axes, places: Places, scale: float) -> Scores:
    """Two products are one of wider heads. If they cannot be, the one with more keys is a bias."""
    readings, misses = [], []
    for own, other in (terms, terms[::-1]):
        try:
            readings.append((read_scores(own, keys, places, scale), other))
        except Miss as miss:
            misses.append(miss)
    if not readings:
        raise misses[0]
    (first, bias), *rest = sorted(readings, key=lambda pair: size_of(pair[0].key_axes))
    for second, _ in rest:
        is_alike = first.key_axes <= second.key_axes and math.isclose(first.scale, second.scale)
        if is_alike and first.is_linear and second.is_linear:
            products = [*second.products, *first.products]
            return Scores(products, first.scale, steps=[*second.steps, *first.steps])
    return _biased(first, bias.unmoved(), scale)
