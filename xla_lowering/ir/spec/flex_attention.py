"""Attention whose scores are any elementwise function of a product, as in PyTorch's FlexAttention.

q is [*heads, *group, queries, width], and k and v are [*heads, keys, width]. A side array, such as
a mask or the keys' positions, is [*heads, *group, queries, keys]. It is mostly a broadcast.
"""

from __future__ import annotations

from typing import NamedTuple

from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import F32, DType
from xla_lowering.ir.function import Function
from xla_lowering.ir.spec.definition import Level, Outputs, defining
from xla_lowering.ir.value import Value

defines = defining(Level.STRUCTURED)

FLEX_OPS = "flex_attention", "flex_attention_dq", "flex_attention_dkv"
FORWARD, OF_QUERIES, OF_KEYS = FLEX_OPS


class Scoring(NamedTuple):
    """A key's weight is exp(beta * score), over the total of its row."""

    products: DType  # The products of q and k, and of dy and v, are rounded to this.
    score: Function  # Of the product in float32, and the sides.
    beta: float
    band: Band  # The keys outside it have no weight, so they need not be read.
    clears_empty_rows: bool  # A row whose scores are all -inf has weights of zero, and not NaN.
    # The product's cotangent, from that of `beta * score`, the product, and the sides.
    gradient: Function | None = None


def first_side(op: str) -> int:
    """Returns how many of the op's operands come before its sides."""
    return 3 if op == FORWARD else 7


def _fit(q: Value, k: Value, v: Value, sides: tuple[Value, ...]) -> bool:
    *heads, keys, _ = v.shape
    is_paired = k.shape == (*heads, keys, q.shape[-1]) and q.shape[: len(heads)] == tuple(heads)
    is_one_type = q.dtype is k.dtype is v.dtype
    return is_paired and is_one_type and all(x.shape == (*q.shape[:-1], keys) for x in sides)


@defines(FORWARD)
def _(
    out: Value, q: Value, k: Value, v: Value, *sides: Value, outputs: Outputs, of: Scoring
) -> bool:
    """The mean, each row's greatest score m, and its total of exp(beta * (score - m)).

    No m is below the lowest finite float32.
    """
    mean, by_row = (q.dtype, (*q.shape[:-1], v.shape[-1])), (F32, q.shape[:-1])
    return _fit(q, k, v, sides) and outputs == (mean, by_row, by_row)


@defines(OF_QUERIES, OF_KEYS)
def _(out: Value, *operands: Value, outputs: Outputs, of: Scoring) -> bool:
    """The gradient of q, or those of k and v. `delta` is each row's total of dy times the mean."""
    q, k, v, dy, greatest, total, delta, *sides = operands
    is_by_row = greatest.type == total.type == delta.type == (F32, dy.shape[:-1])
    gradients = (q.type,) if out.op == OF_QUERIES else (k.type, v.type)
    return _fit(q, k, v, tuple(sides)) and is_by_row and outputs == gradients
