"""Rotary embeddings, on the library's operators."""

from __future__ import annotations

from xla_lowering.ir.value import Value
from xla_lowering.select.costs import first_legal
from xla_lowering.select.library import Out, call, call_many
from xla_lowering.select.tables import offers
from xla_lowering.target import Target


@offers.asking("rotary")
def rotary(
    target: Target, out: Value, x: Value, cos: Value, sin: Value, *, in_pairs: bool, backwards: bool
) -> Value:
    """A batch that is too large becomes more positions, for which the tables are repeated."""

    def turned(x: Value, *tables: Value) -> Value:
        if not backwards:
            return call("aclnnRotaryPositionEmbedding", x, *tables, int(in_pairs), Out(*x.type))
        results = Out(*x.type), Out(*tables[0].type), Out(*tables[0].type)
        operator = "aclnnRotaryPositionEmbeddingGrad"
        return call_many(operator, x, *tables, None, int(in_pairs), *results)[0]

    repeated = [each.broadcast_to((x.shape[0], *cos.shape[1:])) for each in (cos, sin)]
    as_one = [each.reshape(1, -1, *each.shape[2:]) for each in (x, *repeated)]
    return first_legal(target, out, [turned(x, cos, sin), turned(*as_one).reshape(*x.shape)])
