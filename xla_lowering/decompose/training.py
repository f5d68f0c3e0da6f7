"""What cross entropy and AdamW are, for where the library's operators cannot be used."""

from __future__ import annotations

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import ops
from xla_lowering.ir.spec.composites import Adam
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle, make


@decomposes("cross_entropy")
def cross_entropy(out: Value, logits: Value, labels: Value) -> Value:
    log_softmax = make("log_softmax", [logits], *logits.type, axes=(1,))
    return -ops.take_from_rows(log_softmax, labels[:, None])[:, 0]


@decomposes("cross_entropy_gradient")
def cross_entropy_gradient(
    out: Value, cotangent: Value, log_softmax: Value, labels: Value
) -> Value:
    scaled = ops.apply("exponential", log_softmax) * cotangent[:, None]
    return ops.add_to_rows(scaled, labels[:, None], -cotangent)


@decomposes("adam")
def adam(
    out: Value, p: Value, m: Value, v: Value, g: Value, step: Value, *, outputs: Outputs, of: Adam
) -> Value:
    m = m * of.first.decay + g * of.first.weight
    v = v * of.second.decay + g * g * of.second.weight
    first, second = (1 - ops.apply("power", each.decay, step) for each in (of.first, of.second))
    update = m / first / (ops.apply("sqrt", v / second) + of.epsilon)
    update = update + p * of.weight_decay if of.weight_decay else update
    return bundle([p + update * -of.rate, m, v])
