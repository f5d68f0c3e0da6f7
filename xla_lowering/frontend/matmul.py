"""dot_general, as a batch of matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import imports
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Value


def precision_of(op: Op) -> str:
    """The highest that either operand asks for."""
    text = str(op["precision_config"]) if "precision_config" in op else ""
    return next((level for level in ("HIGHEST", "HIGH") if level in text), "DEFAULT")


def working_type(a: DType, b: DType, result: DType) -> DType:
    """The type that the operands of a product are multiplied in."""
    if a is b and a in dtypes.HALVES and result in (a, dtypes.F32):
        return a
    if result.is_complex or not (a.is_float or b.is_float or result.is_float):
        return result
    return dtypes.F64 if dtypes.F64 in (a, b, result) else dtypes.F32


def _grouped(x: Value, *groups: Sequence[int]) -> Value:
    """`x` with one axis for each group of its axes."""
    moved = x.transpose([axis for group in groups for axis in group])
    return moved.reshape(*(math.prod(x.shape[axis] for axis in group) for group in groups))


@imports("dot_general")
def dot_general(op: Op, a: Value, b: Value) -> Value:
    dtype, shape = op.type
    numbers = op.fields("dot_dimension_numbers")
    a_batch, a_inner = numbers("lhs_batching_dimensions"), numbers("lhs_contracting_dimensions")
    b_batch, b_inner = numbers("rhs_batching_dimensions"), numbers("rhs_contracting_dimensions")
    a_free = [axis for axis in range(a.rank) if axis not in a_batch + a_inner]
    b_free = [axis for axis in range(b.rank) if axis not in b_batch + b_inner]
    working = working_type(a.dtype, b.dtype, dtype)
    product = ops.matmul(
        _grouped(a.astype(working), a_batch, a_free, a_inner),
        _grouped(b.astype(working), b_batch, b_inner, b_free),
        dtype if working in dtypes.HALVES else working,
        precision_of(op),
    )
    return product.astype(dtype).reshape(*shape)
