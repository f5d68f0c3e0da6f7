"""A product with a mask."""

from __future__ import annotations

import math

from xla_lowering.decompose.tables import canonicalises
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, FLOATS
from xla_lowering.ir.matching import either_way
from xla_lowering.ir.value import Value


@canonicalises("multiply")
def product_with_mask(out: Value, *_: Value) -> Value | None:
    """XLA selects, and programs rely on it: a one-hot times logits of -inf is not NaN.

    It multiplies by a mask that is broadcast, and so do we.
    """
    for mask, x in either_way(out) if out.dtype in FLOATS else ():
        number = ops.scalar_of(x)
        is_safe = number is not None and math.isfinite(number)
        if mask.op == "convert" and mask.operands[0].dtype is BOOL and not is_safe:
            return ops.select(mask.operands[0], x, 0)
    return None
