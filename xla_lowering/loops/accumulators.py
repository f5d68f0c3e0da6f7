"""The gradient of `table[i]` in a loop.

JAX writes the row into a table of zeros, and adds that whole table to a carry. Here the row is
added where it belongs.
"""

from __future__ import annotations

from typing import Any

from xla_lowering.ir import ops
from xla_lowering.ir.graph import monoid_of, remake
from xla_lowering.ir.loop import Loop
from xla_lowering.ir.spec.definition import Regions
from xla_lowering.ir.value import Value, bundle, make
from xla_lowering.loops.tables import loop_rules

_MOST_TERMS = 64


def _terms(total: Value) -> list[Value]:
    terms, pending = list[Value](), [total]
    while pending:
        x = pending.pop()
        if x.op == "add" and len(terms) + len(pending) < _MOST_TERMS:
            pending += reversed(x.operands)
        else:
            terms.append(x)
    return terms


def _is_sparse(term: Value) -> bool:
    if term.op == "result" and (scatter := term.operands[0]).op == "scatter":
        return monoid_of(scatter.attrs["regions"][0]) == "add" and ops.is_zero(scatter.operands[2])
    return term.op == "dynamic_update_slice" and ops.is_zero(term.operands[0])


def _add_into(total: Value, term: Value) -> Value:
    if term.op == "result":
        captures, indices, _, updates = term.operands[0].operands
        scatter = remake(term.operands[0], [captures, indices, total, updates])
        return make("result", [scatter], *term.type, index=0)
    _, update, *starts = term.operands
    old = ops.dynamic_slice(total, starts, update.shape)
    return ops.dynamic_update_slice(total, old + update, starts)


def _adds_sparsely(carry: Value, following: Value, initial: Value) -> bool:
    # To add 0.0 changes only -0.0, which a sum that starts at 0.0 never is.
    if following.op != "add" or not (carry.dtype.is_integer or ops.is_zero(initial)):
        return False
    terms = _terms(following)
    return terms.count(carry) == 1 and any(map(_is_sparse, terms))


@loop_rules("while", "repeat", priority=1)
def accumulate(out: Value, *operands: Value, regions: Regions, **_: Any) -> Value | None:
    if not any(map(_adds_sparsely, regions[-1].parameters, regions[-1].results, operands)):
        return None
    loop = Loop.opened(out)
    for carry, following in loop.following.items():
        if _adds_sparsely(carry, following, loop.operands[carry]):
            total = carry
            for term in _terms(following):
                if term is not carry:
                    total = _add_into(total, term) if _is_sparse(term) else total + term
            loop.following[carry] = total
    return bundle(list(loop.close().values()))
