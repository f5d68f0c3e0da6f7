"""while, case, if and tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import imports
from xla_lowering.ir import control, dtypes, ops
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

    def test(token: Value, *carries: Value) -> Value:
        after, predicate = cond(token, *carries)
        if after is not token:
            raise op.unsupported("with an effect in its condition")
        return predicate

    op.importer.effects, *results = control.while_loop(test, body, [op.importer.effects, *initial])
    return results


@imports("case", "if")
def case(op: Op, index: Value) -> list[Value]:
    branches = [functools.partial(_with_effects, op, r, op.importer.effects) for r in op.regions]
    op.importer.effects, *results = control.case(index, branches[:: -1 if op.name == "if" else 1])
    return results


@imports("after_all", "create_token")
def token(op: Op, *operands: Value) -> Value:
    return ops.constant(False, dtypes.TOKEN)
