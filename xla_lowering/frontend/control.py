"""while, case, if and tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import imports
from xla_lowering.ir import control, dtypes, ops
from xla_lowering.ir.graph import parameter
from xla_lowering.ir.value import Value


def _with_effects(
    op: Op, region: Callable[..., list[Value]], token: Value, *arguments: Value
) -> list[Value]:
    """The region, as a function that also takes and returns the token of the effects."""
    op.importer.effects = token
    results = region(*arguments)
    return [op.importer.effects, *results]


@imports("while")
def while_(op: Op, *initial: Value) -> list[Value]:
    cond, body = (functools.partial(_with_effects, op, region) for region in op.regions)
    token = op.importer.effects
    if cond(token, *(parameter(x.type) for x in initial))[0] is token:
        test = lambda *carries: cond(*carries)[1]
        op.importer.effects, *results = control.while_loop(test, body, [token, *initial])
        return results

    # A test yields nothing but its predicate. So one with an effect ends the trip before it.
    def tested(token: Value, *carries: Value) -> list[Value]:
        return [*cond(token, *carries), *carries]

    op.importer.effects, _, *results = control.while_loop(
        lambda token, predicate, *_: predicate,
        lambda token, _, *carries: tested(*body(token, *carries)),
        tested(token, *initial),
    )
    return results


@imports("case", "if")
def case(op: Op, index: Value) -> list[Value]:
    branches = [functools.partial(_with_effects, op, r, op.importer.effects) for r in op.regions]
    op.importer.effects, *results = control.case(index, branches[:: -1 if op.name == "if" else 1])
    return results


@imports("after_all", "create_token")
def token(op: Op, *operands: Value) -> Value:
    return ops.constant(False, dtypes.TOKEN)
