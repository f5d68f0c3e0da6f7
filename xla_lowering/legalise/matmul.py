"""matmul."""

from __future__ import annotations

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.value import Value
from xla_lowering.legalise.library import Out, call, legalises

KEEP_DTYPE = 0  # A cubeMathType.


@legalises("matmul")
def matmul(out: Value, a: Value, b: Value, *, precision: str) -> Value | None:
    if a.dtype not in FLOATS:
        return None
    flops = 2 * out.size * a.shape[-1]
    if out.shape[0] == 1:
        product = Out(out.dtype, out.shape[1:])
        return call("aclnnMm", a[0], b[0], product, KEEP_DTYPE, flops=flops)[None]
    if out.dtype is not a.dtype:  # Only aclnnMm gives float32 from 16-bit floats.
        return ops.matmul(a.astype(out.dtype), b.astype(out.dtype), precision=precision)
    return call("aclnnBatchMatMul", a, b, Out(*out.type), KEEP_DTYPE, flops=flops)
