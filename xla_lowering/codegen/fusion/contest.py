"""Whether a group becomes a kernel. It does if it can be tiled, and clearly beats the library."""

from __future__ import annotations

import functools
from typing import NamedTuple

from xla_lowering import target
from xla_lowering.codegen import tiling
from xla_lowering.codegen.fusion.group import POINTWISE, Group
from xla_lowering.codegen.generated import Rival
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.codegen.tiles.cost import work_of
from xla_lowering.codegen.tiles.language import Kernel
from xla_lowering.codegen.tiles.order import followers
from xla_lowering.codegen.tiling.positions import Obstacle
from xla_lowering.ir import views
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip, Engine

_FREE = frozenset({"parameter", "constant", "view", "bitcast", "iota"})
_CRAMPED = 8
_MOST_IN_A_CALL = 8  # No operator does the work of more ops.


class Won(NamedTuple):
    tiles: Kernel
    work: target.Kernel
    followers: frozenset[tuple[int, int]]


class Lost(NamedTuple):
    """The rest of the group may try again, without the nodes at these places in its graph."""

    culprits: tuple[int, ...]
    reason: str = ""  # Unless it was only slower.


@functools.lru_cache(1024)
def contest(group: Group, rival: Rival) -> Won | Lost:
    graph, chip = group.graph, rival.target.chip
    ops = sum(x.op not in _FREE for x in graph.nodes)
    library = functools.cache(lambda: rival.seconds(rival.target, graph))
    if ops == 1 and library() <= rival.time_of(_least_work(group)):
        return Lost(())
    try:
        tiles = tiling.tile(group, chip)
    except Obstacle as obstacle:
        return Lost(_like(obstacle.node, group) or _suspects(group), str(obstacle))
    except Refusal as refusal:
        return Lost(_suspects(group), str(refusal))
    work = work_of(tiles, "", chip)
    seconds = rival.time_of(work)
    if seconds < -(-ops // _MOST_IN_A_CALL) * chip.launch or seconds < library():
        return Won(tiles, work, followers(tiles))
    return Lost(_suspects(group))


def _least_work(group: Group) -> target.Kernel:
    graph, points = group.graph, group.domain.size
    read = sum(min(x.size, points) * x.dtype.itemsize for x in graph.parameters)
    written = sum(min(x.size, points) * x.dtype.itemsize for x in graph.results)
    return target.Kernel("", Engine.VECTOR, read, written)


def _like(node: Value, group: Group) -> tuple[int, ...]:
    """The tiles are made from a copy of the graph, with its composites written out."""
    wanted = node.op, node.type, node.attrs
    return tuple(i for i, x in enumerate(group.graph.nodes) if (x.op, x.type, x.attrs) == wanted)


def _suspects(group: Group) -> tuple[int, ...]:
    """Returns the nodes that combine or look up, or else those that only move elements."""
    nodes = dict(enumerate(group.graph.nodes))
    others = {i: x for i, x in nodes.items() if x.op not in POINTWISE and x.operands}
    moves = {i for i, x in others.items() if x.op in ("view", "concatenate")}
    awkward = [i for i in sorted(moves) if not _only_repeats(nodes[i])]
    return tuple([i for i in others if i not in moves] or awkward)


def _only_repeats(x: Value) -> bool:
    distinct = views.unbroadcast(x)
    return x.op == "view" and distinct.size == x.base.size and distinct.layout.is_dense


def cramping_gathers(group: Group, outcome: Won | Lost, chip: Chip) -> tuple[int, ...]:
    """Returns the places of its gathers, if the kernel mostly waits on short runs."""
    if isinstance(outcome, Lost):
        return ()
    is_cramped = chip.access(outcome.work) > _CRAMPED * max(chip.traffic(outcome.work), chip.launch)
    return tuple(i for i, x in enumerate(group.graph.nodes) if is_cramped and x.op == "take")


def transposes(group: Group) -> tuple[int, ...]:
    """Returns the places of its views that give a whole array another innermost axis."""
    return tuple(i for i, x in enumerate(group.graph.nodes) if _is_transpose(x))


def _is_transpose(x: Value) -> bool:
    if x.op != "view" or x.size != x.base.size or x.layout.is_broadcast:
        return False
    return any(stride > 1 for stride in x.layout.collapsed().strides[-1:])
