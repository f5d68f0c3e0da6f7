"""Activations, SwiGLU, softmax and norms, on the library's operators for them."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.ir import views
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.spec.composites import Gate
from xla_lowering.ir.spec.definition import Axes, Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.program import Real
from xla_lowering.select.library import Out, call, call_elementwise, call_many, contiguous
from xla_lowering.select.tables import offers

# The operator, and what it takes after its tensors.
_GATED = {
    ("gated", "silu"): ("aclnnSilu",),
    ("gated", "gelu"): ("aclnnGeluV2", 0),
    ("gated", "tanh_gelu"): ("aclnnGeluV2", 1),
    ("gated_gradient", "silu"): ("aclnnSiluBackward",),
    ("gated_gradient", "gelu"): ("aclnnGeluBackwardV2", "none"),
    ("gated_gradient", "tanh_gelu"): ("aclnnGeluBackwardV2", "tanh"),
}
_ALONG = {
    "softmax": "aclnnSoftmax",
    "softmax_gradient": "aclnnSoftmaxBackward",
    "log_softmax": "aclnnLogSoftmax",
    "log_softmax_gradient": "aclnnLogSoftmaxBackward",
}


@offers("logistic")
def logistic(out: Value, x: Value) -> Value | None:
    return _pointwise("aclnnSigmoid", [x]) if x.dtype in FLOATS else None


@offers("gated", "gated_gradient")
def gated(out: Value, *operands: Value, gate: Gate) -> Value:
    operator, *rest = _GATED[out.op, gate]
    return _pointwise(str(operator), operands, *rest)


def _pointwise(operator: str, tensors: Sequence[Value], *rest: object) -> Value:
    # The operators do not broadcast, so each tensor goes as it is.
    return call_elementwise(operator, tensors[0].dtype, *tensors, *rest, broadcasts=False)


@offers("swiglu")
def swiglu(out: Value, x: Value) -> Value:
    return call("aclnnSwiGlu", contiguous(x), 1, Out(*out.type))


@offers("swiglu_gradient")
def swiglu_gradient(out: Value, dy: Value, x: Value) -> Value:
    return call("aclnnSwiGluGrad", dy, x, 1, Out(*out.type))


@offers(*_ALONG)
def along_axes(out: Value, *operands: Value, axes: Axes) -> Value:
    lines = [views.around(x, axes[0], axes[-1] + 1) for x in operands]
    lines = [x[..., 0] if x.shape[2] == 1 else x for x in lines]
    return call(_ALONG[out.op], *lines, 1, Out(*lines[0].type)).reshape(*out.shape)


@offers("norm")
def norm(
    out: Value, x: Value, *affine: Value, outputs: Outputs, centred: bool, epsilon: float
) -> Value:
    (weight, bias, *_), results = (*affine, None, None), [Out(*of) for of in outputs]
    if not centred:
        return bundle(call_many("aclnnRmsNorm", x, weight, Real.of(epsilon), *results))
    how = x.shape[1:], weight, bias, Real.of(epsilon)
    return bundle(call_many("aclnnLayerNorm", x, *how, *results))


@offers("norm_gradient")
def norm_gradient(
    out: Value, dy: Value, x: Value, *rest: Value, outputs: Outputs, centred: bool
) -> Value:
    results = [Out(*of) for of in outputs]
    if not centred:
        return bundle(call_many("aclnnRmsNormGrad", dy, x, *rest, *results))
    mean, rstd, weight, *_ = *rest, None
    how = x.shape[1:], mean, rstd, weight, None, (True, weight is not None, weight is not None)
    return bundle(call_many("aclnnLayerNormBackward", dy, x, *how, *[*results, None, None][:3]))
