"""A Pallas kernel as loops of ordinary ops. That is its twin, and what runs if it is refused."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.spec.pallas import PallasCall, uninitialised
from xla_lowering.ir.value import Type, Value


def interpret(
    call: PallasCall, operands: Sequence[Value], starts: Mapping[int, int]
) -> list[Value]:
    """`starts` has the operand that an output starts as, if there is one.

    An aliased input and its output are one array, and a step sees what earlier ones wrote.
    """
    outputs = [
        operands[starts[i]] if i in starts else uninitialised(x)
        for i, x in enumerate(call.arrays[call.inputs :])
    ]
    arrays, count = [*operands[: call.inputs], *outputs], len(call.arrays)
    if 0 in call.grid:
        return outputs
    homes = {i: i for i in range(count)} | {call.inputs + o: i for o, i in call.aliases.items()}

    def step(ids: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        memory, corners = list(state[:count]), call.corners(ids, arrays)
        blocks = [call.block_of(i, memory[homes[i]], corners[i]) for i in range(count)]
        results = call.step(*ids, *blocks, *state[count:])
        for i in range(call.prefetched, count):
            if call.step.results[i] is not call.refs[i]:
                block = results[i].reshape(*call.block_shape(i))
                memory[homes[i]] = ops.dynamic_update_slice(memory[homes[i]], block, corners[i])
        return [*memory, *results[count:]]

    def sweep(ids: Sequence[Value], state: Sequence[Value]) -> Sequence[Value]:
        if len(ids) == len(call.grid):
            return step(ids, state)
        if (extent := call.grid[len(ids)]) == 1:
            return sweep([*ids, ops.constant(0, I32)], state)
        return control.for_loop(extent, lambda i, *state: sweep([*ids, i], state), state)

    padded = [_in_whole_blocks(call, homes, i, x) for i, x in enumerate(arrays)]
    final = sweep([], [*padded, *(uninitialised(x.type) for x in call.refs[count:])])
    return [final[homes[i]][tuple(map(slice, arrays[i].shape))] for i in range(call.inputs, count)]


def _in_whole_blocks(call: PallasCall, homes: Mapping[int, int], array: int, x: Value) -> Value:
    shapes = [call.padded_shape(i) for i, home in homes.items() if array in (i, home)]
    edges = [(0, max(extents) - n, 0) for n, *extents in zip(x.shape, *shapes)]
    return ops.pad(x, uninitialised(Type(x.dtype, ())), edges)
