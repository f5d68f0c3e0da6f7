"""Programs for generated kernels, each with its arguments. Their sizes leave tails everywhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support import random

EDGES = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.25, -0.5, 90, -3e9, 3e9, 2**31]
X, Y, ROW = random((37, 53)), random((37, 53), seed=1), random(53, seed=2)
A, B = (np.float32(each) for each in np.meshgrid(EDGES, EDGES))
I, J = (random((37, 53), np.int32, seed) >> np.arange(53, dtype=np.int32) % 32 for seed in (0, 1))  # noqa: E741
ENDS = np.meshgrid(*[np.int32([0, 1, -1, 2, 7, -7, 2**24 + 1, 2**31 - 1, -(2**31), 1 - 2**31])] * 2)
SIZES = [np.float32(random(3000, seed=i) * 10.0 ** (random(3000, "int8", i) / 4)) for i in (0, 1)]
LONG = random((3, 60_000))
LONG[0, [2500, 2600, 50_000]], LONG[1] = np.nan, np.inf
WIDE, TALL, KEY = random((70, 3001)), random((3001, 70)), np.uint32([1, 2])
ROWS = random(77, "int8").astype("int32") // 2  # Some are negative, and some out of range.
SPREAD = random(12_003, "int16").astype("int32")  # The same, for a table of 20,000.


def mean_norm(x, scale):
    """The library has no operator for it."""
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(abs(centred).mean(-1, keepdims=True) + 1e-5) * scale


def batch_norm(x, scale):
    return jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * scale)


def order(a, b):
    return a < b, a <= b, a == b, a != b, jnp.maximum(a, b), jnp.minimum(a, b)


def shifts(x, counts=None):
    kinds = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    amounts = [x.dtype.type(n) for n in (1, 7, 13, 31, 32)] if counts is None else [counts]
    return [shift(x, n) for shift in kinds for n in amounts]


def conversions(x):
    types = "bool int8 uint8 int16 uint16 int32 uint32 float16 bfloat16 float32"
    return [x.astype(dtype) for dtype in types.split()]


def division(a, b):
    return lax.div(a, b), lax.rem(a, b), a // 7, a % 16


def masks(a, b):
    p, q, r = a > 0, b > 0, a > b
    return p & ~q, p ^ r, p <= q, p == r, jnp.where(p, q, r)


def laplacian(u):
    p = jnp.pad(u, 1)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def pairs(x, join):
    a, b = x[:, ::2], x[:, 1::2]
    return join([a * b + 1, abs(a) - b], -1).reshape(x.shape)


def dropout(key, x, impl):
    key = jax.random.key(key[0], impl=impl)
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def window(x, at):
    part = lax.dynamic_slice(x, (at[0], at[1]), (9, 40))
    return lax.dynamic_update_slice(x, part * 2 + 1, (at[2], at[3]))


ARITHMETIC = {
    "arithmetic": (lambda a, b: (-a * b + abs(a), a / b - 1, jnp.isfinite(a)), A, B),
    "functions": (lambda x: (jnp.exp(x), jnp.log(x), jnp.sqrt(x), lax.rsqrt(x), lax.erf(x)), A),
    "functions near zero": (lambda x: (jnp.tanh(x), jnp.expm1(x), jnp.log1p(x)), A),
    "whole numbers": (lambda x: (jnp.floor(x), jnp.ceil(x * 3), jnp.rint(x * 5)), A),
    "float order": (order, A, B),
    "signed order": (order, I, J),
    "unsigned order": (order, I.view("uint32"), J.view("uint32")),
    "integers": (lambda a, b: (a * b - abs(a), -a ^ b | ~b & a), I, J),
    "bytes": (lambda a, b: (a * b - abs(a), *order(a, b)), I.astype("int8"), J.astype("int8")),
    "shifts": (shifts, I),
    "shifts of bytes": (shifts, I.astype("uint8")),
    "shifts by an array": (shifts, I, J % 40 - 3),
    "division": (division, I, J[::-1, ::-1]),
    "division at the ends": (division, *ENDS),
    "unsigned division": (division, I.view("uint32"), J[::-1, ::-1].astype("uint32")),
    "unsigned division at the ends": (division, *(x.astype("uint32") for x in ENDS)),
    "division of shorts": (division, I.astype("int16"), J.astype("int16")),
    "masks": (masks, X, Y),
    "a mask as input": (lambda p, x: jnp.where(p, x, -1) * 2, ROW > 0, X),
    "from floats": (conversions, A),
    "from integers": (conversions, I),
    "from unsigned integers": (conversions, I.view("uint32")),
    "from shorts": (conversions, I.astype("int16")),
    "from bytes": (conversions, I.astype("uint8")),
    "from booleans": (conversions, X > 0),
    "bfloat16": (lambda x, y: jax.nn.gelu(x) * y, X.astype(jnp.bfloat16), Y.astype(jnp.bfloat16)),
    "float16": (lambda x: jax.nn.softmax(x * 2), X.astype(np.float16)),
    "scalars": (lambda x, s: x * (1 - s), X, np.float32(0.3)),
    "only scalars": (lambda s: (jnp.exp(s) + 1, *conversions(s * 1e3)), np.float32(-0.3)),
    "integer scalars": (lambda a, b: (*division(a, b), *conversions(a)), I[0, 0], J[0, 20]),
    "an activation's gradient": (jax.grad(lambda x, y: (jax.nn.silu(x) * y * y).sum()), X, Y),
    "threefry": (lambda k: jax.random.normal(k, (7, 9, 11, 13)), KEY),
    "dropout": (lambda k, x: dropout(k, x, "threefry2x32"), KEY, X.astype(jnp.bfloat16)),
    "Philox": (lambda k, x: dropout(k, x, "rbg"), KEY, X),
}
MOVES = {
    "a table of several pages": (lambda x, i: (x[i] * 2, x[i[::-1]]), LONG[0, :20_011], SPREAD),
    "pages of bytes": (lambda x, i: (x[i], (x > 0)[i]), random(20_011, "int8"), SPREAD),
    "pages of bfloat16": (lambda x, i: x[i], LONG[0, :20_011].astype(jnp.bfloat16), SPREAD),
    "pages of each row": (
        lambda x, i: jnp.take_along_axis(x, i.reshape(3, -1), 1),
        LONG[:, :9001],
        SPREAD,
    ),
    "three axes": (lambda x, y: abs(x[:, None] * y[:5, None]) + x[:, None], X, ROW),
    "short rows": (lambda x, y: (x + y[0]) * y[:, :1], TALL[:, :3], TALL[:, 3:6]),
    "a reshape across a broadcast": (lambda x, y: (x + y).reshape(6, 24) * 2, A, A[0]),
    "an array read two ways": (lambda x: abs(x[:, None] * x) + 1, ROW),
    "positions": (lambda x: x * jnp.arange(53) + jnp.arange(37 * 53).reshape(37, 53), X),
    "part of an array, repeated": (lambda x, y: jnp.exp(x * y[3]) + y[:, 2:3], X, Y),
    "transposed": (lambda p, x, y: jnp.where(p.T, x.T, y) > 0, WIDE > 1, WIDE, TALL),
    "permuted": (lambda x: x.transpose(2, 0, 3, 1) * 2 + 1, random((5, 40, 7, 33), "bfloat16")),
    "reversed": (lambda x: x[::-1, ::-1] * x[::-1] + x[:, ::-1], WIDE),
    "strided": (lambda x: x[1::3, :3000:50] * x[2::3, :120:2], WIDE),
    "strided, then transposed": (lambda x: (x[:, :3000:2] * 2).T * TALL[:1500], WIDE),
    "pairs to halves": (lambda x: pairs(x, jnp.concatenate), TALL),
    "pairs to pairs": (lambda x: pairs(x, jnp.stack), TALL),
    "padded": (laplacian, WIDE),
    "padded inside": (lambda x: lax.pad(x * 2, 7.0, [(1, -2, 1), (0, 3, 2)]) + 1, X),
    "rolled": (lambda u: jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1) * u, WIDE),
    "linspace": (lambda ends: jnp.linspace(*ends, 5001), ROW[:2]),
    "rows": (lambda x, i: jnp.take(x, i, axis=0), X, ROWS),
    "columns": (lambda x, i: jnp.take(x, i, axis=1), X, ROWS),
    "elements": (lambda x, i: x.reshape(-1)[i * 999] * 2, WIDE, ROWS),
    "a window": (window, X, ROWS[:4]),
    "rows that are set": (lambda x, i, u: x.at[i].set(u * 2), X, ROWS[:37], Y),
    "rows that are added to": (lambda x, i, u: x.at[i].add(u * 2), X, ROWS[:37], Y),
    "segments": (lambda x, i: jax.ops.segment_max(x, i % 9, 11), A, ROWS[:12]),
    "segments of elements": (lambda x, i: jax.ops.segment_min(x, i, 30), I[0], ROWS[:53]),
}
COMBINING = {
    "causal softmax": (
        lambda x: jax.nn.softmax(jnp.where(jnp.tri(12, dtype=bool), x, -1e9)),
        random((3, 12, 12)),
    ),
    "a norm": (mean_norm, X, ROW),
    "its gradient": (jax.grad(lambda x, s, y: (mean_norm(x, s) * y).sum()), X, ROW, Y),
    "batch norm": (batch_norm, random((8, 20, 20, 24)), ROW[:24]),
    "long rows, read twice": (lambda x: x / jnp.exp(x).sum(1, keepdims=True), random((50, 20_001))),
    "NaN in rows": (lambda x: (x.max(1), x.min(1), x.max(0)), np.where(X > 2, np.nan, X)),
    "rows of integers": (lambda x: (x.sum(1), x.max(1), x.prod(0), x.astype("uint32").min(1)), I),
    "rows of booleans": (lambda x: ((x > 2).any(1), (x < 2).all(1)), X),
    "columns of a tall array": (lambda x: (x * x).mean(0), TALL),
    "two axes apart": (lambda x: abs(x).max((0, 2)), random((9, 30, 49))),
    "a concatenation's rows": (lambda x, y: jnp.exp(jnp.hstack([x, y[:, :1]])).sum(1), X, Y),
    "one row of a prime length": (lambda x: (x > 0).mean(), random(100_003)),
    "argmax": (lambda x: jnp.argmax(jnp.rint(x), 1), np.where(X > 2.5, np.nan, X)),
    "argmin of columns": (lambda x: jnp.argmin(jnp.rint(x), 0), np.where(TALL > 4, np.nan, TALL)),
    "argmin of long rows": (lambda x: jnp.argmin(jnp.rint(x), 1), LONG),
    "argmax of the lowest": (lambda x: x.argmax(1), np.full((50, 20_001), -(2**31), "int32")),
    "cummax of rows": (lambda x: lax.cummax(x, 1), np.where(TALL > 3, np.nan, TALL)),
    "cummin of columns, backwards": (lambda x: lax.cummin(x, 0, reverse=True), TALL),
    "cumsum of a few rows": (lambda x: lax.cumsum(x + 1, 1, reverse=True), I[:3]),
    "cummax of equal rows": (lambda x: lax.cummax(jnp.broadcast_to(x, (2, 300)), 1), TALL[:300, 0]),
    "masks that two loops share": (
        lambda x: lax.cummax(jnp.hstack([jnp.tile(y, (3, 1)) for y in (x, x[::-1] * 2)]), 1),
        random(5000),
    ),
    "cumprod": (lambda x: lax.cumprod(x, 1), X),
    "cumsum of a concatenation": (lambda x: jnp.cumsum(jnp.pad(x, [(0, 0), (1, 0)]), 1), I),
    "one long cummax": (lax.cummax, random(100_000)),
    "one of a prime length": (lambda x: lax.cummin(x, reverse=True), random(100_003)),
}


def linear_recurrence(a, b, reverse=False):
    step = lambda h, x: (x[0] * h + x[1], h)
    return lax.scan(step, jnp.zeros(a.shape[1:], a.dtype), (a / 4, b), reverse=reverse)


def selective_scan(u, dt, a, b, c):
    def step(h, x):
        u, dt, b, c = x
        h = jnp.exp(-abs(dt[:, None] * a)) * h + (dt * u)[:, None] * b
        return h, (h * c).sum(1)

    return lax.scan(step, jnp.zeros(a.shape), (u, dt / 9, b, c))


def lorenz(start):
    def step(state, _):
        x, y, z = state
        return (state + 1e-3 * jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]),) * 2

    return lax.scan(step, start, length=50)


def newton(a):
    return lax.while_loop(lambda x: abs(x * x - a).max() > 1e-4, lambda x: (x + a / x) / 2, a + 1)


def conjugate_gradients(a, b):
    return jax.scipy.sparse.linalg.cg(a @ a.T / 50 + jnp.eye(len(b)), b, tol=1e-7)[0]


def branching(x, count):
    trip = lambda i, x: lax.cond(i % 3 == 0, lambda: x + 1, lambda: x / 2)
    return lax.fori_loop(0, count, trip, x)


def mixing(x):
    return lax.fori_loop(
        0, 20, lambda i, x: jnp.cos(x) / 2 + jnp.roll(x, 1) / 4 - x.mean() / (i + 9), x
    )


def exchanging(x):
    """Each carry is read after the other has been computed."""
    step = lambda c, row: ((c[1] + row, c[0] - c[1] / 2), c[0] > 0)
    return lax.scan(step, (x[0], x[1]), x[:9])


def flags(x):
    """As an adaptive solver carries them."""

    def trip(state):
        x, y, steps, is_good, was_good, rejected = state
        return y, x / 2, steps + 1, x.max() < 1, is_good, rejected + was_good

    return lax.while_loop(lambda s: ~s[4] & (s[2] < 9), trip, (x, x * 3, 0, x[0] > 9, x[1] > 9, 0))


def forgetting(x, count):
    """Two carries get the same value on every trip, so only the first trip sees their start."""
    trip = lambda _, c: (c[0] + c[1] * c[2], jnp.zeros_like(x), x[::-1] + 1)
    return lax.fori_loop(0, count, trip, (x, x + 2, x * 3))


def counting(h, counts):
    """Every part of `h` needs the element that the same trip updates."""
    trip = lambda i, c: (c[0] + c[1][i], c[1].at[i].set(c[1][i] + 1))
    return lax.fori_loop(0, len(counts), trip, (h, counts * 2))


def fibonacci(x, count):
    return lax.fori_loop(0, count, lambda _, c: (c[1], c[0] + c[1]), (x, x * 2))


LOOPS = {
    "a linear recurrence": (linear_recurrence, WIDE[:, :300].T.copy(), TALL[:300]),
    "a wide one, backwards": (lambda a: linear_recurrence(a, a, True), WIDE),
    "one of scalars": (linear_recurrence, TALL[:300, 0], TALL[:300, 1]),
    "one of bfloat16": (linear_recurrence, X.astype(jnp.bfloat16), Y.astype(jnp.bfloat16)),
    "a selective scan": (selective_scan, X, Y, random((53, 16)), X[:, :16], Y[:, :16]),
    "Lorenz": (lorenz, ROW[:3]),
    "a batch of Lorenz": (lambda x: jax.vmap(lorenz)(x)[0], TALL[:500, :3]),
    "Newton": (newton, abs(ROW)),
    "conjugate gradients": (conjugate_gradients, X[:20, :20], ROW[:20]),
    "branches, and unknown trips": (branching, ROW, np.int32(11)),
    "no trips": (branching, ROW, np.int32(-1)),
    "elements that meet": (mixing, random(64)),
    "carries that forget": (lambda x: forgetting(x, 3), ROW),
    "carries that forget, in unknown trips": (forgetting, ROW, np.int32(3)),
    "carries that would forget, in no trips": (forgetting, ROW, np.int32(0)),
    "an update that all parts read": (counting, WIDE[0], ROW[:5]),
    "a carry that is handed on": (fibonacci, ROW, np.int32(7)),
    "constant outputs": (lambda x: lax.scan(lambda s, _: (s / 2 + 1, (1.0, x)), x, length=9), ROW),
    "two carries of one value": (
        lambda x: lax.scan(lambda c, row: ((c[0] * c[1] + row,) * 2, c[1]), (x[0], x[1]), x[:4]),
        X,
    ),
    "many flags": (flags, ROW),
    "carries that swap": (exchanging, X),
}
PROGRAMS = ARITHMETIC | MOVES | COMBINING | LOOPS
