"""Takes from a loop over small arrays what need not wait for an earlier trip.

An instruction takes as long for one element as for thousands. So what depends only on a trip's
slices is computed for all trips beforehand, and a `lax.map` may leave no loop at all. Nor does a
state that only decays, since the sums of its inputs can be doubled in length.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from xla_lowering.codegen.fusion.policy import instructions_of
from xla_lowering.codegen.recurrences.all_trips import AllTrips
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Slice
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.graph import substitute
from xla_lowering.ir.loop import Loop, dependents, trips_of
from xla_lowering.ir.value import Rules, Value, bundle

_FEWEST_TRIPS, _FEWEST_TO_DOUBLE = 16, 256
_TINY = 2.0**-126  # The least normal float32.
_WIDEST = 64  # Elements, of what a trip is handed.
_WORTH_A_LAUNCH = 4096  # Instructions, in all trips,
_WORTH_A_LOAD = 24  # and in one.

splits_loops = Rules()


@splits_loops("repeat")
def split(out: Value, *operands: Value, **_: Any) -> Value | None:
    count = trips_of(out)
    if count is None or count < _FEWEST_TRIPS or not any(out.attrs["slices"]):
        return None
    loop = Loop.opened(out)
    carries, trips = list(loop.following), AllTrips(loop, count)
    if (final := _without_a_loop(loop, trips, count) or _by_doubling(loop, count)) is not None:
        return bundle([final[carry] for carry in carries])
    return bundle(list(loop.close().values())) if _hoist(loop, trips, count) else None


def _without_a_loop(loop: Loop, trips: AllTrips, count: int) -> dict[Value, Value] | None:
    """Returns the loop's outputs, if no trip needs another."""
    final = {}
    for carry, following in loop.following.items():
        if not trips.has(following):
            return None
        if carry not in loop.slices:
            final[carry] = trips[following][-1]
            continue
        where, whole = loop.slices[carry]
        if abs(where.step) != carry.size or count * carry.nbytes != whole.nbytes:
            return None
        final[carry] = trips[following][:: 1 if where.step > 0 else -1].reshape(*whole.shape)
    return final


def _hoist(loop: Loop, trips: AllTrips, count: int) -> bool:
    """Hands the body, as slices, what it need not compute. Returns whether that was worth it."""
    free = set(trips.free)
    needed = [
        *loop.results,
        *(x for node in loop.nodes() if node not in free for x in node.operands),
    ]
    handed = [x for x in dict.fromkeys(x.base for x in needed if x in free) if x.op != "parameter"]
    saved = sum(_WORTH_A_LAUNCH if x.op == "while" else instructions_of(x) for x in free)
    if not handed or any(x.size > _WIDEST for x in handed):
        return False
    if saved < _WORTH_A_LOAD * len(handed) or saved * count < _WORTH_A_LAUNCH:
        return False
    loop.replace({x: loop.add(trips[x], x.type, Slice(0, x.size)) for x in handed})
    return True


def _decay(nodes: Sequence[Value], state: Value, following: Value) -> float | None:
    """Returns the constant a for which `following` is `a * state` plus terms without the state."""
    slopes, involved = {state: 1.0}, dependents(nodes, {state})
    for node in nodes:
        if node not in involved or any(x in involved and x not in slopes for x in node.operands):
            continue
        own = [slopes.get(x, 0.0) for x in node.operands]
        numbers = [number for x in node.operands if (number := ops.scalar_of(x)) is not None]
        if node.op in ("add", "subtract"):
            slopes[node] = own[0] + own[1] if node.op == "add" else own[0] - own[1]
        elif node.op == "multiply" and numbers:
            slopes[node] = sum(own) * float(numbers[0])
        elif node.op == "view" and node.size == state.size and node.layout.is_dense:
            slopes[node] = own[0]
    return slopes.get(following)


def _decayed(x: Value, factor: float) -> Value:
    """A factor that float32 lacks must neither erase a huge number nor make NaN of an infinity."""
    if abs(factor) >= _TINY:
        return x * factor
    root = math.sqrt(abs(factor))
    if root >= _TINY:
        return x * root * math.copysign(root, factor)
    return ops.select(ops.apply("is_finite", x), 0, x * math.copysign(1, factor))


def _by_doubling(loop: Loop, count: int) -> dict[Value, Value] | None:
    """Returns the outputs of a loop whose only state is `h = a * h + b`, for a known |a| < 1."""
    states = [x for x in loop.following if x not in loop.slices]
    if len(states) != 1 or count < _FEWEST_TO_DOUBLE:
        return None
    (state,), nodes = states, loop.nodes()
    following, initial = loop.following[state], loop.operands[state]
    a = _decay(nodes, state, following) if state.dtype is F32 and state.size <= _WIDEST else None
    if a is None or not 0 < abs(a) < 1:
        return None
    (b,) = substitute(nodes, {state: ops.full(state.shape, 0, F32)}, [following])
    if not (inputs := AllTrips(_with_body(loop, loop.following | {state: b}), count)).has(b):
        return None
    # The first state is needed only at the end, so that an outer loop can be split too.
    if len(loop.following) == 1:
        return {state: _running_sums(inputs[b], a)[-1] + _decayed(initial, a**count)}
    every = _running_sums(ops.concatenate([initial[None], inputs[b]], 0), a)
    rest = _with_body(loop, {x: y for x, y in loop.following.items() if x is not state})
    pairs = (state, every[:-1]), (following, every[1:])
    rest.replace({x: rest.add(stack, x.type, Slice(0, x.size)) for x, stack in pairs})
    final = _without_a_loop(rest, AllTrips(rest, count), count)
    return final and final | {state: every[-1]}


def _running_sums(terms: Value, a: float) -> Value:
    """Returns the sums along the first axis, in which each term decays by `a` at each step."""
    for level in range((terms.shape[0] - 1).bit_length()):
        reach = 1 << level
        later = terms[reach:] + _decayed(terms[:-reach], a**reach)
        terms = ops.concatenate([terms[:reach], later], 0)
    return terms


def _with_body(loop: Loop, following: dict[Value, Value]) -> Loop:
    operands, slices = dict(loop.operands), dict(loop.slices)
    return dataclasses.replace(loop, operands=operands, slices=slices, following=following)
