"""How far the cost model can be trusted, as tests/xla_lowering/target/test_costs.py derives it."""

from __future__ import annotations

from xla_lowering.target.kernel import Engine, Kernel

# The factor by which it errs, on the measurements that it was not fitted to.
MEDIAN_ERROR, NINETIETH_ERROR = 1.15, 1.64

_NAMES = """
Abs Add AddRmsNorm ApplyAdamWV2 ArgMaxWithValue AsStrided BatchMatMul BroadcastTo Cast ConcatD
Conv2D Conv2DBackpropFilter Conv2DTranspose Conv3DBackpropFilter Cos Cummin EmbeddingDenseGradV2
Equal Exp Fill FlashAttentionScore FlashAttentionScoreGrad GatherV3 GreaterEqual GroupedMatmul
HcclAllGather HcclAllReduce HcclBatchSendRecv HcclReduceScatter IncreFlashAttention
InplaceIndexAddWithSorted InplaceScatterAdd LayerNormV3 Less Log LogicalNot LogicalOr MatMul Mul
NotEqual QuantBatchMatmulV3 Range RealDiv ReduceSum RmsNorm RmsNormGrad RotaryPositionEmbedding
RotaryPositionEmbeddingGrad Sigmoid Sin Slice SoftmaxV2 Sort Sub SwiGlu SwiGluGrad TensorMove TopKV2
TransData Transpose WeightQuantBatchMatmulV2 ZerosLike
"""
_CHECKED = frozenset(_NAMES.split())
_CHECKED_ON_THE_AI_CPU = frozenset({"Cast", "InplaceIndexAdd"})


def is_checked(kernel: Kernel) -> bool:
    """Whether some measurement is of this kind of kernel, at any shape."""
    return kernel.name in (_CHECKED_ON_THE_AI_CPU if kernel.engine is Engine.AI_CPU else _CHECKED)
