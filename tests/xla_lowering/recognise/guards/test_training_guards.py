"""Cross entropy and Adam, with one part at a time made something else."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from support import check, random
from support.guards import differentiated, each, near_misses, same

from jax_npu import explain

SQUARE, ROWS = (6, 6), np.arange(6)
LABELS = np.int32([3, 0, 5, 5, 1, 2])
WILD_LABELS = np.int32([3, -2, 9, 5, -9, 2])


def rows(x):
    return x[:, None]


def total(x):
    return x.sum(1)


def take(x, y):
    return jnp.take_along_axis(x, y[:, None], 1)[:, 0]


OTHER_TOTALS = [
    lambda e: e.sum(0),
    lambda e: e.max(1),
    lambda e: (e * e).sum(1),
    lambda e: e.reshape(4, 9).sum(1)[jnp.arange(6) % 4],
    lambda e: e[:, :5].sum(1),
]


def loss(
    x,
    y,
    *,
    shift=lambda x: x.max(1),
    spread=rows,
    total=total,
    back=same,
    less=jnp.subtract,
    log=jnp.log,
    picked=same,
):
    most = lax.stop_gradient(shift(x))
    return less(log(total(jnp.exp(x - spread(most)))) + back(most), take(picked(x), y))


def if_finite(x, test=jnp.isfinite, otherwise=0):
    return jnp.where(test(x.max(1)), x.max(1), otherwise)


test_loss = near_misses(
    loss,
    "CrossEntropyLoss",
    [SQUARE, LABELS],
    each(
        spread=[lambda most: most[None]],
        total=OTHER_TOTALS,
        back=[jnp.flip],
        log=[jnp.log1p],
        picked=[jnp.transpose, jnp.negative],
        less=[jnp.add, jnp.multiply, lambda a, b: b - a, lambda a, b: a + abs(b)],
    ),
)
# Any shift cancels, unless the powers then overflow.
test_loss_shift = near_misses(
    loss,
    "CrossEntropyLoss",
    [random(SQUARE).round() * 200, LABELS],
    each(
        shift=[
            lambda x: x.min(1),
            lambda x: x.max(0),
            lambda x: (x * 3).max(1),
            lambda x: x[:, 0],
            lambda x: if_finite(x, test=lambda most: most < 0),
        ]
    ),
    tol=1e-4,
)
test_loss_of_infinities = near_misses(
    loss,
    "CrossEntropyLoss",
    [np.where(ROWS[:, None] == 0, -np.inf, random(SQUARE)).astype("float32"), LABELS],
    each(shift=[if_finite, lambda x: if_finite(x, otherwise=1)]),
)


def by_sign(quotient, total, test=lambda t: t >= 0, other=jnp.negative):
    """The gradient of `abs(total)`."""
    zero = jnp.zeros_like(quotient)
    is_positive = test(total)
    return lax.select(is_positive, quotient, zero) + other(lax.select(is_positive, zero, quotient))


def loss_gradient(
    x, y, g, *, total=total, spread=rows, sign=lambda q, t: q, scale=None, join=jnp.add, later=False
):
    powers = jnp.exp(x - rows(x.max(1)))
    hot = jnp.where(rows(y) == ROWS, rows(-g), 0)
    scale = g if scale is None else scale(hot)
    if later:
        return join(powers / rows(total(powers)) * spread(scale), hot)
    return join(powers * spread(sign(scale / total(powers), powers.sum(1))), hot)


OF_GRADIENTS = each(total=OTHER_TOTALS, spread=[lambda v: v[None]], join=[jnp.subtract])
test_loss_gradient = near_misses(
    loss_gradient,
    "CrossEntropyLossGrad",
    [SQUARE, LABELS, (6,)],
    [*OF_GRADIENTS, *({"later": True} | change for change in OF_GRADIENTS)]
    + each(
        sign=[
            by_sign,
            lambda q, t: by_sign(q, t, test=lambda t: t >= 2.5),
            lambda q, t: by_sign(q, t, test=lambda t: -t >= 0),
            lambda q, t: by_sign(q, t, test=lambda t: lax.eq(jnp.zeros_like(t), t)),
            lambda q, t: lax.select(t >= 0, q, jnp.zeros_like(q)) + 1,
            lambda q, t: q * 2,
        ],
        scale=[
            lambda hot: -hot.sum(1),
            lambda hot: hot.sum(1),
            lambda hot: -hot.sum(0),
            lambda hot: -hot.max(1),
            lambda hot: -(hot * 2).sum(1),
        ],
    ),
)


def hot_pick(
    x,
    y,
    *,
    labels=rows,
    classes=lambda: jnp.arange(6),
    test=jnp.equal,
    otherwise=0,
    total=total,
    view=same,
):
    return total(jnp.where(test(labels(y), classes()), view(nn.log_softmax(x)), otherwise))


test_hot_pick = near_misses(
    differentiated(hot_pick),
    "CrossEntropyLossGrad",
    [SQUARE, WILD_LABELS],
    each(
        labels=[same, lambda y: rows(y) + y, lambda y: rows(y) / 2],
        classes=[
            lambda: np.int32([0, 1, 2, 4, 3, 5]),
            lambda: jnp.arange(6)[:, None],
            lambda: jnp.arange(7)[1:],
            lambda: jnp.arange(12)[::2],
        ],
        test=[jnp.less],
        otherwise=[1],
        total=[lambda t: t.min(1), lambda t: t.sum(0), lambda t: t.reshape(4, 9).sum(1)],
        view=[jnp.transpose, lambda t: t.astype("float8_e4m3fn").astype("float32")],
    ),
)


def wrapping_classes(x, y, *, dtype="int32"):
    return jnp.where(
        y.astype(dtype)[:, None] == jnp.arange(300).astype(dtype), nn.log_softmax(x), 0
    )


test_wrapping_classes = near_misses(
    differentiated(lambda x, y, dtype="int32": wrapping_classes(x, y, dtype=dtype).sum(1)),
    "CrossEntropyLossGrad",
    [(6, 300), LABELS],
    each(dtype=["int8", "uint8"]),
)


def gathered_pick(x, y, *, pick=take, view=same, test=None, fill=np.nan):
    log_softmax = view(nn.log_softmax(x))
    if test is None:
        return pick(log_softmax, y)
    return jnp.where(test(y), log_softmax.at[ROWS, y].get(mode="clip"), fill)


test_gathered_pick = near_misses(
    differentiated(gathered_pick),
    "CrossEntropyLossGrad",
    [SQUARE, WILD_LABELS],
    each(
        pick=[
            lambda x, y: jnp.take_along_axis(x, jnp.stack([y, y // 2], 1), 1),
            lambda x, y: jnp.vectorize(
                lambda row, at: lax.dynamic_slice(row, [at], [2]), signature="(n),()->(k)"
            )(x, y),
            lambda x, y: x[jnp.arange(3), y[:3]],
        ],
        view=[lambda x: x.reshape(6, 2, 3)[:, 0]],
        test=[lambda y: y > 2, lambda y: (y >= 0) & (y <= 4)],
    )
    + [{"pick": lambda x, y: take(x, y[:4]), "view": lambda x: x.reshape(4, 9)}],
)


def scattered_gradient(x, y, g, *, start=0.0, method="add", at=lambda y: (jnp.arange(6), y)):

    cotangent = getattr(jnp.full(SQUARE, start).at[at(y)], method)(g)
    return jax.vjp(nn.log_softmax, x)[1](cotangent)


test_scattered_gradient = near_misses(
    scattered_gradient,
    "CrossEntropyLossGrad",
    [SQUARE, LABELS, (6,)],
    each(start=[1.0], method=["max", "multiply"], at=[lambda y: (y, jnp.arange(6)), lambda y: y]),
)


def adam(
    p,
    m,
    v,
    g,
    t,
    *,
    average=jnp.add,
    square=lambda g, m: 0.01 * g**2,
    correction=lambda decay, t: 1 - decay**t,
    in_root=0.0,
    add=jnp.add,
    rate=0.1,
    decay=0.1,
    times=1,
    apply=jnp.subtract,
    decays=(0.9, 0.99),
    dtype="float32",
):
    p, m, v, g, t = (x.astype(dtype) for x in (p, m, v, g, t))
    before, (b1, b2) = m, decays
    m, v = average(b1 * m, 0.1 * g), b2 * v + square(g, before)
    step = m / correction(b1, t) / add(jnp.sqrt(v / correction(b2, t) + in_root), 0.01)
    return apply(p, rate * (step * times + decay * p)), m, v


test_adam = near_misses(
    adam,
    "ApplyAdamWV2",
    [SQUARE, SQUARE, abs(random(SQUARE)) + 1, SQUARE, np.float32(3)],
    each(
        average=[jnp.subtract, jnp.maximum],
        square=[
            lambda g, m: 0.01 * jnp.power(g, 4.0),
            lambda g, m: 0.01 * jnp.power(m, 2.0),
            lambda g, m: 0.01 * m * g,
            lambda g, m: 0.01 * g * m,
            lambda g, m: 0.01 * (g + g),
            lambda g, m: 0.02 * g * g,
        ],
        correction=[
            lambda decay, t: 1 + decay**t,
            lambda decay, t: 2 - decay**t,
            lambda decay, t: 1 - decay / t,
            lambda decay, t: 1 - decay ** (t + jnp.arange(6.0)),
        ],
        in_root=[0.5],
        add=[jnp.subtract],
        rate=[0.0, 9.99, np.inf],
        times=[2, 0, np.inf],
        apply=[jnp.add, lambda p, u: u - p, jnp.multiply, lambda p, u: p * p - u],
        decays=[(1.1, 0.99), (-0.9, 0.99)],
    ),
    tol=1e-5,
)
test_adam_in_16_bits = near_misses(
    adam,
    "ApplyAdamWV2",
    [SQUARE, SQUARE, abs(random(SQUARE)) + 1, SQUARE, np.float32(30)],
    each(dtype=["float16"]),
    tol=2e-2,
)


def shifted_logits(x, y, *, less=jnp.subtract, spread=rows):
    def loss(x):
        logsumexp = nn.logsumexp(x, -1)
        return (logsumexp - take(x, y)).sum(), less(x, spread(logsumexp))

    return jax.grad(loss, has_aux=True)(x)


test_shifted_logits = near_misses(
    shifted_logits,
    "CrossEntropyLossGrad",
    [SQUARE, LABELS],
    each(less=[jnp.add, lambda x, z: z - x, lambda x, z: x.T - z], spread=[same]),
)


def test_adam_with_a_gradient_of_integers(unfused):
    step = lambda p, m, v, g: adam(p, m, v, g, p[0, 0] * 0 + 3)
    args = random(SQUARE), random(SQUARE, seed=1), abs(random(SQUARE)) + 1, random(SQUARE, "int8")
    assert "aclnnApplyAdamWV2" in explain(step, *args).kernels
    check(step, *args, tol=1e-5)


def test_more_labels_than_the_operator_takes(unfused):
    plans = [explain(loss, np.zeros((n, 2), "f4"), np.zeros(n, "i4")) for n in (200_000, 200_001)]
    assert ["aclnnCrossEntropyLoss" in plan.kernels for plan in plans] == [True, False]
