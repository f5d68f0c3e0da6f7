"""The loss and the optimiser."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.target import access
from xla_lowering.target.descriptor import Descriptor
from xla_lowering.target.kernel import Start
from xla_lowering.target.spec import Limits, declare
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.trace import Results, Trace


def _adam_w(t: Trace, p: Descriptor, m: Descriptor, v: Descriptor, *rest: Any) -> Results:
    gradient, written = rest[1], 3 * p.nbytes
    result = t.update("ApplyAdamWV2", p, written + gradient.nbytes, written)
    return [result, *(x._replace(made_by=result.made_by) for x in (m, v))]


def _cross_entropy(t: Trace, logits: Descriptor, *rest: Any) -> Results:
    results = [each for each in rest[-4:] if each]
    return t.compute("CrossEntropyLoss", [logits, *rest[:2]], results, **access.along(logits, [1]))


def _label_limits(first: Descriptor, *_: Any) -> Limits:
    yield first.shape[0] <= 200_000, "takes at most 200,000 labels"


# fmt: off
declare(
    Op("aclnnCrossEntropyLoss", "In In In char* int64_t double double bool Out Out Out Out", FLOATS,
       _cross_entropy, max_rank=2, work=30, start=Start.STAGED, takes_strides=False,
       limits=_label_limits),
    Op("aclnnCrossEntropyLossGrad", "In In In In In In char* int64_t double double Out", FLOATS,
       max_rank=2, work=12, limits=_label_limits),
    Op("aclnnApplyAdamWV2", "InOut InOut InOut InOut In In float float float float float bool bool",
       FLOATS, _adam_w),
)
# fmt: on
