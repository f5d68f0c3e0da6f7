"""A loop as launches of a bounded length, so that Ctrl-C and the card's watchdog still work."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xla_lowering.codegen.refusal import Refusal
from xla_lowering.ir import control, ops
from xla_lowering.ir.attributes import Slice
from xla_lowering.ir.dtypes import BOOL, I32
from xla_lowering.ir.graph import remake
from xla_lowering.ir.loop import Loop, trips_of
from xla_lowering.ir.value import Type, Value

# It makes a kernel of a loop that takes so many trips at the most, and returns its outputs.
Launch = Callable[[Value, int], list[Value]]


def _node_of(final: dict[Value, Value]) -> Value:
    return next(iter(final.values())).operands[0]


def _counted(loop: Loop, limit: Value) -> None:
    """Adds a last carry that counts the trips, and ends the loop at the limit."""
    counter = loop.add(ops.constant(0, limit.dtype), limit.type)
    loop.following[counter] = counter + 1
    loop.test = counter < limit if loop.test is None else loop.test & (counter < limit)
    loop.count = None


def as_while(node: Value) -> Value:
    """Returns a loop of no known length as a `while`, whose first outputs are the same."""
    if node.op == "while":
        return node
    loop = Loop.opened(node)
    _counted(loop, node.operands[-1])
    return _node_of(loop.close())


def in_launches(node: Value, most_trips: int, launch: Launch) -> list[Value]:
    if (trips := trips_of(node)) is None:
        return _until_done(node, min(most_trips, I32.highest), launch)
    if trips <= most_trips:
        return launch(node, trips)
    near = range(most_trips, most_trips // 2, -1)
    length = next((n for n in near[:4096] if not trips % n), most_trips)
    outputs = _in_equal_parts(node, trips // length, length, launch)
    if rest := trips % length:
        slices = [
            x and Slice(x.first + (trips - rest) * x.step, x.step) for x in node.attrs["slices"]
        ]
        operands = [*outputs, *node.operands[len(outputs) : -1]]
        return launch(_repeat(node, operands, rest, slices, node.attrs["outputs"]), rest)
    return outputs


def _repeat(
    like: Value,
    operands: Sequence[Value],
    trips: int,
    slices: Sequence[Slice | None],
    outputs: Sequence[Type],
) -> Value:
    count = ops.constant(trips, like.operands[-1].dtype)
    return remake(like, [*operands, count], slices=tuple(slices), outputs=tuple(outputs))


def _in_equal_parts(node: Value, parts: int, length: int, launch: Launch) -> list[Value]:
    """An outer loop takes the slices of `length` trips at a time."""
    (body,), outputs = node.attrs["regions"], node.attrs["outputs"]
    outer = Loop(count=ops.constant(parts, I32))
    seen, given, slices = [], [], list[Slice | None]()
    arguments = zip(node.operands, body.parameters, node.attrs["slices"])
    for i, (x, inner, where) in enumerate(arguments):
        is_carried = i < len(outputs)
        if not where:
            seen.append(outer.add(x, x.type) if is_carried else x)
            given.append(seen[-1])
            slices.append(None)
            continue
        reach = (length - 1) * where.step
        window = Type(x.dtype, (abs(reach) + inner.size,))
        if is_carried and abs(where.step) != inner.size:
            raise Refusal("its slices have gaps between them")
        seen.append(outer.add(x, window))
        whole = outputs[i] if is_carried else x.type
        outer.slices[seen[-1]] = Slice(where.first + min(reach, 0), length * where.step), whole
        given.append(seen[-1] if x.size else x)
        slices.append(Slice(-min(reach, 0), where.step))
    carries = seen[: len(outputs)]
    inner = _repeat(node, given, length, slices, [x.type for x in carries])
    outer.following = dict(zip(carries, launch(inner, length)))
    return list(outer.close().values())


def _until_done(node: Value, most_trips: int, launch: Launch) -> list[Value]:
    """The host launches the kernel again for as long as it has stopped at its bound."""
    count = len(node.attrs["outputs"])

    def some_trips(_: Value, *carries: Value) -> list[Value]:
        loop = Loop.opened(remake(node, [*carries, *node.operands[count:]]))
        _counted(loop, ops.constant(most_trips, I32))
        *outputs, trips = launch(_node_of(loop.close()), most_trips)
        return [trips.eq(most_trips), *outputs]

    start = [ops.constant(True, BOOL), *node.operands[:count]]
    return control.while_loop(lambda goes_on, *_: goes_on, some_trips, start)[1:]
