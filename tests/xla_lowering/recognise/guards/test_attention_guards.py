"""Attention and rotary embeddings, with one part at a time made something else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import check, random
from support.guards import differentiated, each, near_misses, same

from jax_npu import explain
from xla_lowering.recognise.attention import chunked

T = 6
HEADS, SQUARE = (
    (2, T, T),
    (T, T),
)  # Any two axes of a head can be confused.
QUERY, KEY = np.arange(T)[:, None], np.arange(T)
CAUSAL = KEY <= QUERY


def attention(q, k, v, x, *, adjust=lambda s, x: s, axis=-1, after=lambda w, x: w, last=jnp.matmul):
    return last(after(nn.softmax(adjust(q @ k.mT, x), axis), x), v)


def masked(mask, fill=-np.inf):
    return lambda s, x: jnp.where(mask(), s, fill)


def added(bias):
    return lambda s, x: s + bias()


def positions(dtype="int32"):
    return lax.broadcasted_iota(dtype, SQUARE, 0), lax.broadcasted_iota(dtype, SQUARE, 1)


def ahead(dtype="int32"):
    query, key = positions(dtype)
    return key - query


MASKS = [
    lambda: np.zeros(SQUARE, bool),
    lambda: (KEY == QUERY) | (KEY == QUERY - 2),
    lambda: CAUSAL & ((KEY > 0) | (QUERY < 3)),
    lambda: np.stack([CAUSAL, CAUSAL.T]),
    lambda: ahead() < 0,
    lambda: ahead() >= -2,
    lambda: ahead() != 1,
    lambda: ahead("uint32") <= 2,
    lambda: ahead("int8") + 127 >= 127,
    lambda: ahead("float32") <= -0.5 + 1,
    lambda: ahead("float32") < 0.5,
    lambda: ahead("float32") >= -0.5 - 1,
    lambda: ahead("float32") + 1e8 <= 1e8,
    lambda: ahead() + (2**31 - 2) <= 2**31 - 2,
    lambda: jnp.maximum(*positions()) <= positions()[0],
    lambda: positions()[1] * positions()[0] <= positions()[0],
    lambda: jnp.arange(2 * T).reshape(2, 1, T) <= jnp.arange(T)[:, None],
    lambda: jnp.asarray([0, 1, 2, 4, 3, 5]) <= jnp.arange(T)[:, None],
    lambda: (ahead() <= 0) | (ahead() > 2),
    lambda: jnp.where(ahead() <= 0, 1.0, 2.0) > 0,
    lambda: jnp.where(ahead() <= 0, 1.0, 2.0) > 3,
    lambda: ~(ahead() > 0),
]
test_masks = near_misses(
    differentiated(attention, 3),
    "FlashAttentionScore FlashAttentionScoreGrad",
    [HEADS] * 4,
    each(adjust=[masked(mask, -1e30) for mask in MASKS]),
    tol=1e-4,
)
test_fills = near_misses(
    differentiated(attention, 3),
    "FlashAttentionScore FlashAttentionScoreGrad",
    [HEADS] * 4,
    each(
        adjust=[
            masked(lambda: CAUSAL, -1.0),
            masked(lambda: abs(KEY - QUERY) < 2, -1.0),
            masked(lambda: KEY <= QUERY + 1, -1.0),
            masked(lambda: KEY < 4, -1.0),
            masked(lambda: CAUSAL & (KEY >= QUERY - 1), -1.0),
            masked(lambda: KEY < QUERY, -1e30),
            added(lambda: np.where(CAUSAL, 0, -1.0).astype("float32")),
            added(lambda: np.where(CAUSAL, 0, 2.0).astype("float32")),
            added(lambda: np.where(CAUSAL, 1, -2.0).astype("float32")),
            added(lambda: np.minimum(QUERY - KEY, 0).astype("float32")),
            lambda s, x: jnp.where(KEY > 1, jnp.where(CAUSAL, s, -1e31), -1e30),
            lambda s, x: jnp.where(x > 0, s, x),
            lambda s, x: jnp.where(x > 0, s, s * 2),
            lambda s, x: jnp.where(CAUSAL, s, -1.0) * x[0, 0, 0],
            lambda s, x: (s + x) * x[0, 0, 0],
            lambda s, x: s * x,
            lambda s, x: s * 0,
            lambda s, x: s + s.mT,
            lambda s, x: x / (s * s + 1),
            lambda s, x: 3 / (s + 30),
            lambda s, x: x - s,
            lambda s, x: s + x @ x,
            lambda s, x: s.astype("int32").astype("float32"),
            lambda s, x: s[:, ::-1],
            lambda s, x: jnp.broadcast_to(s[:1], s.shape),
            lambda s, x: s.reshape(2, 4, 9).mT.reshape(s.shape),
            lambda s, x: nn.softmax(s, 1),
        ],
        axis=[1, 0, (1, 2)],
        after=[
            lambda w, x: w * 2,
            lambda w, x: w * x[0, 0, 0],
            lambda w, x: w + x,
            lambda w, x: jnp.where(CAUSAL, w, 0),
            lambda w, x: w.mT,
        ],
        last=[
            lambda w, v: w @ w,
            lambda w, v: w @ v + w @ v.mT,
            lambda w, v: w @ v + w.max(),
            lambda w, v: jnp.stack([w @ v, w]),
            lambda w, v: jnp.einsum("hqk,hkd->qd", w, v),
            lambda w, v: jnp.einsum("hqk,hk->hq", w, v[0, :2]),
        ],
    ),
    tol=1e-4,
)
test_two_low_fills = near_misses(
    attention,
    "FlashAttentionScore",
    [HEADS] * 4,
    each(adjust=[lambda s, x: jnp.where(KEY > 1, jnp.where(CAUSAL, s, -1e31), -1e30)]),
)
test_infinite_factors = near_misses(
    attention,
    "FlashAttentionScore",
    [HEADS] * 4,
    each(adjust=[masked(lambda: CAUSAL, np.inf), lambda s, x: s / np.inf]),
)


def in_halves(q, k, v, x, *, adjust=lambda s, x: s, dtype="bfloat16"):
    q, k, v = (each.astype(dtype) for each in (q, k, v))
    scores = jnp.matmul(q, k.mT, preferred_element_type="float32")
    return (nn.softmax(adjust(scores, x)).astype(dtype) @ v).astype("float32")


def rounded(x):
    return x.astype("bfloat16").astype("float32")


# Each has logits near 1,000, where a step of bfloat16 is 4, or far beyond the range of float16.
test_what_16_bits_cannot_hold = near_misses(
    in_halves,
    "IncreFlashAttentionV4",
    [HEADS] * 4,
    each(
        adjust=[
            lambda s, x: s + (x + 1000),
            lambda s, x: s + rounded(x + 1000) + rounded(x),
            lambda s, x: (s + rounded(x * 2 + 1000)) * 0.7,
            lambda s, x: jnp.where(CAUSAL, s + rounded(x * 0 + 1000), 1001.9),
            lambda s, x: jnp.where(CAUSAL, s, 1.0) + rounded(x * 0 + 1000),
            lambda s, x: jnp.where(KEY > 0, jnp.where(CAUSAL, s, 1000.0), 1001.0),
        ]
    )
    + [{"adjust": masked(lambda: KEY > 9, -1e9), "dtype": "float16"}],
    tol=4e-2,
)


def of_types(q, k, v, *, types=("float32",) * 3, adjust=same):
    q, k, v = ((x * 2).astype(dtype) for x, dtype in zip((q, k, v), types))
    scores = jnp.matmul(
        q, k.mT, preferred_element_type="int32" if types[0] == "int8" else "float32"
    )
    return (nn.softmax(adjust(scores.astype("float32"))) @ v).astype(types[2])


def near_a_fill(fill):
    return lambda s: jnp.where(CAUSAL, s, fill)


test_types = near_misses(
    of_types,
    "FlashAttentionScore",
    [HEADS] * 3,
    each(types=[("int8", "int8", "float32"), ("bfloat16", "float32", "float32")]),
    tol=1e-4,
)
# The scores are 1,024 or -65,536, and their neighbours in bfloat16 are 8 or more away.
test_fills_beside_the_scores = near_misses(
    of_types,
    "FlashAttentionScore",
    [np.full((2, T, 4), 8, "float32")] * 2 + [(2, T, 4)],
    [
        {"types": ["bfloat16"] * 3, "adjust": near_a_fill(1026.0)},
        {"types": ["float16"] * 3, "adjust": lambda s: near_a_fill(-1e9)(s * -64)},
    ],
    tol=2e-2,
)


@pytest.mark.parametrize("more", [jnp.max, lambda w: w.cumsum(1), lambda w: w.sum(1)])
def test_what_else_blocks_must_give(unfused, monkeypatch, more):
    def capped(q, k, v):
        weights = nn.softmax(jnp.tanh(q @ k.mT))
        return weights @ v, more(weights)

    monkeypatch.setattr(chunked, "_MOST_SCORES", 10)
    monkeypatch.setattr(chunked, "_FEWEST_QUERIES", 2)
    args = [random(HEADS, seed=seed) for seed in range(3)]
    assert "repeat" in explain(lambda *xs: capped(*xs)[0], *args).listing()
    check(capped, *args, tol=1e-5)


def attention_gradient(
    q,
    k,
    v,
    dy,
    x,
    *,
    scale=0.5,
    mask=lambda d: jnp.where(CAUSAL, d, 0),
    keys=lambda k, x: k,
    values=lambda v, x: v,
    cotangent=lambda dy, x: dy,
    by_weight=same,
    times=same,
    more=lambda weights, by_score: (),
):
    scores = jnp.where(CAUSAL, q @ k.mT * 0.5, -np.inf)
    weights, pull_back = jax.vjp(nn.softmax, scores)
    (by_score,) = pull_back(by_weight(dy @ values(v, x).mT))
    by_score = times(mask(by_score) * scale)
    gradients = by_score @ keys(k, x), by_score.mT @ q, weights.mT @ cotangent(dy, x)
    return weights @ v, gradients, more(weights, by_score)


test_attention_gradient = near_misses(
    attention_gradient,
    "FlashAttentionScoreGrad",
    [HEADS] * 5,
    each(
        scale=[0.6],
        more=[lambda weights, by_score: weights, lambda weights, by_score: by_score],
        mask=[lambda d: jnp.where(CAUSAL.T, d, 0), lambda d: jnp.where(CAUSAL, d, 1)],
        keys=[lambda k, x: x],
        values=[lambda v, x: x],
        cotangent=[lambda dy, x: x],
        by_weight=[lambda d: d * 2, lambda d: d + KEY],
        times=[lambda d: jnp.where(KEY > 0, d, 0), lambda d: d + 1],
    ),
    tol=1e-4,
)


def shared_keys(q, k, v, *, total=lambda dk: dk.reshape(2, 2, T, T).sum(1)):
    def attend(repeated):
        return jnp.sin(nn.softmax(q @ repeated.mT) @ jnp.repeat(v, 2, 0)).sum()

    return total(jax.grad(attend)(jnp.repeat(k, 2, 0)))


test_shared_keys = near_misses(
    shared_keys,
    "FlashAttentionScoreGrad",
    [(4, T, T), HEADS, HEADS],
    each(
        total=[
            same,
            jnp.tanh,
            lambda dk: dk.reshape(2, 2, T, T).sum(0),
            lambda dk: dk.reshape(2, 2, T, T).max(1),
            lambda dk: dk[:2].sum(0),
            lambda dk: jnp.tanh(dk).reshape(2, 2, T, T).sum(1),
        ]
    ),
    tol=1e-4,
)


def rotary(
    x,
    y,
    cos,
    sin,
    *,
    again=lambda a, b, y: (a, b),
    signs=(1, -1, 1, 1),
    times=jnp.multiply,
    table=same,
    extra=0,
    second=jnp.add,
):
    a, b = jnp.split(x, 2, -1)
    c, d = again(a, b, y)
    pairs = (a, cos), (b, sin), (d, cos), (c, table(sin))
    terms = [times(*pair) if sign > 0 else -times(*pair) for sign, pair in zip(signs, pairs)]
    return jnp.concatenate([terms[0] + terms[1], second(*terms[2:]) + extra], -1)


test_rotary = near_misses(
    differentiated(rotary),
    "RotaryPositionEmbedding RotaryPositionEmbeddingGrad",
    [(2, 3, 8), (2, 3, 4), (3, 4), (3, 4)],
    each(
        again=[lambda a, b, y: (y, b), lambda a, b, y: (a, y), lambda a, b, y: (b, a)],
        signs=[(-1, -1, 1, 1), (1, -1, -1, 1), (1, 1, 1, 1), (1, -1, 1, -1)],
        times=[jnp.maximum],
        table=[jnp.flip, lambda t: jnp.stack([t, -t])],
        extra=[1],
        second=[lambda x, y: (x + y).astype("int32").astype("float32")],
    )
    + [{"again": lambda a, b, y: (a, y), "second": lambda x, y: y + x}],
)


def padded_rotary(x, cos, sin, *, low=(4, 0, 0), high=(0, 4, 0), fill=0.0):
    """As a gradient has it: each half is padded to the whole, and the two are added."""
    a, b = jnp.split(x, 2, -1)
    padded = lambda half, edges: lax.pad(half, fill, [(0, 0, 0), (0, 0, 0), edges])
    return padded(a * cos - b * sin, high) + padded(b * cos + a * sin, low)


test_padded_rotary = near_misses(
    padded_rotary,
    "RotaryPositionEmbedding",
    [(2, 3, 8), (3, 4), (3, 4)],
    each(
        low=[(3, 1, 0), (1, 0, 1), (5, -1, 0)], high=[(1, 3, 0), (0, 1, 1), (-1, 5, 0)], fill=[1.0]
    ),
)


def swiglu_gradient(
    x,
    dy,
    z,
    *,
    gate=nn.silu,
    again=nn.silu,
    other=None,
    at=lambda a, z: a,
    sign=1,
    join=jnp.concatenate,
):
    a, b = jnp.split(x, 2, -1)
    second_dy, second_a, up = other(dy, a, b, z) if other else (dy, a, b)
    (by_gate,) = jax.vjp(gate, at(a, z))[1](dy * up)
    return join([by_gate, second_dy * again(second_a) * sign], -1).reshape(x.shape)


test_swiglu_gradient = near_misses(
    swiglu_gradient,
    "SwiGluGrad",
    [(3, 32), (3, 16), (3, 16)],
    each(
        gate=[nn.gelu],
        again=[nn.gelu],
        other=[
            lambda dy, a, b, z: (z, a, b),
            lambda dy, a, b, z: (dy, z, b),
            lambda dy, a, b, z: (dy, a, z),
        ],
        at=[lambda a, z: z],
        sign=[-1],
        join=[jnp.stack, lambda parts, axis: jnp.concatenate([parts[0], -parts[1]], axis)],
    ),
)


def sized_rotary(x, cos, *, shape=(2, 3, 2, 8), after=same):
    x = jnp.resize(x, shape)
    (a, b), cos = jnp.split(x, 2, -1), jnp.resize(cos, (shape[1], 1, shape[3] // 2))
    return after(jnp.concatenate([a * cos - b * -cos, b * cos + a * -cos], -1))


test_sized_rotary = near_misses(
    differentiated(sized_rotary),
    "RotaryPositionEmbedding",
    [(97,), (13,)],
    each(
        shape=[(1000, 2, 2, 4), (2, 2, 1000, 4), (2, 2, 2, 896), (2, 3, 2, 2)],
        after=[
            lambda y: y.mT.astype("float16"),
            lambda y: y[:1].astype("float16"),
            lambda y: (y * 1).astype("int32"),
        ],
    ),
    tol=4e-3,
)


def swiglu(x, *, width=16, view=same):
    gate, up = jnp.split(view(x)[:, : 2 * width], 2, -1)
    return nn.silu(gate) * up


test_swiglu = near_misses(
    differentiated(swiglu), "SwiGlu", [(32, 32)], each(width=[8], view=[jnp.transpose])
)


def test_the_gradient_of_a_narrow_swiglu(unfused):
    check(differentiated(lambda x: swiglu(x, width=3)), random((4, 6)), tol=1e-5)


def test_a_rotation_to_float32_is_not_rounded(unfused):
    def turn(x, cos, sin):
        return rotary(x.astype("float32"), None, cos, sin)

    args = random((2, 3, 8), "bfloat16"), random((3, 4)), random((3, 4), seed=1)
    assert "aclnnRotaryPositionEmbedding" in explain(turn, *args).kernels
    check(turn, *args)
