"""The rows of this folder's tables, each with the kernels that the cost model makes of it."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xla_lowering.ir.dtypes import BF16, BOOL, BY_NAME, F32, I32, I64
from xla_lowering.target import CHIPS, OPERATORS, Descriptor, Engine, Kernel, kernels_of
from xla_lowering.target.kernel import Start
from xla_lowering.target.operators.attention import CAUSAL_FROM_TOP, MASK_AND_BAND
from xla_lowering.target.trace import Trace

_HF32 = 3  # torch_npu's default for convolutions.
_DEFAULTS = {"Scalar": 1, "Ints": (-1,), "int64_t": -1}


class Measurement(NamedTuple):
    family: str
    chip: str
    is_fitted: bool
    kernels: list[Kernel]
    seconds: float
    text: str

    def ratio(self, chips=CHIPS):
        """Of the estimate to the measurement."""
        return sum(map(chips[self.chip].seconds, self.kernels)) / self.seconds


def _dense(dtype, *shape):
    return Descriptor.dense(dtype, shape)


def _permuted(x, order):
    shape, strides = (tuple(each[i] for i in order) for each in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)


def _swapped(x):
    return _permuted(x, [*range(x.rank - 2), -1, -2])


def _in_order(operator, inputs, outputs, **settings):
    """Calls an operator that takes the tensors in their order. Other parameters go by type."""
    tensors = {"In": iter(inputs), "Out": iter(outputs)}
    arguments = [
        next(tensors[kind], None) if kind in tensors else (_DEFAULTS | settings).get(kind, 0)
        for kind in OPERATORS[f"aclnn{operator}"].parameters
    ]
    return kernels_of(f"aclnn{operator}", arguments)


def _plain(operator):
    return lambda inputs, outputs, dim=-1: _in_order(operator, inputs, outputs, int64_t=int(dim))


def _copied(view):
    return kernels_of("aclnnInplaceCopy", (view.like(), view))


def _trace():
    return Trace(Engine.VECTOR, 1, Start.PLAIN)


def _fill(_, outputs, name="ZerosLike"):
    (trace := _trace()).fill(outputs[0], name)
    return trace.kernels


def _trans_data(inputs, outputs):
    (trace := _trace()).copy("TransData", inputs[0], outputs[0])
    return trace.kernels


def _slice(inputs, outputs):
    x, out = inputs[0], outputs[0]
    return _copied(x._replace(shape=out.shape, storage=x.size))


def _heads(inputs, outputs):
    """One third of each head of a fused projection."""
    x, out = inputs[0], outputs[0]
    view = x._replace(shape=(1024, 12, 512), strides=(18432, 1536, 1), storage=x.size)
    (kernel, *_) = _copied(view if view.shape == out.shape else _permuted(view, (1, 0, 2)))
    return [kernel._replace(name="AsStrided")]


def _broadcast(inputs, outputs):
    return kernels_of("aclnnInplaceCopy", (outputs[0], inputs[0]))


def _transpose(inputs, _, perm):
    return _copied(_permuted(inputs[0], [*map(int, perm.split("/"))]))


def _sum(inputs, outputs):
    axes = tuple(range(outputs[0].rank, inputs[0].rank))
    return _in_order("ReduceSum", inputs, outputs, Ints=axes)


def _argmax(inputs, outputs, dim=-1):
    out = outputs[0]
    return _in_order("MaxDim", inputs, [out.like(inputs[0].dtype), out], int64_t=int(dim))


def _with_positions(operator):
    def kernels(inputs, outputs, dim=-1):
        x, out, axis = inputs[0], outputs[0], int(dim) % inputs[0].rank
        positions = (outputs[1:] or [out.like(I64)])[0]
        settings = {"Topk": (out.shape[axis], axis, True, True), "Cummin": (axis,)}
        arguments = x, *settings.get(operator, (True, axis, False)), out, positions
        return kernels_of(f"aclnn{operator}", arguments)

    return kernels


def _top_k(inputs, outputs, dim=None):
    found = _with_positions("Topk")(inputs, outputs, dim or -1)
    return found if dim else found[:1]


def _rms_norm(inputs, outputs):
    statistic = inputs[0].like(F32, inputs[0].shape[:-1])
    return _in_order("RmsNorm", inputs, [outputs[0], statistic])


def _layer_norm(inputs, outputs):
    return _in_order("LayerNorm", inputs, outputs, Ints=inputs[1].shape)[:1]


def _adam(inputs, _):
    *state, gradient, step = inputs
    return kernels_of("aclnnApplyAdamWV2", (*state, None, gradient, step, *[0] * 7))


def _gather_rows(inputs, outputs):
    table, index = inputs
    out = outputs[0].like(shape=(index.size, table.shape[1]))
    return kernels_of("aclnnIndexSelect", (table, 0, index.like(shape=[index.size]), out))


def _gather_elements(inputs, outputs, dim=None):
    """The plugin gathers single elements from the flattened array."""
    x, out = (each.like(shape=[each.size]) for each in (inputs[0], outputs[0]))
    return kernels_of("aclnnIndexSelect", (x, 0, out.like(I32), out))


def _scatter_elements(inputs, _):
    x, updates = (each.like(shape=[each.size, 1]) for each in inputs[:2])
    return kernels_of("aclnnScatterNdUpdate", (x, updates.like(I32), updates))


def _segment_sum(inputs, outputs):
    (rows, index), out = inputs, outputs[0]
    return _fill([], outputs) + kernels_of("aclnnIndexAdd", (out, 0, index, rows, 1, out))


def _embedding_gradient(inputs, outputs):
    arguments = *inputs[:2], outputs[0].shape[0], 0, False, outputs[0]
    return kernels_of("aclnnEmbeddingDenseBackward", arguments)[-1:]


def _matmul(inputs, outputs, blocks=None):
    """A profile has the operands' shapes as they are stored."""
    (a, b), out = inputs, outputs[0]
    a = a if a.shape[-2] == out.shape[-2] else _swapped(a)
    b = b if b.shape[-2:] == (a.shape[-1], out.shape[-1]) else _swapped(b)
    found = kernels_of("aclnnMm" if out.rank == 2 else "aclnnBatchMatMul", (a, b, out, 0))
    return [kernel for kernel in found if kernel.engine is Engine.CUBE]


def _grouped(inputs, outputs, transposed=False):
    (x, w), groups = inputs, _dense(I64, inputs[1].shape[0])
    lists = (x,), (_swapped(w) if transposed else w,), *[None] * 6
    rest = groups, None, None, None, 3, 0, 1, 0, None, tuple(outputs), None, None
    return kernels_of("aclnnGroupedMatmulV5", (*lists, *rest))


def _experts(inputs, outputs):
    x, up, down = inputs
    wide, hidden = (x.like(shape=(x.shape[0], n)) for n in (up.shape[2], down.shape[1]))
    return [
        *_grouped([x, up], [wide]),
        *_in_order("SwiGlu", [wide], [hidden]),
        *_grouped([hidden, down], [x]),
        *_in_order(
            "ReduceSum",
            [x.like(shape=(outputs[0].shape[0], x.size // outputs[0].size, x.shape[1]))],
            outputs,
            Ints=(1,),
        ),
    ]


def _quantise_and_multiply(inputs, outputs):
    """Quantising a row takes a pass for its maximum, as a norm takes one for its mean."""
    x, w = inputs
    rows = _rms_norm([x.like(BF16), _dense(BF16, x.shape[1])], [x.like(BF16)])
    return rows + _in_order("QuantMatmulV5", [x, _swapped(w)], outputs)


def _attention(inputs, outputs, causal=False, gradient=False):
    (q, k, v), y = inputs, outputs[0]
    batch, queries, heads, _ = q.shape
    if queries == 1:
        how = heads, 1.0, "BSND", k.shape[2], 0, 0
        return kernels_of("aclnnIncreFlashAttentionV4", (q, (k,), (v,), *[None] * 12, *how, y))
    mask, statistic = _dense(BOOL, 2048, 2048), _dense(F32, batch, heads, queries, 8)
    masks = None, None, None, mask if causal else None
    how = None, 1.0, 1.0, 0, 0, heads, "BSND", 0, CAUSAL_FROM_TOP if causal else MASK_AND_BAND
    if gradient:
        arguments = q, k, v, y, *masks, statistic, statistic, None, y, *how, q, k, v, None
        return kernels_of("aclnnFlashAttentionScoreGrad", arguments)
    arguments = q, k, v, *masks, *how, statistic, statistic, None, y
    return kernels_of("aclnnFlashAttentionScore", arguments)


def _attention_gradient(inputs, outputs, causal):
    return _attention(inputs, outputs, causal, gradient=True)


def _convolution(inputs, outputs, groups=1, transposed=False):
    """No cost depends on the strides or the padding, but for the shapes that they give."""
    ones = (1,) * (inputs[0].rank - 2)
    geometry = ones, ones, ones, transposed, ones
    return kernels_of("aclnnConvolution", (*inputs, None, *geometry, int(groups), *outputs, _HF32))


def _input_gradient(inputs, outputs):
    return _convolution(inputs, outputs, transposed=True)


def _kernel_gradient(inputs, outputs):
    (x, dy), (out,), ones = inputs, outputs, (1,) * (inputs[0].rank - 2)
    how = None, ones, ones, ones, False, ones, 1, (False, True, False), _HF32
    return kernels_of("aclnnConvolutionBackward", (dy, x, out, *how, None, out, None))


def _average_pool(inputs, outputs):
    size = tuple(math.ceil(a / b) for a, b in zip(inputs[0].shape[2:], outputs[0].shape[2:]))
    return kernels_of("aclnnAvgPool3d", (*inputs, size, size, (0,), True, False, 0, *outputs))


def _max_pool(inputs, outputs):
    return _in_order("MaxPool3dWithArgmax", inputs, [outputs[0], outputs[0].like(I32)])


def _max_pool_gradient(inputs, outputs):
    x, dy = inputs
    return _in_order("MaxPool3dWithArgmaxBackward", [dy, x, dy.like(I32)], outputs)


_SAME_NAMES = "Abs Add Sub Mul Cast Cos Sin Exp Log LogicalNot LogicalOr Sigmoid SwiGlu SwiGluGrad"
_OPERATORS = {name: name for name in _SAME_NAMES.split()} | {
    "Equal": "EqTensor",
    "GreaterEqual": "GeTensor",
    "Less": "LtTensor",
    "Muls": "Mul",
    "NotEqual": "NeTensor",
    "Range": "Arange",
    "RealDiv": "Div",
    "RotaryPositionEmbedding": "RotaryPositionEmbedding",
    "RotaryPositionEmbeddingGrad": "RotaryPositionEmbeddingGrad",
}

# By family, and then by the name in the table.
_FAMILIES = {
    "elementwise": {name: _plain(operator) for name, operator in _OPERATORS.items()}
    | {"ApplyAdamWV2": _adam},
    "copies and fills": {
        "AsStrided": _heads,
        "BroadcastTo": _broadcast,
        "ConcatD": lambda xs, outputs: kernels_of("aclnnCat", (tuple(xs), -1, *outputs)),
        "Fill": lambda inputs, outputs: _fill(inputs, outputs, "Fill"),
        "Slice": _slice,
        "TensorMove": _broadcast,
        "TransData": _trans_data,
    }
    | dict.fromkeys(["OnesLike", "ZerosLike"], _fill),
    "transposes": {"Transpose": _transpose},
    "reductions": dict.fromkeys(["ReduceSum", "ReduceSumD"], _sum)
    | dict.fromkeys(["ArgMaxV2", "ArgMaxWithValue"], _argmax),
    "softmax": {"SoftmaxV2": _plain("Softmax")},
    "norms": {
        "AddRmsNormBias": lambda xs, outputs: _in_order("AddRmsNorm", xs[:3], outputs),
        "LayerNormV3": _layer_norm,
        "RmsNorm": _rms_norm,
        "RmsNormGrad": _plain("RmsNormGrad"),
    },
    "sorts and scans": {
        "Cummin": _with_positions("Cummin"),
        "Sort": _with_positions("Sort"),
        "TopKV2": _top_k,
    },
    "gathers and scatters": dict.fromkeys(["GatherV2", "GatherV3"], _gather_rows)
    | dict.fromkeys(["GatherElements", "Index"], _gather_elements)
    | {
        "EmbeddingDenseGradV2": _embedding_gradient,
        "IndexPutV2": _scatter_elements,
        "SegmentSum": _segment_sum,
    },
    "products": dict.fromkeys(["BatchMatMul", "MatMul", "MatMulV2", "MatMulV3"], _matmul),
    "grouped products": {
        "GroupedMatmul": _grouped,
        "GroupedMatmul+SwiGlu+GroupedMatmul+Unpermute": _experts,
    },
    "int8 products": {
        "DynamicQuant+QuantBatchMatmulV3": _quantise_and_multiply,
        "QuantBatchMatmulV3": _plain("QuantMatmulV5"),
    },
    "int8 weights": {"WeightQuantBatchMatmulV2": _plain("WeightQuantBatchMatmulV2")},
    "attention": dict.fromkeys(["FlashAttentionScore", "FusedInferAttentionScore"], _attention),
    "attention's gradient": {"FlashAttentionScoreGrad": _attention_gradient},
    "convolutions": dict.fromkeys(["Conv2D", "DepthwiseConv2D"], _convolution)
    | dict.fromkeys(["Conv2DBackpropFilter", "Conv3DBackpropFilter"], _kernel_gradient)
    | {"Conv2DBackpropInput": _input_gradient},
    "pools": {
        "AdaptiveAvgPool3d": _average_pool,
        "MaxPoolGradWithArgmaxV1": _max_pool_gradient,
        "MaxPoolWithArgmaxV1": _max_pool,
    },
}


def _tensors(text):
    found = re.findall(r"(\w+)\[(.*?)]", text)
    return [_dense(BY_NAME[dtype], *map(int, re.findall(r"\d+", shape))) for dtype, shape in found]


def _of_kernel(row):
    name, inputs, outputs = row["kernel"], _tensors(row["inputs"]), _tensors(row["outputs"])
    settings = dict(each.split("=") for each in row["settings"].split())
    is_call = settings.pop("call", False)
    family = next(family for family, kernels in _FAMILIES.items() if name in kernels)
    kernels = _FAMILIES[family][name](inputs, outputs, **settings)
    if family == "convolutions" and not is_call:
        kernels = [kernel for kernel in kernels if kernel.engine is Engine.CUBE]
    if family == "attention":
        queries = inputs[0].shape[1]
        family = "decoding" if queries == 1 else f"{'short' if queries < 1024 else 'long'} {family}"
    return family, kernels


def _of_collective(row):
    chip, payload = CHIPS[f"Ascend{row['chip']}"], int(row["bytes"])
    kernel = chip.links.collective(row["kernel"], payload, payload, [range(int(row["cards"]))])
    family = "small collectives" if payload <= 2 << 20 else "large collectives"
    return family, [kernel]


def measurements():
    found = []
    for table, describe in ("kernels", _of_kernel), ("collectives", _of_collective):
        lines = (Path(__file__).parent / f"{table}.csv").read_text().splitlines()
        for line, row in zip(lines[1:], csv.DictReader(lines)):
            (family, kernels), seconds = describe(row), float(row["microseconds"]) / 1e6
            chip, is_fitted = f"Ascend{row['chip']}", row["use"] == "fit"
            found.append(Measurement(family, chip, is_fitted, kernels, seconds, line))
    return found


def errors(rows):
    """Returns the median ratio, and the factor of error at the median and the 90th percentile."""
    ratios = np.array([row.ratio() for row in rows])
    return np.median(ratios), *np.percentile(np.maximum(ratios, 1 / ratios), [50, 90])
