"""Loops and branches, traced from Python functions that may use any value around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.attributes import Slice
from xla_lowering.ir.graph import CreatedBefore, Graph, extract
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.loop import Loop, captures_of, dependents
from xla_lowering.ir.value import Operand, Type, Value, make_many

Body = Callable[..., Sequence[Value]]


def step_of(carry: Value, following: Value) -> int | None:
    """What a trip adds to an integer, if that is a constant."""
    if following.op not in ("add", "subtract") or carry.shape or not carry.dtype.is_integer:
        return None
    a, b = following.operands
    step = ops.scalar_of(b) if a is carry else None
    if following.op == "subtract":
        return None if step is None else -int(step)
    step = ops.scalar_of(a) if b is carry else step
    return None if step is None else int(step)


def _trip_count(loop: Loop) -> Value | None:
    """How often `for (i = initial; i < limit; ++i)` goes round, if the loop is of that form."""
    if loop.test is None or loop.test.op != "lt":
        return None
    counter, limit = loop.test.operands
    if counter not in loop.following or counter.dtype is dtypes.U64:
        return None
    if step_of(counter, loop.following[counter]) != 1:
        return None
    if limit in dependents(loop.nodes(), loop.following):
        return None
    first, limit = loop.operands[counter].astype(dtypes.I64), limit.astype(dtypes.I64)
    return ops.maximum(limit, first) - first


def while_loop(test: Callable[..., Value], body: Body, initial: Sequence[Value]) -> list[Value]:
    loop = Loop()
    carries = [loop.add(x, x.type) for x in initial]
    loop.test, following = test(*carries), body(*carries)
    # A carry that never changes is no carry.
    fixed = {c: x for c, x, y in zip(carries, initial, following) if y is c or not c.size}
    loop.following = {c: y for c, y in zip(carries, following) if c not in fixed}
    if fixed:
        loop.replace(dict(fixed))
    if (count := _trip_count(loop)) is not None:
        loop.test, loop.count = None, count
    final = fixed | loop.close()
    return [final[carry] for carry in carries]


def for_loop(count: Operand, body: Body, initial: Sequence[Value]) -> list[Value]:
    """Runs `body(i, *carries)` for the int32 `i` from 0 up to `count`."""
    return while_loop(
        lambda i, *_: i < count,
        lambda i, *carries: [i + 1, *body(i, *carries)],
        [ops.constant(0, dtypes.I32), *initial],
    )[1:]


def blank(dtype: dtypes.DType) -> Value:
    """What a sliced carry starts as, if the loop writes all of it and reads none."""
    return ops.full([0], 0, dtype)


def _in_turn(size: int, count: int, reverse: bool) -> Slice:
    return Slice((count - 1) * size, -size) if reverse else Slice(0, size)


def _stack(loop: Loop, result: Value, outer: Shape, reverse: bool = False) -> None:
    """Gives the loop one more output: the `result` of each trip, along these leading axes."""
    carry = loop.add(blank(result.dtype), result.type)
    loop.following[carry] = result
    where = _in_turn(result.size, math.prod(outer), reverse)
    loop.slices[carry] = where, Type(result.dtype, outer + result.shape)


def map_elements(function: Body, arrays: Sequence[Value], rank: int | None = None) -> list[Value]:
    """Applies a function in turn at each position along the first `rank` axes, or along all."""
    outer = arrays[0].shape[:rank]
    loop = Loop(count=ops.constant(count := math.prod(outer), dtypes.I64))
    parts = [Type(x.dtype, x.shape[len(outer) :]) for x in arrays]
    slices = [Slice(0, x.size // max(count, 1)) for x in arrays]
    for result in function(*map(loop.add, arrays, parts, slices)):
        _stack(loop, result, outer)
    return list(loop.close().values())


def scan(body: Body, initial: Sequence[Value], *xs: Value, reverse: bool = False) -> list[Value]:
    """Runs `body(*slices, *carries)` for the slices along the first axis of each of `xs`.

    The body returns the next carries, and then any other values. Each of those is stacked.
    """
    if (count := xs[0].shape[0]) == 1:
        results = body(*(x[0] for x in xs), *initial)
        return [*results[: len(initial)], *(y[None] for y in results[len(initial) :])]
    loop = Loop(count=ops.constant(count, dtypes.I64))
    slices = [
        loop.add(x, Type(x.dtype, x.shape[1:]), _in_turn(x.size // count, count, reverse))
        for x in xs
    ]
    carries = [loop.add(each, each.type) for each in initial]
    results = body(*slices, *carries)
    loop.following = dict(zip(carries, results))
    for y in results[len(carries) :]:
        _stack(loop, y, (count,), reverse)
    return list(loop.close().values())


def closure(function: Body, types: Sequence[Type]) -> tuple[Graph, list[Value]]:
    """The graph of `function`, and the values around it that are the graph's last parameters."""
    outside = CreatedBefore()
    graph = Graph.trace(function, types)
    captures = captures_of(graph.results, lambda x: x not in outside)
    return extract([*graph.parameters, *captures], graph.results), captures


def case(index: Value, branches: Sequence[Body]) -> list[Value]:
    """The results of `branches[index]()`, or of the last branch if there is no such one."""
    if (known := ops.scalar_of(index)) is not None:
        return list(branches[int(known) if 0 <= int(known) < len(branches) else -1]())
    outside = CreatedBefore()
    results = [list(branch()) for branch in branches]
    # What all branches hand on untouched need not pass through them.
    final = [xs[0] if xs[0] in outside and len(set(xs)) == 1 else None for xs in zip(*results)]
    results = [[x for x, same in zip(xs, final) if same is None] for xs in results]
    captures = captures_of([x for xs in results for x in xs], lambda x: x not in outside)
    regions = tuple(extract(captures, xs) for xs in results)
    outputs = iter(
        make_many("case", [index, *captures], [x.type for x in results[0]], regions=regions)
    )
    return [next(outputs) if same is None else same for same in final]


def map_slabs(function: Callable[[Value], Value], x: Value, axis: int, most: int) -> Value:
    """`function(x)`, computed on `most` entries of `axis` at a time to bound its memory."""
    extent = x.shape[axis]
    if extent <= most:
        return function(x)

    def slab(i: Value, result: Value) -> list[Value]:
        index = ops.minimum(i * most, extent - most) + ops.iota([most], 0)
        return [ops.put(result, index, function(ops.take(x, index, axis)), axis)]

    sample = function(views.along(x, axis, slice(most)))
    zeros = ops.full(ops.with_extent(sample.shape, axis, extent), 0, sample.dtype)
    return for_loop(-(-extent // most), slab, [zeros])[0]
