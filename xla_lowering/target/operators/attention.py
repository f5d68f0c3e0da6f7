"""Attention and rotary embeddings, after hicann/ops-transformer at c29bc10.

Their library, libopapi_transformer.so, is a package that an installation may lack.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from xla_lowering.ir.dtypes import BF16, F16, F32, FLOATS
from xla_lowering.target.descriptor import Descriptor
from xla_lowering.target.kernel import Engine
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.spec import declare
from xla_lowering.target.trace import Results, Trace

# The values of sparseMode. The last three take a fixed triangle for a mask.
MASK_AND_BAND, MASK_ALONE, CAUSAL_FROM_TOP, CAUSAL_FROM_BOTTOM, BAND_FROM_BOTTOM = range(5)
BIAS_AFTER_SCALE = 0  # A value of pseType.


class _Options(NamedTuple):
    scale: float
    keep: float
    before: int
    after: int
    heads: int
    layout: str
    precision: int
    mode: int

    def length(self, x: Descriptor) -> int:
        return x.shape[self.layout.index("S")]

    def scores(self, q: Descriptor, k: Descriptor, mask: Descriptor | None) -> int:
        """How many the card computes. It skips what the band hides, but not what the mask does."""
        queries, keys = self.length(q), self.length(k)
        shift = keys - queries if self.mode >= CAUSAL_FROM_BOTTOM else 0
        first, last = shift - self.before, shift + self.after  # The least and most of key - query.
        if mask is None or self.mode == MASK_ALONE:
            first, last = -queries, keys
        elif self.mode in (CAUSAL_FROM_TOP, CAUSAL_FROM_BOTTOM):
            first, last = -queries, shift
        in_a_head = _up_to(last, queries, keys) - _up_to(first - 1, queries, keys)
        return q.shape[0] * self.heads * in_a_head

    def is_tuned(self, k: Descriptor, width: int) -> bool:
        """Whether the library has a kernel for this width of head, which it would else pad."""
        return width in (72, 88) and self.layout == "BSND" and k.shape[2] == self.heads


def _up_to(diagonal: int, rows: int, columns: int) -> int:
    """The elements of a matrix for which column - row <= diagonal."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    beyond = triangle(diagonal + rows - columns) - triangle(diagonal - columns)
    return triangle(diagonal + rows) - triangle(diagonal) - beyond


def _with_width(x: Descriptor, width: int) -> Descriptor:
    return x.like(shape=(*x.shape[:-1], width))


def _resized(t: Trace, width: int, *tensors: Descriptor) -> list[Descriptor]:
    def resize(x: Descriptor) -> Descriptor:
        return t.copy("Pad" if width > x.shape[-1] else "Slice", x, _with_width(x, width))

    return [x if x.shape[-1] == width else resize(x) for x in tensors]


def _attention(t: Trace, q: Descriptor, k: Descriptor, v: Descriptor, *rest: Any) -> Results:
    bias, _, _, mask, _, *attributes, greatest, total, unused, y = rest
    how = _Options(*attributes)
    d, keys = k.shape[3], how.length(k)
    unit = 16 if d < 196 or d == 448 else 128
    width, narrow = (n if how.is_tuned(k, n) else -(-n // unit) * unit for n in (d, v.shape[3]))
    pairs_cores = q.dtype is not F32 and (width % 16 or d == 96)
    if d in (64, 80, 88) or not (keys > 1024 or (pairs_cores and keys >= 512)):
        narrow = width
    *statistics, padded = t.compute(
        "FlashAttentionScore",
        [*_resized(t, width, q, k), *_resized(t, narrow, v), bias, mask],
        [greatest, total, _with_width(y, narrow)],
        flops=2 * (width + narrow) * how.scores(q, k, mask),
        bits=q.dtype.bits,
    )
    return [*statistics, *([unused] if unused else []), *_resized(t, y.shape[3], padded)]


def _attention_gradient(
    t: Trace, q: Descriptor, k: Descriptor, v: Descriptor, *rest: Any
) -> Results:
    dy, bias, _, _, mask, greatest, total, _, y, _, *attributes, _, _, _, unused = rest
    how, d, narrow = _Options(*attributes), k.shape[3], v.shape[3]
    unit = 16 if d < 128 else 128
    is_tuned = d == 192 or (how.is_tuned(k, d) and max(map(how.length, (q, k))) <= 4096)
    width = d if is_tuned else -(-d // unit) * unit
    # Values are brought to the keys' width first, and then with the keys to one that suits.
    steps = [] if (d, narrow) == (192, 128) else [d, width]
    q, k = _resized(t, width, q, k)
    for step in steps:
        v, dy, y = _resized(t, step, v, dy, y)
    dq, dk, dv = t.compute(
        "FlashAttentionScoreGrad",
        [q, k, v, dy, y, bias, mask, greatest, total],
        [x.like() for x in (q, k, v)],
        flops=2 * (3 * width + 2 * v.shape[3]) * how.scores(q, k, mask),
        bits=q.dtype.bits,
    )
    t.spill(sum(x.like(F32).nbytes for x in (q, k, v)))  # The cores add into float32 gradients.
    for step in (d, narrow) if steps else ():
        (dv,) = _resized(t, step, dv)
    return [*_resized(t, d, dq, dk), dv, *([unused] if unused else [])]


def _attention_v2(t: Trace, *arguments: Any) -> Results:
    """It adds where an ALiBi bias starts, and pseType. Neither changes the kernels."""
    return _attention(t, *arguments[:8], *arguments[10:18], *arguments[19:])


def _attention_gradient_v2(t: Trace, *arguments: Any) -> Results:
    return _attention_gradient(t, *arguments[:13], *arguments[15:23], *arguments[24:])


def _decode(t: Trace, q: Descriptor, keys: Results, values: Results, *rest: Any) -> Results:
    _, mask, *_, layout, _, _, _, y = rest
    flops = 4 * q.size * keys[0].shape[layout.index("S")]
    inputs = [q, *keys, *values, mask]
    return t.compute("IncreFlashAttention", inputs, [y], flops=flops, bits=q.dtype.bits)


def _rotation_gradient(t: Trace, *arguments: Any) -> Results:
    *inputs, _, dx, dcos, dsin = arguments
    # Without x, the tables' gradients are never written.
    return t.compute("RotaryPositionEmbeddingGrad", inputs, [dx, dcos, dsin], written=dx.nbytes)


_ATTRIBUTES = "Ints double double int64_t int64_t int64_t char* int64_t int64_t"
_ATTRIBUTES_V2 = f"Ints Ints {_ATTRIBUTES} int64_t"

# fmt: off
declare(
    Op("aclnnFlashAttentionScore", f"{'In ' * 7}{_ATTRIBUTES} Out Out Out Out", FLOATS, _attention,
       engine=Engine.CUBE, max_rank=4),
    Op("aclnnFlashAttentionScoreGrad", f"{'In ' * 12}{_ATTRIBUTES} Out Out Out Out", FLOATS,
       _attention_gradient, engine=Engine.CUBE, max_rank=4),
    Op("aclnnFlashAttentionScoreV2", f"{'In ' * 7}{_ATTRIBUTES_V2} Out Out Out Out", FLOATS,
       _attention_v2, engine=Engine.CUBE, max_rank=4),
    Op("aclnnFlashAttentionScoreGradV2", f"{'In ' * 12}{_ATTRIBUTES_V2} Out Out Out Out", FLOATS,
       _attention_gradient_v2, engine=Engine.CUBE, max_rank=4),
    Op("aclnnIncreFlashAttentionV4",
       f"In Ins Ins In In Ints {'In ' * 9}int64_t double char* int64_t int64_t int64_t Out",
       (F16, BF16), _decode, engine=Engine.CUBE, max_rank=4, takes_strides=False),

    Op("aclnnRotaryPositionEmbedding", "In In In int64_t Out", FLOATS, max_rank=4, work=8),
    Op("aclnnRotaryPositionEmbeddingGrad", "In In In In int64_t Out Out Out", FLOATS,
       _rotation_gradient, max_rank=4, work=8),
)
# fmt: on
