"""Attention, on the library's operators for training and for decoding."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BOOL, F32, HALVES, I8, I32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.program import Real
from xla_lowering.select.library import Out, call, call_many, contiguous, is_contiguous
from xla_lowering.select.tables import Declined, offers, require
from xla_lowering.target import Target
from xla_lowering.target.operators.attention import BAND_FROM_BOTTOM, MASK_AND_BAND

_WIDEST, _MOST_HEADS, _LONGEST, _LARGEST_BATCH = 512, 256, 1 << 20, 1 << 16
_LARGEST_GROUP, _MOST_QUERIES = 64, 8  # In decoding.
_FEWEST_ON_THE_HOST = 1 << 19  # Scores.
_TRIANGLE = 2048  # The side of the mask that stands for any band.


@dataclasses.dataclass
class _Heads:
    """The operands as the library takes them: [batch, heads, positions, width], or as BSND."""

    is_bsnd: bool

    @staticmethod
    def of(q: Value, k: Value, v: Value) -> _Heads:
        heads, width = q.shape[1] * q.shape[2], q.shape[-1]
        require(
            v.shape[-1] <= width <= _WIDEST, f"a head is wider than {_WIDEST}, or than its keys"
        )
        require(heads <= _MOST_HEADS, f"it has more than {_MOST_HEADS} heads")
        require(
            max(q.shape[3], k.shape[2]) <= _LONGEST and q.shape[0] <= _LARGEST_BATCH,
            "it is too long",
        )
        choices = [_Heads(True)] * (heads * -(-width // 128) * 128 < 1 << 16) + [_Heads(False)]
        return min(
            choices,
            key=lambda x: sum(y.nbytes for y in (q, k, v) if not is_contiguous(x.given(y))),
        )

    @property
    def name(self) -> str:
        return "BSND" if self.is_bsnd else "BNSD"

    def given(self, x: Value) -> Value:
        x = x.reshape(x.shape[0], -1, *x.shape[-2:])
        return x.transpose([0, 2, 1, 3]) if self.is_bsnd else x

    def taken(self, x: Value, like: Value) -> Value:
        return (x.transpose([0, 2, 1, 3]) if self.is_bsnd else x).reshape(*like.shape[:-1], -1)


def _by_head(x: Value, batch_alone: bool) -> Value:
    """A mask or a bias, with one entry for all the batch or all the heads where that is allowed."""
    whole = x.reshape(x.shape[0], -1, *x.shape[3:])
    by_batch, *by_head = x.layout.strides[:3]
    if batch_alone:
        return whole if by_batch else whole[:1]
    return whole if any(by_head) else x[: None if by_batch else 1, 0, :1]


def _masking(hidden: Value, band: Band) -> tuple[Value | None, int, int, int]:
    """The mask, how far it shows keys behind and ahead of a query, and the sparse mode."""
    (queries, keys), far = hidden.shape[-2:], I32.highest
    if band == Band():
        return None if ops.is_zero(hidden) else _by_head(hidden, False), far, far, MASK_AND_BAND
    least, most = int(max(band.least, -queries)), int(min(band.most, keys))
    if queries * keys > _TRIANGLE**2:
        triangle = ops.constant(~np.tri(_TRIANGLE, dtype=bool), BOOL)
        return triangle, keys - queries - least, most - keys + queries, BAND_FROM_BOTTOM
    shown = np.tri(queries, keys, most, bool) & ~np.tri(queries, keys, least - 1, bool)
    return ops.constant(~shown, BOOL), -least, most, MASK_AND_BAND


def _flash(
    q: Value, k: Value, v: Value, hidden: Value, bias: Value, scale: float, band: Band
) -> tuple[_Heads, list[Value], list[Any], list[Any], list[Value]]:
    """The layout, three runs of the arguments, and the maxima, the sums and the result."""
    heads, count = _Heads.of(q, k, v), q.shape[1] * q.shape[2]
    mask, behind, ahead, mode = _masking(hidden, band)
    tensors = list(map(heads.given, (q, k, v)))
    masks = [None if ops.is_zero(bias) else _by_head(bias, True), None, None, mask]
    how = [None, Real.of(scale), Real.of(1), behind, ahead, count, heads.name, 0, mode]
    statistic = Out(F32, (q.shape[0], count, q.shape[3], 8))
    y = Out(q.dtype, (*tensors[0].shape[:-1], v.shape[-1]))
    results = call_many(
        "aclnnFlashAttentionScore", *tensors, *masks, *how, statistic, statistic, None, y
    )
    return heads, tensors, masks, how, results


def _by_batch(hidden: Value) -> Value:
    """A copy would broadcast booleans by way of int32, in three kernels."""
    if hidden.layout.strides[0] or hidden.shape[0] == 1:
        return contiguous(hidden)
    nothing = ops.constant(np.zeros((hidden.shape[0], 1), bool), BOOL)
    return call("aclnnLogicalOr", hidden[:1], nothing, Out(*hidden.type))


def _decoding(q: Value, k: Value, v: Value, hidden: Value, scale: float) -> Value:
    """A few queries that share their mask are a group of heads with one query each."""
    group = q.shape[2] * q.shape[3]
    require(group <= _LARGEST_GROUP and q.shape[3] <= _MOST_QUERIES, "it has many queries")
    require(not any(hidden.layout.strides[1:4]), "its queries have masks of their own")
    require(q.dtype in HALVES and k.shape == v.shape, "its types or widths do not fit")
    one = q.reshape(*q.shape[:2], group, 1, -1)
    heads = _Heads.of(one, k, v)
    mask = None if ops.is_zero(hidden) else _by_batch(hidden[:, 0, 0, 0]).bitcast(I8)
    query, keys, values = (contiguous(heads.given(x)) for x in (one, k, v))
    how = q.shape[1] * group, Real.of(scale), heads.name, k.shape[1], 0, 0, Out(*query.type)
    y = call("aclnnIncreFlashAttentionV4", query, [keys], [values], None, mask, *[None] * 10, *how)
    return y.reshape(*q.shape)


@offers.asking("attention")
def attention(target: Target, out: Value, *operands: Value, scale: float, band: Band) -> Value:
    q, k, v, hidden, bias = operands
    if band == Band() and ops.is_zero(bias) and target.has("aclnnIncreFlashAttentionV4"):
        with contextlib.suppress(Declined):
            return _decoding(q, k, v, hidden, scale)
    heads, *_, (_, _, y) = _flash(q, k, v, hidden, bias, scale, band)
    return heads.taken(y, q)


@offers("attention_gradient")
def attention_gradient(
    out: Value, *operands: Value, outputs: Outputs, scale: float, band: Band
) -> Value:
    """The forward call is the same node as that of the result, if the program has that too."""
    q, k, v, hidden, bias, dy = operands
    heads, tensors, masks, how, (highest, total, y) = _flash(q, k, v, hidden, bias, scale, band)
    saved, results = (highest, total, None, y), (Out(*x.type) for x in tensors)
    gradients = call_many(
        "aclnnFlashAttentionScoreGrad",
        *tensors,
        heads.given(dy),
        *masks,
        *saved,
        *how,
        *results,
        None,
    )
    return bundle(list(map(heads.taken, gradients, (q, k, v))))


def pays_on_the_host(graph: Graph) -> bool:
    """Whether it may have attention that the simulator's operator does faster than kernels."""
    if "dot_general" not in graph.ops:
        return False
    weights = {
        x.size for x in graph.nodes if x.op == "exponential" and x.size >= _FEWEST_ON_THE_HOST
    }
    products = [x for x in graph.nodes if x.op == "dot_general"]
    weights &= {x.size for x in products} & {y.size for x in products for y in x.operands}
    return bool(weights) or any(map(pays_on_the_host, graph.regions))
