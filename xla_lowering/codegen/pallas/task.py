"""What one core does at one place along the parallel axes: the loops over the others."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.pallas import slabs
from xla_lowering.codegen.pallas.peeling import peeled_loop
from xla_lowering.codegen.pallas.schedule import Schedule
from xla_lowering.codegen.pallas.step import Step, folds
from xla_lowering.ir import ops
from xla_lowering.ir.graph import Graph, ancestors, parameter, substitute
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec.pallas import PallasCall, uninitialised
from xla_lowering.ir.value import Value

State = dict[Value, Value]  # What each ref and each output's array holds.


def task_of(call: PallasCall, step: Step, schedule: Schedule, slab: int) -> Graph:
    """Returns a function that updates the outputs.

    It takes the parallel ids, the inputs, the outputs, and what each aliased output starts as.
    """
    outputs = [call.padded_type(i) for i in range(call.inputs, len(call.arrays))]
    targets = [parameter(of) for of in outputs]
    aliased = {output: parameter(outputs[output]) for output in call.aliases}
    parallel = [x for axis, x in enumerate(step.ids) if axis not in schedule.sequential]

    def corner(output: int, ids: State) -> Sequence[Value]:
        starts = step.corner(output)
        return substitute(ancestors(starts), dict(ids), starts)

    def first_block(output: int, at: Sequence[Value], state: State) -> Value:
        ref = step.state[output]
        if schedule.outputs[output].is_streamed:
            array = state[targets[output]]
        elif output in aliased:
            array = aliased[output]
        else:
            return uninitialised(ref.type)
        return ops.dynamic_slice(array, at, step.block_shape(output)).reshape(*ref.shape)

    def run(depth: int, ids: State, state: State) -> State:
        """Takes up the blocks that no inner loop changes, and stores them after those loops."""
        own = {o: corner(o, ids) for o, x in enumerate(schedule.outputs) if x.depth == depth}
        state = state | {step.state[o]: first_block(o, at, state) for o, at in own.items()}
        if depth == len(schedule.sequential):
            following = step.graph(*((ids | state).get(x, x) for x in step.graph.parameters))
            state |= zip(step.state, following)
        else:
            axis, keys = schedule.sequential[depth], list(state)

            def trip(i: Value, *carries: Value) -> list[Value]:
                after = run(depth + 1, ids | {step.ids[axis]: i}, dict(zip(keys, carries)))
                return [after[x] for x in keys]

            state |= zip(keys, peeled_loop(step.grid[axis], trip, list(state.values())))
        for o, at in own.items():
            block = state.pop(step.state[o]).reshape(*step.block_shape(o))
            most = block.size if schedule.outputs[o].is_streamed else slab
            state[targets[o]] = slabs.stored(state[targets[o]], block, at, most)
        return state

    scratch = {x: uninitialised(x.type) for x in step.state[len(outputs) :]}
    final = run(0, {}, {x: x for x in targets} | scratch)
    parameters = *parallel, *step.arrays, *targets, *aliased.values()
    return Pass(folds.then(slabs.rules(slab)))(Graph(parameters, tuple(final[x] for x in targets)))
