"""Checks a graph against the definitions of its ops."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Collection
from typing import Any, Literal

from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec import Level
from xla_lowering.ir.value import OPS, Value


class BadGraph(AssertionError):
    pass


def verify(graph: Graph, highest: Level) -> None:
    made = set(graph.parameters)
    for node in graph.nodes:
        if node.op == "parameter" and node not in made:
            raise BadGraph(f"{node} is a parameter of another graph")
        if fault := _fault_of(node, highest) or (
            not made.issuperset(node.operands) and "comes early"
        ):
            raise BadGraph(f"{node} of {list(node.operands)} {fault}, in {node.source}")
        made.add(node)
    for region in graph.regions:
        verify(region, highest)


def _fault_of(node: Value, highest: Level) -> str | None:
    if node.op not in OPS or OPS[node.op].level > highest:
        return f"is no op of the level {highest.name}"
    hints = _hints(node.op)
    for name, value in node.attrs.items():
        if name not in hints or not _is_a(value, hints[name]):
            return f"cannot have {name}={value!r:.200}"
    try:
        is_sound = OPS[node.op].is_sound(node, *node.operands, **node.attrs)
    except (TypeError, ValueError, IndexError) as error:
        return f"is malformed ({error})"
    return None if is_sound else "has the wrong type"


@functools.cache
def _hints(op: str) -> dict[str, Any]:
    return typing.get_type_hints(OPS[op].is_sound)


def _is_a(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin in (typing.Union, types.UnionType):
        return any(_is_a(value, each) for each in arguments)
    if not isinstance(value, origin or hint):
        return False
    if origin is tuple and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_is_a, value, arguments))
    return origin not in (tuple, Collection) or all(_is_a(x, arguments[0]) for x in value)
