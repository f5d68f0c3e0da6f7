"""Attention, on the library's operators for training and for decoding."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Band
from xla_lowering.ir.dtypes import BF16, BOOL, F32, HALVES, I8, I32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.program import Real
from xla_lowering.select.library import Out, call, call_many, contiguous, is_contiguous
from xla_lowering.select.tables import Declined, offers, require
from xla_lowering.target import Target
from xla_lowering.target.operators.attention import (
    BAND_FROM_BOTTOM,
    BIAS_AFTER_SCALE,
    MASK_AND_BAND,
)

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


def _by_head(hidden: Value) -> Value:
    """Returns a mask with one entry for all the heads, and for all the batch, if it may."""
    by_batch, *by_head = hidden.layout.strides[:3]
    if any(by_head):
        return hidden.reshape(hidden.shape[0], -1, *hidden.shape[3:])
    return hidden[: None if by_batch else 1, 0, :1]


def _pse(bias: Value) -> Value:
    """Returns a bias with one entry for all the queries, or else for all the batch, if it may."""
    by_batch, _, _, by_query, _ = bias.layout.strides
    distinct = bias[: None if by_batch else 1] if by_query else bias[:, :, :, :1]
    return distinct.reshape(distinct.shape[0], -1, *distinct.shape[3:])


def _masking(hidden: Value, band: Band) -> tuple[Value | None, int, int, int]:
    """The mask, how far it shows keys behind and ahead of a query, and the sparse mode."""
    (queries, keys), far = hidden.shape[-2:], I32.highest
    if band == Band():
        return None if ops.is_zero(hidden) else _by_head(hidden), far, far, MASK_AND_BAND
    least, most = int(max(band.least, -queries)), int(min(band.most, keys))
    if queries * keys > _TRIANGLE**2:
        triangle = ops.constant(~np.tri(_TRIANGLE, dtype=bool), BOOL)
        return triangle, keys - queries - least, most - keys + queries, BAND_FROM_BOTTOM
    shown = np.tri(queries, keys, most, bool) & ~np.tri(queries, keys, least - 1, bool)
    return ops.constant(~shown, BOOL), -least, most, MASK_AND_BAND


class _Flash:
    """The call of the operator for training, and that of its gradient.

    The first version scales the bias with the scores, so the queries take the scale if that does
    not round them to 16 bits. The second scales first, but its gradient has fewer kernels to
    choose from.
    """

    def __init__(self, operands: Sequence[Value], scale: float, band: Band) -> None:
        q, k, v, hidden, bias = operands
        self.heads, self.like, count = _Heads.of(q, k, v), (q, k, v), q.shape[1] * q.shape[2]
        pse = None if ops.is_zero(bias) else _pse(bias)
        is_exact = q.dtype is F32 or (q.dtype is BF16 and abs(math.frexp(scale)[0]) == 0.5)
        self.of_queries = scale if pse is not None and is_exact else 1.0
        scale /= self.of_queries
        self.version = "" if pse is None or scale == 1 else "V2"
        mask, behind, ahead, mode = _masking(hidden, band)
        q, k, v = map(self.heads.given, (q, k, v))
        self.tensors, self.masks = [q * self.of_queries, k, v], [pse, None, None, mask]
        how = [Real.of(scale), Real.of(1), behind, ahead, count, self.heads.name, 0, mode]
        self.how = [None, None, None, *how, BIAS_AFTER_SCALE] if self.version else [None, *how]
        statistic = Out(F32, (q.shape[0], count, hidden.shape[3], 8))
        y = Out(q.dtype, (*q.shape[:-1], v.shape[-1]))
        arguments = *self.tensors, *self.masks, *self.how, statistic, statistic, None, y
        self.results = call_many(f"aclnnFlashAttentionScore{self.version}", *arguments)

    def result(self) -> Value:
        return self.heads.taken(self.results[2], self.like[0])

    def gradients(self, dy: Value) -> list[Value]:
        highest, total, y = self.results
        inputs = *self.tensors, self.heads.given(dy), *self.masks, highest, total, None, y
        arguments = *inputs, *self.how, *(Out(*x.type) for x in self.tensors), None
        dq, dk, dv = call_many(f"aclnnFlashAttentionScoreGrad{self.version}", *arguments)
        return list(map(self.heads.taken, (dq * self.of_queries, dk, dv), self.like))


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
    return _Flash(operands, scale, band).result()


@offers("attention_gradient")
def attention_gradient(
    out: Value, *operands: Value, outputs: Outputs, scale: float, band: Band
) -> Value:
    """The forward call is the same node as that of the result, if the program has that too."""
    return bundle(_Flash(operands[:-1], scale, band).gradients(operands[-1]))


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
