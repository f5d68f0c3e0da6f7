"""The layers of a network: activations, softmax and norms."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.dtypes import BF16, F32, FLOATS
from xla_lowering.ir.layout import Shape
from xla_lowering.target import access
from xla_lowering.target.descriptor import REALS, Descriptor, Types
from xla_lowering.target.kernel import Start
from xla_lowering.target.spec import Inner, Limits, declare
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.trace import Results, Trace


def _gelu_gradient(t: Trace, dy: Descriptor, x: Descriptor, _: str, out: Descriptor) -> Results:
    return t.compute("GeluGradV2", [t.broadcast(each, out.shape) for each in (dy, x)], [out])


def _swiglu_gradient_limits(dy: Descriptor, *_: Any) -> Limits:
    yield dy.shape[-1] * dy.dtype.itemsize % 64 == 0, "takes only rows of a multiple of 64 bytes"


def _rows(x: Descriptor, row: Shape) -> access.Terms:
    return access.along(x, range(x.rank - len(row), x.rank))


def _softmax(name: str) -> Inner:
    def inner(t: Trace, *arguments: Any) -> Results:
        *inputs, axis, out = arguments
        return t.compute(name, inputs, [out], **access.along(out, [axis]))

    return inner


def _rms_norm(name: str, inputs: int) -> Inner:
    """The last of its inputs is the weight."""

    def inner(t: Trace, *arguments: Any) -> Results:
        tensors = [each for each in arguments if isinstance(each, Descriptor)]
        terms = _rows(tensors[0], tensors[inputs - 1].shape)
        return t.compute(name, tensors[:inputs], tensors[inputs:], **terms)

    return inner


def _layer_norm(t: Trace, x: Descriptor, row: Shape, *rest: Any) -> Results:
    weight, bias, _, *results = rest
    vector = (weight or bias or x).like(shape=row)
    weight, bias = weight or t.fill(vector), bias or t.fill(vector)
    is_tuned = x.dtype is weight.dtype is BF16 and vector.size in (1024, 4096)
    is_ragged = vector.size < 64 and not access.is_aligned(x, vector.size)
    name = "LayerNormV4" if is_tuned or is_ragged else "LayerNormV3"
    return t.compute(name, [x, weight, bias], [each for each in results if each], **_rows(x, row))


def _layer_norm_gradient(
    t: Trace, dy: Descriptor, x: Descriptor, row: Shape, *rest: Any
) -> Results:
    mean, rstd, weight, _, _, dx, *vectors = rest
    inputs = [dy, x, weight or t.fill(x.like(shape=row)), t.cast(rstd, F32), t.cast(mean, F32)]
    results = [dx, *(each.like(F32) for each in vectors if each)]
    return t.compute("LayerNormGradV3", inputs, [each for each in results if each], **_rows(x, row))


def _on_rows(name: str, signature: str, inner: Inner, work: int, types: Types = FLOATS) -> Op:
    return Op(name, signature, types, inner, ai_core=FLOATS, work=work, start=Start.STAGED)


# fmt: off
declare(
    Op("aclnnGeluV2", "In int64_t Out", FLOATS, work=25),
    Op("aclnnGeluBackwardV2", "In In char* Out", FLOATS, _gelu_gradient, work=40),
    Op("aclnnSilu", "In Out", FLOATS, "Swish", work=12),
    Op("aclnnSiluBackward", "In In Out", FLOATS, "SiluGrad", work=16),
    Op("aclnnSwiGlu", "In int64_t Out", FLOATS, work=7, takes_strides=False),
    Op("aclnnSwiGluGrad", "In In int64_t Out", FLOATS, work=10, takes_strides=False,
       limits=_swiglu_gradient_limits),

    _on_rows("aclnnSoftmax", "In int64_t Out", _softmax("SoftmaxV2"), 34, REALS),
    _on_rows("aclnnSoftmaxBackward", "In In int64_t Out", _softmax("SoftmaxGrad"), 34),
    _on_rows("aclnnLogSoftmax", "In int64_t Out", _softmax("LogSoftmaxV2"), 34, REALS),
    _on_rows("aclnnLogSoftmaxBackward", "In In int64_t Out", _softmax("LogSoftmaxGrad"), 34),

    _on_rows("aclnnLayerNorm", "In Ints In In double Out Out Out", _layer_norm, 35),
    _on_rows("aclnnLayerNormBackward", "In In Ints In In In In Bools Out Out Out",
             _layer_norm_gradient, 75),
    _on_rows("aclnnRmsNorm", "In In double Out Out", _rms_norm("RmsNorm", 2), 20),
    _on_rows("aclnnAddRmsNorm", "In In In double Out Out Out", _rms_norm("AddRmsNorm", 3), 21),
    _on_rows("aclnnRmsNormGrad", "In In In In Out Out", _rms_norm("RmsNormGrad", 4), 75),
)
# fmt: on
