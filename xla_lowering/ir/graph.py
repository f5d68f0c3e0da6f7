"""Graphs, and walks over them. No walk recurses on a graph's length."""

from __future__ import annotations

import dataclasses
import functools
import operator
import textwrap
from collections.abc import Callable, Container, Hashable, Iterable, Sequence

from xla_lowering.ir.value import ELEMENTWISE, Type, Value, make, serials

_STATIC = ELEMENTWISE | {"view", "iota", "constant"}
_MONOIDS = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})
_LARGEST_STATIC = 40  # Nodes.
_LARGEST_PATTERN = 512


def parameter(of: Type) -> Value:
    return Value("parameter", (), *of, {}, "")


def reachable(values: Iterable[Value], stop: Container[Value] = ()) -> set[Value]:
    """`values` and all that they are computed from, short of `stop`."""
    stack = [value for value in values if value not in stop]
    seen = set(stack)
    while stack:
        for operand in stack.pop().operands:
            if operand not in seen and operand not in stop:
                seen.add(operand)
                stack.append(operand)
    return seen


def ancestors(values: Iterable[Value], stop: Container[Value] = ()) -> list[Value]:
    """What is `reachable`, in the order in which it was made."""
    return sorted(reachable(values, stop), key=operator.attrgetter("serial"))


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """A function. A node that contains graphs keeps them in its attribute `regions`."""

    parameters: tuple[Value, ...]
    results: tuple[Value, ...]
    # The user's order, if a pass has made it differ from that of creation. It may list dead nodes.
    order: Sequence[Value] | None = None

    @staticmethod
    def trace(function: Callable[..., Sequence[Value]], types: Iterable[Type]) -> Graph:
        parameters = tuple(map(parameter, types))
        return Graph(parameters, tuple(function(*parameters)))

    @functools.cached_property
    def nodes(self) -> list[Value]:
        """Operands come first."""
        if self.order is None:
            return ancestors(self.results)
        return list(filter(reachable(self.results).__contains__, self.order))

    @functools.cached_property
    def regions(self) -> list[Graph]:
        return [each for x in self.nodes if "regions" in x.attrs for each in x.attrs["regions"]]

    @functools.cached_property
    def ops(self) -> set[str]:
        """All that occur in it, or in its regions."""
        return {node.op for node in self.nodes}.union(*(each.ops for each in self.regions))

    @functools.cached_property
    def structure(self) -> Hashable:
        """It is equal for graphs of the same steps in the same order."""
        nodes = dict.fromkeys([*self.parameters, *self.nodes])
        number = {node: i for i, node in enumerate(nodes)}.__getitem__
        steps = [(x.op, *x.type, *_attributes(x), *map(number, x.operands)) for x in nodes]
        return (*steps, *map(number, self.results))

    def __call__(self, *arguments: Value) -> list[Value]:
        """Inlines a copy of the graph."""
        copies = dict(zip(self.parameters, arguments))
        for node in self.nodes:
            if node.op != "parameter":
                copies[node] = remake(node, [copies.get(x, x) for x in node.operands])
        return [copies.get(x, x) for x in self.results]

    def with_replaced(self, replaced: dict[Value, Value]) -> Graph:
        """A new node takes the place of the first that it replaces, if its operands allow."""
        if not replaced:
            return self
        results = tuple(replaced.get(x, x) for x in self.results)
        places: dict[Value, int] = {}
        for place, old in enumerate(self.nodes):
            new = replaced.get(old, old)
            places.setdefault(new.operands[0] if new.op == "result" else new, place)
        nodes = ancestors(results)
        for node in nodes:
            places[node] = max([places.get(node, 0), *map(places.__getitem__, node.operands)])
        return Graph(self.parameters, results, sorted(nodes, key=places.__getitem__))

    def __str__(self) -> str:
        nodes = dict.fromkeys([*self.parameters, *self.nodes])
        names = {node: f"%{i}" for i, node in enumerate(nodes)}
        lines = []
        for node in nodes:
            words = [names[operand] for operand in node.operands]
            words += [f"{k}={v!r:.200}" for k, v in node.attrs.items() if k != "regions"]
            lines.append(f"{names[node]}: {node.type} = {node.op} {', '.join(words)}")
            lines += [textwrap.indent(str(r), "  | ") for r in node.attrs.get("regions", ())]
        return "\n".join([*lines, "return " + ", ".join(names[x] for x in self.results)])


def _attributes(node: Value) -> Iterable[Hashable]:
    if not (regions := node.attrs.get("regions")):
        return node.attrs.values()
    return (node.attrs | {"regions": tuple(x.structure for x in regions)}).values()


def remake(node: Value, operands: Sequence[Value], **changed: object) -> Value:
    """The op of `node`, on other operands."""
    new = make(node.op, operands, node.dtype, node.shape, **node.attrs | changed)
    if new.source is None and node.source is not None:
        attribute([new], node.source)
    return new


def attribute(values: Iterable[Value], source: object) -> None:
    """Gives a source to the new nodes that `values` are made of."""
    stack = list(values)
    while stack:
        if (node := stack.pop()).source is None:
            node.source = source
            stack += node.operands
            stack += [x for region in node.attrs.get("regions", ()) for x in region.results]


def with_source(graph: Graph, source: object) -> Graph:
    """A copy in which every node has this source."""
    copies = {x: x for x in graph.parameters}
    for node in (x for x in graph.nodes if x not in copies):
        regions = tuple(with_source(x, source) for x in node.attrs.get("regions", ()))
        attrs = node.attrs | {"regions": regions} if regions else node.attrs
        operands = tuple(copies[x] for x in node.operands)
        copies[node] = Value(node.op, operands, *node.type, attrs, source)
    return Graph(graph.parameters, tuple(copies[x] for x in graph.results))


def substitute(
    nodes: Iterable[Value], replaced: dict[Value, Value], results: Iterable[Value]
) -> list[Value]:
    """Builds `nodes` anew over the values in `replaced`, and returns what became of `results`."""
    for node in nodes:
        if node not in replaced and node.op != "parameter":
            replaced[node] = remake(node, [replaced.get(x, x) for x in node.operands])
    return [replaced.get(result, result) for result in results]


def extract(inputs: Sequence[Value], results: Sequence[Value]) -> Graph:
    """A copy, node for node, of what computes `results` from `inputs`."""
    copies = {x: parameter(x.type) for x in inputs}
    parameters = tuple(copies.values())
    for node in ancestors(results, stop=copies):
        operands = tuple([copies[operand] for operand in node.operands])
        copies[node] = Value(node.op, operands, node.dtype, node.shape, node.attrs, node.source)
    return Graph(parameters, tuple(copies[result] for result in results))


def same(a: Value, b: Value) -> bool:
    """Whether the two are the same ops on the same values. To build a pattern is to look for it."""
    pending, seen = [(a, b)], set()
    while pending:
        x, y = pair = pending.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        alike = (x.op, x.type, len(x.operands), x.attrs) == (y.op, y.type, len(y.operands), y.attrs)
        if not alike or x.op == "parameter" or len(seen) > _LARGEST_PATTERN:
            return False
        pending += zip(x.operands, y.operands)
    return True


def is_static(x: Value, given: Callable[[Value], bool] = lambda _: False) -> bool:
    """Whether a little arithmetic makes it from constants, positions and what is `given`."""
    stack, seen = [x], {x}
    while stack:
        if given(node := stack.pop()):
            continue
        if node.op not in _STATIC or len(seen) > _LARGEST_STATIC:
            return False
        stack += [each for each in node.operands if each not in seen]
        seen.update(node.operands)
    return True


def _compares_segments(x: Value) -> bool:
    if x.op != "eq":
        return False
    a, b = x.operands
    return a.dtype.is_integer and a.base is b.base and a.base.size < a.size


def is_mask(x: Value) -> bool:
    """Whether it is static, but for the tests that keep packed sequences apart."""
    return is_static(x, _compares_segments)


class CreatedBefore:
    """The set of the values that exist when this is made, or else when a value's serial was."""

    def __init__(self, serial: int | None = None) -> None:
        self._limit = next(serials) if serial is None else serial

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.serial < self._limit


def monoid_of(body: Graph) -> str | None:
    """The op that `body` applies to its two parameters, if `ops.reduce` knows it."""
    result, *others = body.results
    if others or result.op not in _MONOIDS or set(result.operands) != set(body.parameters):
        return None
    return None if result.dtype.is_complex and result.op != "add" else result.op
