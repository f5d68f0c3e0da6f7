"""The nodes around a softmax that have a number for each query and key, or for each query."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from xla_lowering.algebra.elements import Element, Role
from xla_lowering.algebra.places import POINTWISE, Places
from xla_lowering.algebra.variables import uses
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.attention.scores import product_behind

_MOST_NODES = 2048


class Region(dict[Value, Element]):
    """The place of each node, from the products that make scores up to those that use them."""

    def __init__(self, starts: Iterable[Element], places: Places, users: Users) -> None:
        self.users, found = users, list(starts)
        for element in found:
            element = element.unmoved()
            node = element.value
            if node in self or len(self) == _MOST_NODES:
                continue
            places.add(element)
            self[node] = element
            if node.op in POINTWISE and element.having(Role.COLUMN):
                found += [x for x in element.operands if product_behind(x.value) is not None]
            for user in uses(node, users):
                place = places.guess(user) if user.op in POINTWISE or user.op == "reduce" else None
                if place is not None and place.having(Role.ROW) == places.rows:
                    found.append(place)

    def has_scores(self, node: Value) -> bool:
        return node in self and bool(self[node].having(Role.COLUMN))

    def is_a_result(self, node: Value) -> bool:
        views = (x for x in self.users[node] if x.op == "view")
        return node in self.users.results or any(map(self.is_a_result, views))

    def computed(
        self, more: Collection[Value], replacements: Mapping[Value, Value]
    ) -> dict[Value, Value | None]:
        """Returns the nodes that would still be needed, of these and `more`, each with a user."""
        users, own = self.users, {x.base for x in (*self, *more)}
        pending: list[tuple[Value, Value | None]] = []
        for node in sorted(own, key=lambda node: node.serial):
            pending += [(node, None)] * self.is_a_result(node)
            pending += [(node, user) for user in uses(node, users) if user not in own][:1]
        needed: dict[Value, Value | None] = {}
        while pending:
            node, user = pending.pop()
            is_new = node not in users.position
            if node not in needed and (node in own or is_new or node.op == "view"):
                needed[node] = user
                inputs = [replacements[node]] if node in replacements else node.operands
                pending += [(x, user if is_new or node.op == "view" else node) for x in inputs]
        return {node: user for node, user in needed.items() if node in own}
