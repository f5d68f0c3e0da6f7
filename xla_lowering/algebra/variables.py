"""The nodes near a formula: what its variable may be, and what uses its result."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.algebra.elements import Element
from xla_lowering.algebra.places import POINTWISE
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import HALVES
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value


def behind(element: Element, depth: int) -> list[Element]:
    """Returns the arrays that a few elementwise ops make the element from, the nearest first."""
    found = {element.origin(): depth}
    for x in (queue := list(found)):
        for operand in x.operands if found[x] and x.value.op in POINTWISE else ():
            origin = operand.origin()
            if origin not in found and ops.scalar_of(origin.value) is None:
                found[origin] = found[x] - 1
                queue.append(origin)
    return queue


def squared(element: Element) -> Element | None:
    """Returns the x for which the element is x * x, (c * x) * x or x ** 2."""
    element = element.origin()
    if element.value.op not in ("multiply", "power"):
        return None
    a, b = element.operands
    if element.value.op == "power":
        return a if ops.scalar_of(b.value) == 2 else None
    return next((x for x, other in ((a, b), (b, a)) if x.origin() in behind(other, 1)), None)


def uses(value: Value, users: Users, through: tuple[str, ...] = ("view",)) -> Iterator[Value]:
    """Yields the users of a value, and in place of a view, those of that view."""
    for user in users[value]:
        yield from uses(user, users, through) if user.op in through else [user]


def narrowed(node: Value, users: Users) -> Value:
    """Returns what a float32 `node` is rounded to, if nothing else uses it, or else the node."""
    user = users.only(node)
    if user is not None and user.op == "view" and user.layout.is_dense and user.size == node.size:
        user = users.only(user)
    return user if user is not None and user.op == "convert" and user.dtype in HALVES else node
