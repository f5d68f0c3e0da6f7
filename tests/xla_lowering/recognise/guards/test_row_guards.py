"""Activations, softmax and norms, with one part at a time made something else."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from support import check, random
from support.guards import differentiated, each, near_misses, same

SQUARE = 6, 6


def total(x):
    return x.sum(-1, keepdims=True)


def mean(x):
    return x.mean(-1, keepdims=True)


def greatest(x):
    return x.max(-1, keepdims=True)


OTHER_TOTALS = [
    greatest,
    lambda x: x.sum(0)[:, None],
    lambda x: x.sum(1)[None],
    lambda x: x.prod(-1, keepdims=True),
    lambda x: x.sum(),
    lambda x: total(x.T),
    lambda x: total(x)[::-1],
    lambda x: total(x[:, :5]),
]


def sigmoid(x, *, one=1, other=1, sign=jnp.negative, power=jnp.exp, add=jnp.add):
    return one / add(other, power(sign(x)))


test_sigmoid = near_misses(
    sigmoid,
    "Sigmoid",
    [SQUARE],
    each(one=[2], other=[2], sign=[jnp.abs], power=[jnp.cosh], add=[jnp.maximum]),
)


def float16_sigmoid(x, y, *, test=lambda x, y: x >= 0, one=1, power=same, size=jnp.abs):
    e = jnp.exp(-size(x))
    return jnp.where(test(x, y), one, power(e)) / (1 + e)


test_float16_sigmoid = near_misses(
    float16_sigmoid,
    "Sigmoid",
    [random(SQUARE, "float16"), random(SQUARE, "float16", 1)],
    each(
        test=[lambda x, y: x >= 1, lambda x, y: y >= 0, lambda x, y: x * 0 != x],
        one=[2],
        power=[jnp.square],
        size=[jnp.square],
    )
    + each(test=[lambda x, y: lax.ne(jnp.zeros_like(x), x)]),
    tol=4e-3,
)


def gelu_gradient(x, g, *, power=jnp.exp, width=-1, slope=0.5**0.5, error=lax.erf):
    u = x * slope
    return g * (0.5 + 0.5 * error(u) + x * power(width * (u * u)) * (2 * math.pi) ** -0.5)


test_gelu_gradient = near_misses(
    gelu_gradient,
    "GeluBackwardV2",
    [SQUARE, SQUARE],
    each(power=[jnp.cos], width=[-0.6], slope=[0.8], error=[jnp.tanh, lax.erfc]),
)


def softmax(x, y, *, shift=lambda x, y: greatest(x), less=jnp.subtract, total=total, log=jnp.log):
    shifted = less(x, lax.stop_gradient(shift(x, y)))
    powers = jnp.exp(shifted)
    return jnp.stack([powers / total(powers), shifted - log(total(powers))])


SHIFTS = [
    lambda x, y: x.min(-1, keepdims=True),
    lambda x, y: greatest(y),
    lambda x, y: x.max(0)[:, None],
    lambda x, y: x.max(1)[None],
    lambda x, y: x.sum(-1, keepdims=True),
    lambda x, y: greatest(x) * 2,
]
# Any shift cancels in a softmax, unless the powers then overflow.
FAR_APART = random(SQUARE).round() * 200, random(SQUARE, seed=1).round() * 200
test_softmax = near_misses(
    differentiated(softmax),
    "Softmax LogSoftmax",
    [SQUARE, SQUARE],
    each(total=OTHER_TOTALS, log=[jnp.log1p, jnp.tanh, lambda t: jnp.log(2 * t)], less=[jnp.add]),
    tol=1e-4,
)
test_softmax_shift = near_misses(softmax, "Softmax", FAR_APART, each(shift=SHIFTS, less=[jnp.add]))


def softmax_along(x, *, axes=(1, 2)):
    powers = jnp.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


test_softmax_axes = near_misses(softmax_along, "Softmax", [(3, 3, 3)], each(axes=[(0, 2)]))


def moved_softmax(
    x, y, *, reduce=jnp.max, of=lambda x, y: x, spread=(slice(None), None), move=None
):
    """As `vmap` leaves it: the maximum is taken before a transpose, and subtracted after it."""
    moved = (move or jnp.transpose)(x)
    powers = jnp.exp(moved - reduce(of(x, y), 0)[spread])
    return powers, powers / total(powers)


test_moved_softmax = near_misses(
    moved_softmax,
    "Softmax",
    [SQUARE, SQUARE],
    each(reduce=[jnp.min], of=[lambda x, y: y], spread=[None])
    + each(move=[lambda x: jnp.broadcast_to(x[0], SQUARE)]),
)


def softmax_gradient(x, g, h, *, total=total, inner=lambda g, h: g, join=jnp.subtract):
    powers = jnp.exp(x - greatest(x))
    share = 1 / powers.sum(-1, keepdims=True)
    return join(g, total(inner(g, h) * powers) * share) * powers * share


test_softmax_gradient = near_misses(
    softmax_gradient,
    "SoftmaxBackward",
    [SQUARE] * 3,
    each(total=OTHER_TOTALS, inner=[lambda g, h: h, lambda g, h: g.T], join=[jnp.add]),
)


def layer_norm(
    x,
    w,
    b,
    *,
    centre=mean,
    spread=lambda c: mean(c * c),
    epsilon=0.1,
    root=lax.rsqrt,
    weight=same,
    bias=same,
):
    centred = x - centre(x)
    return centred * root(spread(centred) + epsilon) * weight(w) + bias(b)


OTHER_MEANS = [lambda x, total=total: total(x) / 6 for total in OTHER_TOTALS]
OTHER_VECTORS = [lambda w: w[:, None], lambda w: w * w[:, None]]
test_layer_norm = near_misses(
    differentiated(layer_norm, 3),
    "LayerNorm LayerNormBackward",
    [SQUARE, (6,), (6,)],
    each(
        centre=OTHER_MEANS,
        spread=[
            *(lambda c, mean=mean: mean(c * c) for mean in OTHER_MEANS),
            lambda c: mean(c**4),
            lambda c: mean(jnp.power(c, 4.0)),
            lambda c: mean(c * c[::-1]) + 9,
            lambda c: jnp.maximum(mean(c * c), 0.7),
            lambda c: jnp.maximum(mean(c * c) - 0.7, 0),
            lambda c: jnp.minimum(mean(c * c), 0),
        ],
        epsilon=[-0.01],
        root=[lambda v: v**-0.25, lambda v: v**-1.5, jnp.sqrt, lambda v: lax.rsqrt(-v) ** 0],
        weight=OTHER_VECTORS,
        bias=OTHER_VECTORS,
    )
    + [{"spread": lambda c: jnp.maximum(mean(c * c) - 0.7, 0), "epsilon": 1}],
    tol=1e-4,
)


def rms_gradients(x, w, g, *, along=lambda t: t.sum(0), of=same, mean=mean, weight=same):
    rstd = lax.rsqrt((x * x).mean(-1, keepdims=True) + 0.1)
    scaled = g * weight(w)
    by_rstd = mean(scaled * x) * rstd**3
    return rstd * scaled - x * by_rstd, along(of(g) * (x * rstd))


test_rms_gradients = near_misses(
    rms_gradients,
    "RmsNormGrad",
    [SQUARE, (6,), SQUARE],
    each(
        along=[lambda t: t.sum(1), lambda t: t.max(0)],
        of=[jnp.transpose, jnp.square],
        mean=OTHER_MEANS,
        weight=OTHER_VECTORS,
    ),
)


def clamped_norm(x, *, test=lambda v: v >= 0, factors=(1, 2)):
    variance = mean(x * x) - mean(x) ** 2
    rstd = lax.rsqrt(jnp.maximum(variance, 0) + 0.1)
    return (x - mean(x)) * jnp.where(test(variance), *(rstd * each for each in factors))


test_clamped_norm = near_misses(
    clamped_norm,
    "LayerNorm",
    [SQUARE],
    each(test=[lambda v: v > 0.7, lambda v: v > 0, lambda v: v < 0, lambda v: v == 0])
    + [{"test": lambda v: v != 0, "factors": factors} for factors in ((1, 2), (2, 1))],
)


def residual(x, y, w, *, add=jnp.add, view=same, dtype="float32", weight=same):
    summed = add(x.astype(dtype), y.astype(dtype))
    rows = view(summed).astype("float32")
    normed = rows * lax.rsqrt(mean(rows * rows) + 0.1) * weight(w)
    return summed, normed.astype(dtype)


test_residual = near_misses(
    residual,
    "AddRmsNorm",
    [SQUARE, SQUARE, (6,)],
    each(add=[lambda x, y: x + y.T, jnp.subtract], view=[jnp.transpose, lambda x: x[:3]])
    + each(dtype=["bfloat16"]),
    tol=2e-2,
)


def silu(x, *, size=same, divisor=same):
    return size(x) / divisor(1 + jnp.exp(-x))


test_silu = near_misses(
    silu,
    "Silu",
    [SQUARE],
    each(
        size=[lambda x: jnp.sqrt(x * x), lambda x: (x**4) ** 0.25, lambda x: x * np.inf],
        divisor=[jnp.negative, lambda d: jnp.sqrt(d * d + 1), lambda d: -jnp.sqrt(-d * -d)],
    ),
)


def of_other_types(x, *, dtype="float32", result="float32"):
    x = (x * 4).astype(dtype).astype(result)
    loss = nn.logsumexp(x, -1) - x[jnp.arange(6), jnp.arange(6) // 2]
    gates = nn.silu(x), nn.gelu(x), x * (1 + lax.erf(x * 0.5**0.5)) / 2, nn.sigmoid(-x)
    return nn.softmax(x), nn.standardize(x), loss, gates


test_other_types = near_misses(
    of_other_types,
    "Softmax LayerNorm CrossEntropyLoss Silu GeluV2 Sigmoid",
    [SQUARE],
    each(dtype=["int8", "float8_e4m3fn"]),
)


def test_float64_is_not_narrowed(unfused, x64):
    check(lambda x: of_other_types(x, dtype="float64", result="float64"), random(SQUARE), tol=1e-12)


def test_a_norm_that_becomes_integers(unfused):
    check(lambda x: nn.standardize(x).astype("int32"), random(SQUARE))
