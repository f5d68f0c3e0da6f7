"""The short idioms of `select/`, with one part at a time made something else."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from support import random
from support.guards import each, near_misses, same

SQUARE = 4, 4
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 1, 2])


def affine(x, w, b, *, view=same, dtype="float32", result="float32", product=jnp.matmul):
    y = view(product(x.astype(dtype), w.astype(dtype), preferred_element_type=result))
    return y + b.astype(result)


test_affine = near_misses(
    affine,
    "Addmm",
    [SQUARE, SQUARE, (4,)],
    each(
        view=[jnp.transpose, lambda y: y[:2], lambda y: jnp.broadcast_to(y, (2, 4, 4))],
        dtype=["bfloat16"],
        product=[lambda x, w, **how: jnp.matmul(jnp.stack([x, -x]), jnp.stack([w, w.T]), **how)],
    )
    + [{"dtype": "int8", "result": "int32"}],
)


def nan_to_num(x, y, *, is_nan=lambda x, y: x != x, top=lambda x, y: x, bottom=-np.inf, zero=0.0):
    x = jnp.where(is_nan(x, y), zero, x)
    x = jnp.where(top(x, y) == np.inf, 7.0, x)
    return jnp.where(x == bottom, -7.0, x)


test_nan_to_num = near_misses(
    nan_to_num,
    "NanToNum",
    [SPECIAL, SPECIAL[::-1].copy()],
    each(
        is_nan=[lambda x, y: x == x, lambda x, y: x != y, lambda x, y: y != y],
        top=[lambda x, y: y],
        bottom=[2.0],
        zero=[np.inf, SPECIAL],
    ),
)


def accumulated(a, b, c, *, outer=jnp.multiply, dtype="float32", inner=jnp.multiply):
    a, b, c = ((x * 9).astype(dtype) for x in (a, b, c))
    return a + outer(3, inner(b, c))


test_accumulated = near_misses(
    accumulated,
    "Addcmul",
    [SQUARE] * 3,
    each(outer=[jnp.divide], inner=[jnp.maximum], dtype=["int32", "uint16"])
    + [{"dtype": "int32", "outer": lambda _, x: x, "inner": lambda b, c: lax.div(b, c | 1)}],
)


def rotation(x, *, up=5, down=27, shift=lax.shift_right_logical, dtype="int32"):
    x = x.astype(dtype)
    return x << up | shift(x, jnp.asarray(down, dtype))


test_rotation = near_misses(
    rotation,
    "Addcmul",
    [random((40,), "int32")],
    each(down=[20], shift=[lax.shift_right_arithmetic], dtype=["int16"])
    + [{"up": 32, "down": 0}, {"up": 33, "down": -1}],
)


def keyed(x, a, b, *, inner=jnp.add, dtype="int32"):
    x, a, b = (each.astype(dtype) for each in (x, a, b))
    return inner(x, a) + b


test_keyed = near_misses(
    keyed,
    "Add",
    [np.int32([1, 2, 3]), np.int32(1 << 30), np.int32(-1 << 30)],
    each(inner=[jnp.multiply], dtype=["float32"]),
)


def wrapped_index(i, *, length=5, low=0, test=lambda i: i < 0, dtype="int32"):
    i = i.astype(dtype)
    return jnp.minimum(jnp.maximum(jnp.where(test(i), i + length, i), low), 4)


test_wrapped_index = near_misses(
    wrapped_index,
    "RemainderTensorTensor",
    [np.arange(-9, 9, dtype="int32")],
    each(length=[6], low=[1], test=[lambda i: i < 1], dtype=["int8", "float32"]),
)


def line(a, b, *, count=1 << 18, weight=same, last=lambda b: b[None], dtype="float32"):
    a, b = a.astype(dtype), b.astype(dtype)
    step = lax.iota(dtype, count - 1) / (count - 1)
    return jnp.concatenate([a * (1 - step) + b * weight(step), last(b)])


test_line = near_misses(
    line,
    "ScatterNdUpdate",
    [np.float32(-1), np.float32(3)],
    each(
        weight=[jnp.square], last=[lambda b: -b[None], lambda b: jnp.stack([b, b])], count=[262147]
    ),
)


def one_hot(y, x, *, classes=lambda: jnp.arange(4), labels=lambda y: y[:, None], on=lambda x: 1.0):
    return jnp.where(labels(y) == classes(), on(x), 0)


test_one_hot = near_misses(
    one_hot,
    "OneHot",
    [np.int32([1, -1, 3, 4]), SQUARE],
    each(
        classes=[
            lambda: jnp.arange(5)[1:],
            lambda: jnp.arange(8)[::2],
            lambda: jnp.asarray([0, 2, 1, 3]),
            lambda: jnp.arange(16).reshape(4, 4),
        ],
        labels=[same, lambda y: y + y[:, None]],
        on=[same, lambda x: np.int8(1)],
    )
    + [
        {"labels": lambda y: y[:, None] / 2, "classes": lambda: jnp.arange(4.0)},
        {
            "labels": lambda y: y[:, None].astype("int8"),
            "classes": lambda: jnp.arange(300).astype("int8"),
        },
    ],
)


def embedding_gradient(y, g, *, start=0, dtype="float32", at=same, outer=()):
    updates = jnp.broadcast_to((g * 9).astype(dtype), (*outer, *g.shape))
    return jnp.full((*outer, 5, 4), start, dtype).at[at(y)].add(updates)


test_embedding_gradient = near_misses(
    embedding_gradient,
    "EmbeddingDenseBackward",
    [np.int32([1, 1, 3, 4]), SQUARE],
    each(start=[1], dtype=["int32"]) + [{"outer": (2,), "at": lambda y: (slice(None), y)}],
)


def interior(u, x, *, top=lambda u: u[:1], left=lambda u: u[1:, :1], view=same):
    u = view(u)
    return jnp.concatenate([top(u), jnp.concatenate([left(u), x], 1)])


test_interior = near_misses(
    interior,
    "InplaceCopy",
    [SQUARE, (3, 3)],
    each(top=[lambda u: u[1:2]], left=[lambda u: u[:3, :1]], view=[jnp.transpose]),
)


def dequantised(x, w, z, s, *, codes=same, wide="int32", shift=jnp.subtract, scale=jnp.multiply):
    shifted = shift(codes(w).astype(wide), z.astype(wide))
    return x @ scale(shifted.astype(x.dtype), s)


test_dequantised = near_misses(
    dequantised,
    "WeightQuantBatchMatmulV2",
    [
        random((3, 40), "bfloat16") / np.asarray(8, "bfloat16"),
        random((40, 8), "int8"),
        random((8,), "int8", 1),
        np.full(8, 1 / 64, "bfloat16"),
    ],
    each(
        codes=[lambda w: w.astype("uint8"), lambda w: w.astype("int16") * 3],
        wide=["int8", "uint32"],
        shift=[lambda w, z: z - w, jnp.maximum, lambda w, z: w - z - z, jnp.multiply],
        scale=[lambda w, s: s / (w + 0.5), lambda w, s: w * s - 1, lambda w, s: w / 64 + s],
    ),
    tol=4e-2,
)


def scaled_sums(
    a, b, r, c, *, view=same, dtype="float32", scale=jnp.multiply, by=lambda r, c: r * c
):
    sums = view(jnp.matmul(a, b, preferred_element_type="int32")).astype(dtype)
    return scale(sums.astype("float32"), by(r[:, None], c)).astype("bfloat16")


test_scaled_sums = near_misses(
    scaled_sums,
    "QuantMatmulV5",
    [random(SQUARE, "int8"), random(SQUARE, "int8", 1), (4,), (4,)],
    each(
        view=[jnp.transpose, lambda y: jnp.broadcast_to(y[0], SQUARE), lambda y: y >> 3],
        dtype=["int8"],
        scale=[lambda y, s: s * 1e4 / y, jnp.add],
        by=[jnp.add, lambda r, c: (r * c).T, lambda r, c: r * c * (r + c)],
    ),
    tol=2e-2,
)


def integer_product(
    a, b, *, left=same, right=same, dtype="int32", result="int32", depth=8, batch=()
):
    a, b = jnp.resize(a, (*batch, 3, depth)), jnp.resize(b, (*batch, depth, 2))
    sums = jnp.matmul(left(a).astype(dtype), right(b).astype(dtype), preferred_element_type=result)
    return (sums * 0.5).astype("bfloat16")


test_integer_product = near_misses(
    integer_product,
    "QuantMatmulV5",
    [random((17,), "int8"), random((19,), "int8", 1)],
    each(
        left=[lambda a: a.astype("uint8"), lambda a: a.astype("int32") - 3],
        right=[lambda b: b.astype("uint8")],
        depth=[1, 65536],
        batch=[(2,)],
    )
    + [{"dtype": "bfloat16", "result": "float32", "left": lambda a: a * jnp.bfloat16(0.5)}],
    tol=1e-2,
)


def unpacked(
    x, p, q, z, *, pair=lambda p, q: (p & 15, p >> 4), axis=-1, view=same, zero=lambda z: 8
):
    w = view(jnp.stack(pair(p, q), axis).reshape(8, -1))
    return x[:, : len(w)] @ (w.astype(x.dtype) - zero(z))


test_unpacked = near_misses(
    unpacked,
    "WeightQuantBatchMatmulV2",
    [
        random((3, 8), "bfloat16") / np.asarray(8, "bfloat16"),
        *(random((8, 8), "uint8", seed) for seed in range(2)),
        np.asarray(0.3, "bfloat16"),
    ],
    each(
        pair=[
            lambda p, q: (p >> 4, p & 15),
            lambda p, q: (p & 15, q >> 4),
            lambda p, q: (p & 15, p.T >> 4),
            lambda p, q: (p & 15, p[::-1] >> 4),
            lambda p, q: (p & 7, p >> 4),
            lambda p, q: (p[:, :6] & 15, p[:, :6] >> 4),
            lambda p, q: (p.astype("int16") * 3 & 15, p.astype("int16") * 3 >> 4 & 15),
            lambda p, q: ((p / 2).astype("uint8") & 15, p >> 4),
        ],
        axis=[0, 1],
        view=[lambda w: w[:4], lambda w: w[:, :8], lambda w: w.reshape(16, 8).T],
        zero=[same],
    ),
    tol=4e-2,
)


def of_int4(x, w, *, columns=8, rows=3, dtype="bfloat16"):
    x, w = jnp.resize(x, (rows, 10)).astype(dtype), jnp.resize(w, (10, columns)).astype("int4")
    return jnp.matmul(x, w.astype("bfloat16"), preferred_element_type="bfloat16")


test_int4 = near_misses(
    of_int4,
    "WeightQuantBatchMatmulV2",
    [random((7,)).round(), random((23,), "int8") >> 4],
    each(columns=[10, 32772], rows=[257], dtype=["float32"]),
)
