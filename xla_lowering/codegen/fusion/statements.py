"""Decides which values are computed once, as statements, and which wherever they are read."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator

from xla_lowering.codegen.fusion.group import (
    POINTWISE,
    REDUCTIONS,
    ROWWISE,
    SCATTERS,
    Domain,
    as_rows,
    domain_of,
)
from xla_lowering.codegen.fusion.policy import MOST_INSTRUCTIONS, instructions_of, is_lookup
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

# The moves that lead from a point of a statement's domain to an element that it reads. A view's is
# its collapsed layout. With no move at all, the two have the same row-major position.
Path = tuple[Layout | tuple[Value, int], ...]

_ALWAYS_STATEMENTS = REDUCTIONS | ROWWISE | {*SCATTERS, "scan"}
_IN_STEP = POINTWISE | ROWWISE
# The library would copy a strided operand of a convolution. A kernel can write it in that order.
_TAKE_NO_VIEWS = {"reinterpret", "view", "convolution", "transposed_convolution", "kernel_gradient"}

# These keep a kernel's text linear in the size of a program.
_MOST_MOVES = 12
_MOST_COPIES = 4
_OVERLAP = 1.05  # The chunks of a long row may share a few elements.


@dataclasses.dataclass(eq=False)
class Statement:
    """A value, and the tree of nodes that is computed for each of its elements."""

    value: Value
    domain: Domain
    is_stored: bool  # Something that does not fuse needs it in memory.
    is_urgent: bool  # It saves a piece of an array that is about to be overwritten.
    cost: int = 0  # Of one point.
    # The leaves of the tree, with how many elements each path reads.
    reads: dict[Value, dict[Path, float]] = dataclasses.field(default_factory=dict)


def _is_reshape(x: Value) -> bool:
    return x.op == "view" and x.size == x.base.size and x.layout.is_dense


def _stored(graph: Graph, inlinable: set[Value], fusible: set[Value]) -> set[Value]:
    """What must be in memory. The library takes views, but nothing else does."""

    def behind(x: Value, dense: bool) -> Value:
        while x.op == "view":
            worth_computing = x.base in inlinable and x.base.op != "constant"
            is_part = x.size < x.base.size and not x.layout.is_broadcast
            if worth_computing and not _is_reshape(x) and (dense or is_part):
                break
            x, dense = x.base, True
        return x

    stored = {behind(x, True) for x in graph.results}
    for node in graph.nodes:
        if node.op in SCATTERS or is_lookup(node):
            stored.add(behind(node.operands[0], True))
        if node not in fusible:
            dense = "outputs" in node.attrs or node.op in _TAKE_NO_VIEWS
            stored.update(behind(x, dense) for x in node.operands)
    return {x for x in stored if x.op != "constant"}


def _cheap(graph: Graph, inlinable: set[Value], most: int) -> set[Value]:
    """The nodes that cost less to compute again than to store: a few ops on one array."""
    trees: dict[Value, tuple[int, frozenset[Value]]] = {}
    for node in graph.nodes:
        if node not in inlinable:
            continue
        cost, arrays = instructions_of(node), frozenset[Value]()
        for x in node.operands:
            more, leaves = trees.get(x) or (0, frozenset([x]))
            cost, arrays = cost + more, arrays | leaves
        # An array that is in memory anyway may be of a wider type.
        widths = [(x, x.dtype.itemsize if x in inlinable else node.dtype.itemsize) for x in arrays]
        read = sum(min(x.size, node.size) * width for x, width in widths)
        if node.op == "view" or (cost <= most and read <= 1.25 * node.nbytes + 16):
            trees[node] = cost, arrays
    return set(trees)


def _moves(node: Value) -> Iterator[tuple[Value, Path, float]]:
    """Each operand, the way there, and the share of the node's elements that need it."""
    for i, x in enumerate(node.operands):
        is_updates = node.op in SCATTERS and i == 2
        is_an_index_each = (node.op, i, x.size) == ("take", 1, node.size)
        if node.op in _IN_STEP or _is_reshape(node) or is_updates or is_an_index_each:
            yield x, (), 1
        elif node.op == "view":
            yield x, (node.layout.collapsed(),), 1
        elif node.op in REDUCTIONS or node.op == "scan":
            yield x, () if as_rows(node).is_dense else (as_rows(node).collapsed(),), 1
        elif i or node.op not in SCATTERS:
            yield x, ((node, i),), x.size / node.size if node.op == "concatenate" else 1


def find_statements(
    graph: Graph, takes: Callable[[Value], bool], worth_repeating: int
) -> dict[Value, Statement]:
    fusible = set(filter(takes, graph.nodes))
    inlinable = {node for node in fusible if node.op not in _ALWAYS_STATEMENTS}
    stored, cheap = _stored(graph, inlinable, fusible), _cheap(graph, inlinable, worth_repeating)
    overwritten = {node.operands[0].base for node in graph.nodes if node.op in SCATTERS}
    statements: dict[Value, Statement] = {}
    # How many elements of each node are wanted, by whom and along which path.
    wanted: dict[Value, dict[tuple[Statement, Path], float]] = collections.defaultdict(dict)
    read: set[Value] = set()

    for node in reversed(graph.nodes):
        uses = wanted.pop(node, {})
        if not uses and node in inlinable and node not in stored:
            continue
        is_urgent = (
            node.op in ("take", "view")
            and node.operands[0].base in overwritten
            and 2 * node.size <= node.operands[0].size
            and bool(uses)
        )
        inlines = node in inlinable and node not in stored and not is_urgent
        inlines = inlines and not _must_be_whole(node, uses)
        is_cheap = node in cheap and all(len(path) < 2 * _MOST_MOVES for _, path in uses)
        if not (inlines and (is_cheap or _is_needed_once(node, uses))):
            for (reader, path), count in uses.items():
                reader.reads.setdefault(node, {})[path] = count
                read.add(node)
            if node not in fusible:
                continue
            statement = statements[node] = Statement(
                node, domain_of(node), node in stored, is_urgent
            )
            uses = {(statement, ()): statement.domain.size}
        cost = instructions_of(node)
        for reader, _ in uses:
            reader.cost += cost
        for x, moves, share in _moves(node):
            for (reader, path), count in uses.items():
                wanted[x][reader, path + moves] = count * share

    def is_mere_copy(x: Value) -> bool:  # The library needs none, or makes it better.
        return x.op == "view" and x.base in statements and x not in read

    return {x: statement for x, statement in statements.items() if not is_mere_copy(x)}


def _must_be_whole(node: Value, uses: dict[tuple[Statement, Path], float]) -> bool:
    if is_lookup(node):
        return 8 * sum(uses.values()) >= node.size
    # Only ascending runs of int64 can be loaded.
    is_narrowed = node.op == "convert" and node.operands[0].dtype.bits == 64 and node.size > 1
    return is_narrowed and any(_breaks_runs(move) for _, path in uses for move in path)


def _breaks_runs(move: Layout | tuple[Value, int]) -> bool:
    if isinstance(move, Layout):
        return any(stride < 0 for stride in move.strides[-1:])
    through, operand = move
    return (through.op, operand) == ("take", 0)


def _is_needed_once(node: Value, uses: dict[tuple[Statement, Path], float]) -> bool:
    return (
        len(uses) <= _MOST_COPIES
        and sum(uses.values()) <= node.size * _OVERLAP + 0.5
        and all(
            reader.cost < MOST_INSTRUCTIONS and len(path) < _MOST_MOVES for reader, path in uses
        )
    )
