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

    As in JAX's interpreter, an aliased input does not show what is written to its output.
    """
    outputs = [
        operands[starts[i]] if i in starts else uninitialised(x)
        for i, x in enumerate(call.arrays[call.inputs :])
    ]
    arrays, count = [*operands[: call.inputs], *outputs], len(call.arrays)
    if 0 in call.grid:
        return outputs

    def step(ids: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        memory, corners = list(state[:count]), call.corners(ids, arrays)
        blocks = [call.block_of(i, memory[i], corners[i]) for i in range(count)]
        results = call.step(*ids, *blocks, *state[count:])
        for i in range(call.prefetched, count):
            if call.step.results[i] is not call.refs[i]:
                block = results[i].reshape(*call.block_shape(i))
                memory[i] = ops.dynamic_update_slice(memory[i], block, corners[i])
        return [*memory, *results[count:]]

    def sweep(ids: Sequence[Value], state: Sequence[Value]) -> Sequence[Value]:
        if len(ids) == len(call.grid):
            return step(ids, state)
        if (extent := call.grid[len(ids)]) == 1:
            return sweep([*ids, ops.constant(0, I32)], state)
        return control.for_loop(extent, lambda i, *state: sweep([*ids, i], state), state)

    padded = [_padded(x, call.padded_type(i)) for i, x in enumerate(arrays)]
    final = sweep([], [*padded, *(uninitialised(x.type) for x in call.refs[count:])])
    return [x[tuple(map(slice, out.shape))] for x, out in zip(final[call.inputs :], outputs)]


def _padded(x: Value, to: Type) -> Value:
    edges = [(0, extent - n, 0) for n, extent in zip(x.shape, to.shape)]
    return ops.pad(x, uninitialised(Type(x.dtype, ())), edges)
