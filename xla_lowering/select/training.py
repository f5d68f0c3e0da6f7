"""Cross entropy and AdamW, on the library's operators for them."""

from __future__ import annotations

import math

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, I32, I64
from xla_lowering.ir.spec.composites import Adam
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.program import Real
from xla_lowering.select.library import In, Out, call, call_many
from xla_lowering.select.tables import offers

# No reduction, no ignored label, no smoothing and no z-loss.
_PLAIN = "none", -100, Real.of(0), Real.of(0)


@offers("cross_entropy")
def cross_entropy(out: Value, logits: Value, labels: Value) -> Value:
    # The last two are never filled.
    results = [Out(*each.type) for each in (out, logits, out, out)]
    arguments = logits, labels.astype(I64), None, *_PLAIN, False, *results
    return call_many("aclnnCrossEntropyLoss", *arguments)[0]


@offers("logsumexp")
def logsumexp(out: Value, logits: Value, log_softmax: Value) -> Value:
    """The maximum may pass over a NaN, but the row's log_softmax has it."""
    results = Out(logits.dtype, out.shape), Out(I32, out.shape)
    greatest, column = call_many("aclnnMaxDim", logits, 1, False, *results)
    shifted = ops.take_from_rows(log_softmax, column[:, None])[:, 0].astype(F32)
    greatest = greatest.astype(F32)
    return ops.select(abs(greatest).eq(math.inf), greatest, greatest - shifted)


@offers("cross_entropy_gradient")
def cross_entropy_gradient(
    out: Value, cotangent: Value, log_softmax: Value, labels: Value
) -> Value:
    tensors = cotangent, log_softmax, labels.astype(I64), None, None, None
    return call("aclnnCrossEntropyLossGrad", *tensors, *_PLAIN, Out(*out.type))


@offers("adam")
def adam(
    out: Value, p: Value, m: Value, v: Value, g: Value, step: Value, *, outputs: Outputs, of: Adam
) -> Value:
    state = [In(x.reshape(-1), overwritten=True) for x in (p, m, v)]
    numbers = map(Real.of, (of.rate, of.b1, of.b2, of.weight_decay, of.epsilon))
    taken = (step - 1).reshape(1)  # The operator counts this step itself.
    results = call_many(
        "aclnnApplyAdamWV2", *state, None, g.reshape(-1), taken, *numbers, False, False
    )
    return bundle([x.reshape(*p.shape) for x in results])
