"""Programs that, between them, call every operator that has a record."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jax_npu._src.aclnn import aclnn
from jax_npu._src.check.case import Case
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.target import OPERATORS

FLOATS = ("float32", "float16", "bfloat16")
REALS = (*FLOATS, "float64")
SIGNED = ("int32", "int8", "int16", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*REALS, *INTEGERS)
ALL = (*NUMBERS, "bool", "complex64")
WIDE = ("float32", "float64")

# No axis is a multiple of a card's 32-byte block, and there is work for several of its cores.
MATRIX, ROW, CUBE = (67, 131), (131,), (5, 19, 37)
IMAGES = (2, 6, 13, 11)

Function = Callable[..., Any]


def _on(
    dtypes: Sequence[str], title: str, function: Function, *shapes: tuple[int, ...], **options: Any
) -> list[Case]:
    return [Case(title, function, dtype, shapes, **options) for dtype in dtypes]


def _of_records() -> Iterator[list[Case]]:
    """The function that an operator computes, on every type of the kinds that it takes."""
    for spec in OPERATORS.values():
        if spec.computes:
            dtypes = REALS * spec.accepts(F32) + INTEGERS * spec.accepts(I32) or ("bool",)
            function, title = operator.attrgetter(spec.computes)(jax), spec.computes.split(".")[-1]
            yield _on(dtypes, title, function, *[MATRIX] * spec.parameters.count("In"), edges=True)


def _elementwise() -> Iterator[list[Case]]:
    for name in ("div", "shift_right_logical"):
        yield _on(INTEGERS, name, getattr(lax, name), MATRIX, MATRIX, edges=True)
    yield _on(("int8",), "shift_left of many", lax.shift_left, *[(301, 1031)] * 2, edges=True)
    yield _on(("bool",), "bitwise_xor", lax.bitwise_xor, MATRIX, MATRIX, edges=True)
    yield _on(REALS, "round", lambda x: jnp.round(x * 4), MATRIX, edges=True)
    yield _on(FLOATS, "sums of products", lambda a, b: a - a * b + a / (abs(b) + 1), MATRIX, ROW)
    yield _on(
        ALL, "select", lambda a, b: jnp.where(jnp.tri(*MATRIX, dtype=bool), a, b), MATRIX, ROW
    )
    yield _on((*NUMBERS, "bool"), "convert", _conversions, MATRIX, edges=True)
    yield _on(("complex64",), "complex", lambda a, b: abs(jnp.exp(a * b / 8) / b), MATRIX, ROW)


def _conversions(x: jax.Array) -> list[jax.Array]:
    return [x.astype(dtype) for dtype in (*NUMBERS, "bool")]


def _chains() -> Iterator[list[Case]]:
    """A card gives a lone op to its library. These reach each instruction of its fused kernels."""
    words = ("int32", "uint32")

    def arithmetic(a: jax.Array, b: jax.Array) -> Any:
        return -a * b, abs(a) - b, jnp.maximum(a, b), jnp.minimum(a, b), a < b, a <= b, a != b

    def functions(x: jax.Array) -> Any:
        names = ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "is_finite")
        return [getattr(lax, name)(x) for name in names]

    def conversions(x: jax.Array) -> Any:
        return [x.astype(dtype) for dtype in (*FLOATS, "int32", "bool")]

    def bits(a: jax.Array, b: jax.Array) -> Any:
        return (a >> 7 | a << 25) ^ (~b & a)

    def rows(x: jax.Array) -> Any:
        return (x + x).sum(1), x.max(1), x.min(1), (x > 2).any(1)

    yield _on((*FLOATS, *words), "chain of arithmetic", arithmetic, MATRIX, MATRIX, edges=True)
    yield _on(FLOATS, "chain of functions", functions, MATRIX, edges=True)
    yield _on((*FLOATS, "int32"), "chain of conversions", conversions, MATRIX, edges=True)
    yield _on(words, "chain of bits", bits, MATRIX, MATRIX, edges=True)
    yield _on(("float32", "int32"), "chain of row reductions", rows, MATRIX)


def _extremes(x: jax.Array) -> jax.Array:
    """Returns rows of the shape of `x`, each with numbers from both ends of the type's range."""
    limits = jnp.finfo(x.dtype)
    sizes = [limits.max, limits.max / 2, limits.max**0.5, 2**limits.nmant + 1, 501, 89]
    sizes += [1 - limits.epsneg, limits.eps, limits.tiny * 4]
    numbers = jnp.array([sign * float(size) for size in sizes for sign in (1, -1)], x.dtype)
    return numbers[(abs(x) * 64).astype("int32") % len(numbers)]


def _disabled_in_torch() -> Iterator[list[Case]]:
    """torch_npu turns off PyTorch's tests of these on real cards, and does not say why."""
    names = ("erf", "log", "log1p", "sqrt", "rsqrt", "tanh", "floor")
    functions = {name: getattr(lax, name) for name in names} | {"silu": jax.nn.silu}
    for name in ("min", "argmin"):
        functions[name] = functools.partial(getattr(jnp, name), axis=1)
    for name, function in functions.items():
        on_extremes = lambda x, function=function: function(_extremes(x))
        yield _on(FLOATS, f"{name} of extreme values", on_extremes, (2048, 3))
    ties = lambda x: [jnp.argmin(jnp.sign(x), axis) for axis in (0, 1, None)]
    yield _on((*FLOATS, "int32"), "argmin of ties", ties, MATRIX)


def _indices(count: int, limit: int) -> jax.Array:
    return jnp.arange(count, dtype="int32") * 7 % limit


def _movement() -> Iterator[list[Case]]:
    yield _on(ALL, "transpose", lambda x: x.transpose(2, 0, 1)[3::2], CUBE)
    yield _on(ALL, "broadcast", lambda x: jnp.broadcast_to(x[:, None], (131, 9)), ROW)
    yield _on(ALL, "reverse", lambda x: x[::-1, :, ::-1], CUBE)
    yield _on(ALL, "concatenate", lambda a, b: jnp.vstack([a, b]), MATRIX, ROW)
    yield _on(ALL, "gather", lambda x: x[_indices(40, 67)], MATRIX)
    yield _on(ALL, "scatter", lambda x, y: x.at[:, _indices(9, 131)].set(y), MATRIX, (67, 9))
    yield _on(
        ("float32", "int32"),
        "scatter-add",
        lambda x, y: x.at[_indices(99, 67)].add(y),
        MATRIX,
        (99, 131),
    )
    yield _on(("int32", "int64"), "iota", lambda x: x + jnp.arange(x.size, dtype=x.dtype), (16411,))
    yield _on(
        ("int32",),
        "index",
        lambda x, i: (x[i % 150 - 75], x[:9][i[0]], x.at[:, i[1]].set(7)),
        MATRIX,
        ROW,
    )
    yield _on(
        ("int32", "int64"),
        "one_hot",
        lambda x: jax.nn.one_hot(x % 12 - 1, 10, dtype="float32"),
        ROW,
    )


def _reductions() -> Iterator[list[Case]]:
    for name in ("max", "min", "argmax", "argmin"):
        function = functools.partial(getattr(jnp, name), axis=1)
        yield _on((*NUMBERS, "bool"), f"{name} of rows", function, MATRIX)
        # On larger arrays XLA:CPU itself loses NaN.
        yield _on(REALS, f"{name} of edge values", function, (41, 3), edges=True)
    yield _on(NUMBERS, "sum", lambda x: x.sum((0, 2)), CUBE)
    yield _on(NUMBERS, "product", lambda x: x.prod(0), CUBE)
    yield _on(
        (*WIDE, *SIGNED),
        "cumsum",
        lambda x: (lax.cumsum(x, 1), lax.cumsum(x, 0, reverse=True)),
        MATRIX,
    )
    yield _on((*WIDE, *SIGNED), "cumprod", lambda x: lax.cumprod(x, 1), CUBE)
    yield _on(
        NUMBERS,
        "cummax and cummin",
        lambda x: (lax.cummax(x, 1), lax.cummin(x, 0)),
        MATRIX,
        edges=True,
    )
    yield _on(NUMBERS, "sort", lambda x: (jnp.sort(x), jnp.argsort(x)), MATRIX, edges=True)
    yield _on((*FLOATS, "int32"), "top_k", lambda x: lax.top_k(x, 5), (7, 1031))
    yield _on(FLOATS[:1], "top_k of long rows", lambda x: lax.top_k(x, 50), (33, 128256))


def _with_gradients(function: Function) -> Function:
    def both(*inputs: jax.Array) -> Any:
        result, pull_back = jax.vjp(function, *inputs)
        # Any cotangent will do that varies from element to element and is exact in every type.
        cotangent = (_indices(result.size, 5) - 2).reshape(result.shape).astype(result.dtype) / 4
        return result, pull_back(cotangent)

    return both


def _pool(initial: float, combine: Function) -> Function:
    return lambda x: lax.reduce_window(x, initial, combine, (1, 1, 3, 3), (1, 1, 2, 2), "VALID")


def _layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * scale + bias


def _rms_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * scale


def _rotary(x: jax.Array) -> jax.Array:
    angles = _indices(19 * 32, 11).reshape(19, 1, 32).astype(x.dtype) / 8
    return x * (1 - angles) + jnp.concatenate([-x[..., 16:], x[..., :16]], -1) * angles


def _attention(q: jax.Array, k: jax.Array, v: jax.Array, shown: Any = True, bias: Any = 0) -> Any:
    """JAX's own asks for a product of float16 that XLA:CPU lacks on some processors."""
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type="float32") * 0.2 + bias
    weights = jax.nn.softmax(jnp.where(shown, scores, -1e30)).astype(v.dtype)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def _causal(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return _attention(q, k, v, jnp.tri(q.shape[1], dtype=bool))


def _bias(length: int, dtype: Any) -> jax.Array:
    return _indices(length * length, 5).reshape(1, 1, length, length).astype(dtype) / 4


def _networks() -> Iterator[list[Case]]:
    layers: list[tuple[str, Function, list[tuple[int, ...]]]] = [
        ("matmul", jnp.matmul, [MATRIX, (131, 45)]),
        ("batched matmul", jnp.matmul, [CUBE, (5, 37, 21)]),
        ("matmul with bias", lambda x, w, b: x @ w + b, [(45, 67), MATRIX, ROW]),
        ("convolution", lambda x, w: lax.conv(x, w, (2, 1), "SAME"), [IMAGES, (4, 6, 3, 3)]),
        ("max pool", _pool(-jnp.inf, lax.max), [IMAGES]),
        ("sum pool", _pool(0.0, lax.add), [IMAGES]),
        ("embedding", lambda table: table[_indices(99, 67)], [MATRIX]),
        ("softmax", jax.nn.softmax, [MATRIX]),
        ("log_softmax", jax.nn.log_softmax, [MATRIX]),
        ("layer norm", _layer_norm, [MATRIX, ROW, ROW]),
        ("RMS norm", _rms_norm, [MATRIX, ROW]),
        ("gelu", jax.nn.gelu, [MATRIX]),
        ("exact gelu", functools.partial(jax.nn.gelu, approximate=False), [MATRIX]),
        ("silu", jax.nn.silu, [MATRIX]),
        ("SwiGLU", lambda x: jax.nn.silu(x[:, :96]) * x[:, 96:], [(67, 192)]),
        ("add and RMS norm", lambda x, y, w: _rms_norm(x + y, w), [MATRIX, MATRIX, ROW]),
        ("rotary embedding", _rotary, [(2, 19, 3, 32)]),
        ("causal attention", _causal, [(2, 37, 4, 32), *[(2, 37, 2, 32)] * 2]),
        ("decoding", _attention, [(2, 1, 4, 32), *[(2, 37, 2, 32)] * 2]),
        ("attention with dropout", _with_dropout, [(2, 3, 40, 32)] * 3),
        ("attention with ragged dropout", _with_dropout, [(2, 3, 37, 32)] * 3),
    ]
    for title, function, shapes in layers:
        # XLA:CPU rounds each step of these to the type, and the card's operators only the last.
        yield _on(FLOATS, title, function, *shapes, slack=4)
        yield _on(FLOATS[:1], f"{title}, with gradients", _with_gradients(function), *shapes)
    # Only 16 bits need the operator that adds its bias after the scale.
    biased = _with_gradients(lambda q, k, v: _attention(q, k, v, bias=_bias(37, q.dtype)))
    yield _on(("bfloat16",), "attention with a bias", biased, *[(2, 37, 4, 32)] * 3, slack=4)
    fast = functools.partial(jnp.matmul, precision="default")
    yield _on(FLOATS[:1], "matmul in HF32", fast, MATRIX, (131, 45), slack=400)


def _with_dropout(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    weights = jax.nn.softmax(q @ k.mT / 8)
    return (
        jnp.where(jax.random.bernoulli(jax.random.key(0), 0.75, weights.shape), weights / 0.75, 0)
        @ v
    )


def _serving() -> Iterator[list[Case]]:
    def decode(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        lengths = jnp.array([70, 1]) + (q[:, 0, 0, 0] > 0)
        return _attention(q, k, v, (jnp.arange(96) < lengths[:, None])[:, None, None])

    def paged(q: jax.Array, *pools: jax.Array) -> jax.Array:
        table = (_indices(6, 5).reshape(2, 3) + (q[0, 0, 0, 0] > 0)) % 5
        return decode(q, *(x[table].reshape(2, 96, 2, 32) for x in pools))

    def of_bytes(q: jax.Array, k: jax.Array, v: jax.Array, scales: jax.Array) -> jax.Array:
        codes = ((x * 16).astype("int8") for x in (k, v))
        return decode(q, *(x.astype(q.dtype) * (scales / 16) for x in codes))

    def merged(q: jax.Array, k: jax.Array, *v: jax.Array) -> jax.Array:
        scores = [q @ x.mT / 8 for x in k]
        greatest = jnp.maximum(*(x.max(-1, keepdims=True) for x in scores))
        a, b = (jnp.exp(x - greatest) for x in scores)
        return (a @ v[0] + b @ v[1]) / (a.sum(-1, keepdims=True) + b.sum(-1, keepdims=True))

    halves, q, cache = FLOATS[1:], (2, 1, 4, 32), (2, 96, 2, 32)
    yield _on(halves, "paged decoding", paged, q, *[(5, 32, 2, 32)] * 2, slack=4)
    yield _on(halves, "decoding from int8", of_bytes, q, cache, cache, (2, 96, 2, 1), slack=4)
    shapes = (2, 3, 1, 32), (2, 2, 3, 37, 32), *[(2, 3, 37, 32)] * 2
    yield _on(halves, "decoding from two caches", merged, *shapes, slack=4)


def _cross_entropy(logits: jax.Array) -> jax.Array:
    rows, classes = logits.shape
    return jax.nn.logsumexp(logits, -1) - logits[jnp.arange(rows), _indices(rows, classes)]


def _adam_w(p: jax.Array, m: jax.Array, root: jax.Array, g: jax.Array) -> Any:
    step = 2 + (p[0, 0] > 0).astype(p.dtype)
    m, v = 0.9 * m + 0.1 * g, 0.99 * (abs(root) + 1) + 0.01 * g**2
    update = m / (1 - 0.9**step) / (jnp.sqrt(v / (1 - 0.99**step)) + 1e-2)
    return p - 0.5 * (update + 0.1 * p), m, v


def _training() -> Iterator[list[Case]]:
    yield _on(FLOATS, "cross entropy", _cross_entropy, MATRIX, slack=4)
    yield _on(FLOATS[:1], "cross entropy, with gradients", _with_gradients(_cross_entropy), MATRIX)
    yield _on(FLOATS[:1], "AdamW", _adam_w, *[MATRIX] * 4)


def _by_name(x: jax.Array, rows: jax.Array) -> jax.Array:
    reference = lambda x, _, at, rows: x.at[at].set(rows)
    copy = aclnn("aclnnInplaceIndexCopy", x, input_output_aliases={0: 0}, reference=reference)
    return copy(x, 0, 3 * jnp.arange(len(rows), dtype="int32"), rows)


def _top_k_by_name(x: jax.Array) -> jax.Array:
    results = [jax.ShapeDtypeStruct((len(x), 9), dtype) for dtype in (x.dtype, "int64")]
    reference = lambda x, k, *_: [
        each.astype(of.dtype) for each, of in zip(lax.top_k(x, k), results)
    ]
    return aclnn("aclnnTopk", results, reference=reference)(x, 9, 1, True, True)[0]


def _users_calls() -> Iterator[list[Case]]:
    yield _on(FLOATS[:1], "aclnnTopk called by name", _top_k_by_name, MATRIX)
    yield _on(FLOATS, "an operator called by name", _by_name, MATRIX, (9, MATRIX[1]))


def _special_products() -> Iterator[list[Case]]:
    def experts(x: jax.Array, w: jax.Array) -> jax.Array:
        return lax.ragged_dot(x, w, _indices(5, 30))  # One is empty, and the last is cut short.

    def few_experts(x: jax.Array, w: jax.Array) -> jax.Array:
        return lax.ragged_dot(x, w, _indices(5, 11))  # The last rows have none.

    def experts_of_bytes(x: jax.Array, w: jax.Array) -> jax.Array:
        return lax.ragged_dot(x, (w * 16).astype("int8").astype(x.dtype) / 512, _indices(5, 3))

    def of_bytes(a: jax.Array, b: jax.Array) -> Any:
        sums = functools.partial(jnp.matmul, preferred_element_type="int32")
        rows, columns = (_indices(n, 9).astype("float32") / 64 for n in (len(a), b.shape[1]))
        return sums(a, b), (sums(~a, b) * rows[:, None] * columns).astype("bfloat16")

    def of_weights(x: jax.Array, w: jax.Array, scale: jax.Array, dtype: str) -> jax.Array:
        groups = jnp.clip(w * 4, -8, 7).astype(dtype).astype(x.dtype).reshape(4, 32, -1)
        return x @ ((groups - 1) * (scale / 64)).reshape(w.shape)

    for title, function in (("ragged_dot", experts), ("ragged_dot with idle rows", few_experts)):
        yield _on(FLOATS, title, _with_gradients(function), MATRIX, (5, 131, 45))
    yield _on(FLOATS[1:], "int8 experts", experts_of_bytes, (9, 2048), (5, 2048, 2048))
    yield _on(("int8",), "quantised matmul", of_bytes, MATRIX, (131, 45))
    for dtype in ("int8", "int4"):
        product, shapes = functools.partial(of_weights, dtype=dtype), ((7, 128), (128, 72))
        yield _on(FLOATS[1:], f"{dtype} weights", product, *shapes, (4, 1, 72))


def _positive_definite(x: jax.Array) -> jax.Array:
    return x @ x.mT / x.shape[-1] + jnp.eye(x.shape[-2], dtype=x.dtype)


def _linear_algebra() -> Iterator[list[Case]]:
    # The factors are not unique, so each decomposition is multiplied out again.
    def svd(x: jax.Array) -> Any:
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        return s, u * s[..., None, :] @ vt

    solve = functools.partial(jax.scipy.linalg.solve_triangular, lower=True)
    small = 200, 5, 7  # In float64, fewer and larger matrices would go to the host.
    yield _on(WIDE, "cholesky", lambda x: jnp.linalg.cholesky(_positive_definite(x)), small)
    yield _on(WIDE, "triangular solve", lambda x: solve(_positive_definite(x), x), small)
    yield _on(WIDE, "solve", lambda x: jnp.linalg.solve(_positive_definite(x), x), small)
    yield _on(WIDE, "qr", lambda x: jnp.matmul(*jnp.linalg.qr(x.mT)), small)
    yield _on(WIDE, "svd", svd, small)


def _programs() -> Iterator[list[Case]]:
    def halve(x: jax.Array) -> jax.Array:
        return lax.while_loop(lambda x: abs(x).max() > 0.1, lambda x: x / 2, x)

    def recur(x: jax.Array) -> Any:
        return lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], x)

    yield _on(FLOATS[:1], "while", halve, MATRIX)
    yield _on(FLOATS[:1], "scan", recur, MATRIX)
    yield _on(FLOATS[:1], "cond", lambda x: lax.cond(x[0] > 0, jnp.exp, jnp.tanh, x), ROW)
    yield _on(
        ("uint32",), "random bits", lambda x: jax.random.bits(jax.random.key(x[0]), MATRIX), ROW
    )


def all_cases() -> list[Case]:
    families = [_of_records, _elementwise, _chains, _movement, _reductions, _disabled_in_torch]
    families += [_networks, _serving, _training, _special_products, _linear_algebra]
    families += [_programs, _users_calls]
    return [case for family in families for cases in family() for case in cases]
