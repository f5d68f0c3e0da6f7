"""Cross entropy and AdamW, on the library's operators for them."""

from __future__ import annotations

from xla_lowering.ir.dtypes import HALVES, I64
from xla_lowering.ir.spec.composites import Adam
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.program import Real
from xla_lowering.select.library import In, Out, call, call_many
from xla_lowering.select.tables import offers, require

# No reduction, no ignored label, no smoothing and no z-loss.
_PLAIN = "none", -100, Real.of(0), Real.of(0)
_MOST_EXAMPLES = 200_000


def _targets(labels: Value) -> Value:
    require(labels.size <= _MOST_EXAMPLES, f"there are more than {_MOST_EXAMPLES:,} labels")
    return labels.astype(I64)


@offers("cross_entropy")
def cross_entropy(out: Value, logits: Value, labels: Value) -> Value:
    # The last two are never filled.
    results = [Out(*each.type) for each in (out, logits, out, out)]
    arguments = logits, _targets(labels), None, *_PLAIN, False, *results
    return call_many("aclnnCrossEntropyLoss", *arguments)[0]


@offers("cross_entropy_gradient")
def cross_entropy_gradient(
    out: Value, cotangent: Value, log_softmax: Value, labels: Value
) -> Value:
    tensors = cotangent, log_softmax, _targets(labels), None, None, None
    return call("aclnnCrossEntropyLossGrad", *tensors, *_PLAIN, Out(*out.type))


@offers("adam")
def adam(
    out: Value, p: Value, m: Value, v: Value, g: Value, step: Value, *, outputs: Outputs, of: Adam
) -> Value:
    for decay, weight in (of.first, of.second):
        # The operator takes 1 - decay in float32, where the program rounded each on its own.
        error = abs(1 - decay - weight)
        require(error <= 2**-24, "an average's two weights do not add up to 1")
        require(error <= 3e-5 * weight, f"1 - {decay:.7g} is too inexact in float32")
    require(len({p, m, v}) == 3, "one array is two parts of the state")
    if g.op == "convert" and g.operands[0].dtype in HALVES:
        g = g.operands[0]
    state = [In(x.reshape(-1), overwritten=True) for x in (p, m, v)]
    numbers = map(Real.of, (of.rate, of.first.decay, of.second.decay, of.weight_decay, of.epsilon))
    taken = (step - 1).reshape(1)  # The operator counts this step itself.
    results = call_many(
        "aclnnApplyAdamWV2", *state, None, g.reshape(-1), taken, *numbers, False, False
    )
    return bundle([x.reshape(*p.shape) for x in results])
