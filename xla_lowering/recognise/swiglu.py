"""SwiGLU of an array's two halves, `gate` and `up`. An earlier pass has found its SiLU.

y = silu(gate) * up           dx = (dy * up * silu'(gate), dy * silu(gate))
"""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.algebra.elements import Axes, Element, on_axes, size_of
from xla_lowering.algebra.forms import Form, atom
from xla_lowering.algebra.reader import Algebra
from xla_lowering.algebra.variables import uses
from xla_lowering.algebra.writer import find
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value, make
from xla_lowering.recognise.finding import Found, after_formulas
from xla_lowering.recognise.rotary import members


class _Gated(Algebra):
    def __init__(self, start: Value, axes: Axes) -> None:
        super().__init__(Element.over(start.operands[-1], axes), axes)
        gate, width = self.variable, size_of(self.columns)
        self.up = self.read(gate._replace(offset=gate.offset + width))
        # The operators take the two as one array, which has nothing else.
        has_room = len(self.columns) == 1 and gate.value.size >= gate.offset + 2 * start.size
        self.is_half = has_room and gate._replace(offset=0) == members(gate.value, axes, False)[0]

    def function(self, element: Element, depth: int) -> Form | None:
        if element.value.attrs.get("gate") != "silu":
            return None
        *cotangent, x = element.operands
        if not cotangent:
            return atom("silu", x.origin())
        return self.read(cotangent[0]) * atom("silu'", x.origin())

    def whole(self) -> Value:
        gate, size = self.variable, 2 * size_of(self.rows + self.columns)
        flat = gate.value.reshape(-1)[gate.offset : gate.offset + size]
        return flat.reshape(size_of(self.rows), -1)


@after_formulas("SwiGLU", "gated", "gated_gradient")
def swiglu(start: Value, users: Users) -> list[Found]:
    def read(axes: Axes) -> list[Found]:
        algebra, search = _Gated(start, axes), _forward if start.op == "gated" else _backward
        return list(search(algebra, start, axes, users)) if algebra.is_half else []

    is_a_half = start.attrs["gate"] == "silu" and start.operands[-1].base.size > start.size
    return on_axes(start.shape, [start.rank - 1], read) if is_a_half else []


def _forward(algebra: _Gated, silu: Value, axes: Axes, users: Users) -> Iterator[Found]:
    x, result = algebra.whole(), atom("silu", algebra.variable) * algebra.up
    for node, form in algebra.follow(users, silu):
        if form.agrees_with(result) and node.value.dtype is x.dtype:
            y = make("swiglu", [x], x.dtype, (x.shape[0], x.shape[1] // 2))
            new = node.filled(Element.over(y, axes))
            yield Found({node.value: new}, algebra.inside, algebra.inputs)
            return


def _backward(algebra: _Gated, by_gate: Value, axes: Axes, users: Users) -> Iterator[Found]:
    x, gate = algebra.whole(), algebra.variable
    for node in uses(by_gate, users, ("view", "pad")):
        if node.op not in ("concatenate", "add") or (node.dtype, node.size) != (x.dtype, x.size):
            continue
        algebra.inside.add(node)
        first, second = map(algebra.read, members(node, axes, in_pairs=False))
        dy = find(algebra, second / atom("silu", gate)) if second else None
        if dy is None or dy.value.dtype is not x.dtype:
            continue
        if first.agrees_with(algebra.read(dy) * algebra.up * atom("silu'", gate)):
            dx = make("swiglu_gradient", [dy.array(algebra.rows, algebra.columns), x], *x.type)
            yield Found({node: dx.reshape(*node.shape)}, [by_gate, node], algebra.inputs)
