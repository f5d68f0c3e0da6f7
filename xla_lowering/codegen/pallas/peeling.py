"""A loop without what only its first trip sets up, and without what only its last trip leaves.

So `o += dot` between two uses of `pl.when` becomes a plain sum, which can stay in the cube.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from xla_lowering.codegen.pallas.places import Places
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import I32, I64
from xla_lowering.ir.graph import Graph, ancestors, parameter, reachable, substitute
from xla_lowering.ir.loop import Loop
from xla_lowering.ir.value import Type, Value


def peeled_loop(count: int, body: control.Body, initial: Sequence[Value]) -> list[Value]:
    """As `control.for_loop`, for two trips or more."""
    loop = Loop(count=ops.constant(count, I64))
    counter = loop.add(ops.constant(0, I32), Type(I32, ()))
    carries = [loop.add(x, x.type) for x in initial]
    loop.following = dict(zip(carries, body(counter, *carries))) | {counter: counter + 1}
    fixed = {x: loop.operands[x] for x in carries if loop.following[x] is x}
    loop.following = {x: y for x, y in loop.following.items() if x not in fixed}
    loop.replace(dict(fixed))
    _hoist_initialisations(loop, Places.of_grid([counter], [count]))

    following, last = loop.following, {counter: ops.constant(count - 1, I32)}
    kept = _needed_on_each_trip(loop, last)
    loop.following = {x: following[x] for x in kept}
    final = fixed | loop.close()
    known = {following[x]: final[x] for x in kept} | last
    return [final[x] if x in final else _given(loop, following[x], known) for x in carries]


def _given(loop: Loop, x: Value, known: Mapping[Value, Value]) -> Value:
    """Returns one of the body's values, on a trip where these others are known."""
    return substitute(ancestors([x], loop.outside), dict(known), [x])[0]


def _later_branch(node: Value, places: Places) -> Graph | None:
    """Returns the branch of a `case` that every trip but the first takes."""
    if (index := places.of(node.operands[0])) is None or index.size == 1:
        return None
    branches, later = node.attrs["regions"], np.unique(index[1:].astype(int))
    return branches[later[0]] if later.size == 1 and 0 <= later[0] < len(branches) else None


def _hoist_initialisations(loop: Loop, places: Places) -> None:
    nodes, results = loop.nodes(), collections.defaultdict(list)
    uses = collections.Counter([*loop.results, *(x for node in nodes for x in node.operands)])
    for node in nodes:
        if node.op == "result" and node.operands[0].op == "case":
            results[node.operands[0]].append(node)
    at_first = {x: loop.operands[x] for x in loop.following}
    hoisted: dict[Value, Value] = {}
    for case, outputs in results.items():
        if not (branch := _later_branch(case, places)):
            continue
        given = dict(zip(branch.parameters, case.operands[1:]))
        handed_on = [branch.results[x.attrs["index"]] for x in outputs]
        carries = {given.get(x, x) for x in handed_on}
        if len(carries) == len(outputs) and all(x in at_first and uses[x] == 1 for x in carries):
            hoisted |= {output: given[x] for output, x in zip(outputs, handed_on)}
    loop.operands |= {carry: _given(loop, x, at_first) for x, carry in hoisted.items()}
    loop.replace(hoisted)


def _needed_on_each_trip(loop: Loop, last: dict[Value, Value]) -> list[Value]:
    """Returns the carries but those that follow from the others' final values."""
    following = loop.following

    def follows(x: Value, others: Sequence[Value]) -> bool:
        known = {following[y]: parameter(y.type) for y in others if y is not x} | last
        return reachable([_given(loop, following[x], known)], loop.outside).isdisjoint(following)

    kept = [x for x in following if x in last or not follows(x, list(following))]
    while True:
        read = reachable([following[x] for x in kept], loop.outside)
        more = [x for x in following if x not in kept and (x in read or not follows(x, kept))]
        if not more:
            return kept
        kept += more
