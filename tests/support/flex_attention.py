"""Programs of attention that the vendor's operator declines, and what their tests share."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import bfloat16, float16, float32

from jax_npu._src import compiler
from support import QUICK_CPU
from support.accuracy import assert_accurate
from xla_lowering import pipeline
from xla_lowering.codegen import attention
from xla_lowering.codegen.attention import choice

# With excess precision, XLA:CPU would skip roundings that the program asks for.
_REFERENCE = QUICK_CPU | {"xla_allow_excess_precision": False}
_SPREAD = 2  # Of the scaled products.


def cap(s, limit=5):
    return limit * jnp.tanh(s / limit)


def ahead(s):
    """How far each key is ahead of each query, if both end together."""
    queries, keys = s.shape[-2:]
    return jnp.arange(keys, dtype="i") - jnp.arange(queries, dtype="i")[:, None] - (keys - queries)


def causal(s, fill=-1e30):
    return jnp.where(ahead(s) <= 0, s, fill)


def capped(s):
    return causal(cap(s))


def by_hand(s):
    """Its maximum has no `stop_gradient`."""
    powers = jnp.exp(s - s.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def with_a_sink(s):
    greatest = jnp.maximum(s.max(-1, keepdims=True), 1)
    powers = jnp.exp(s - greatest)
    return powers / (powers.sum(-1, keepdims=True) + jnp.exp(1 - greatest))


@dataclasses.dataclass
class Case:
    score: Callable = capped  # Of the scaled products, and the sides.
    sides: tuple = ()
    lengths: tuple = (96, 96)
    widths: tuple = (32, 32)
    dtype: type = float32
    heads: tuple = (1, 2, 1)  # The batch, the heads of keys, and the queries' for each of those.
    order: str = "bnsd"
    weights: Callable = jax.nn.softmax
    spoil: Callable = lambda q, k, v: None  # It may change them in place.
    keeps_nan: bool = True

    def attend(self, q, k, v, *sides):
        of_queries, of_keys = self.order.replace("s", "q"), self.order.replace("s", "k")
        k, v = (jnp.repeat(x, self.heads[2], self.order.index("n")) for x in (k, v))
        products = jnp.einsum(f"{of_queries},{of_keys}->bnqk", q, k) * q.shape[-1] ** -0.5
        scores = self.score(products, *sides)
        weights = self.weights(scores.astype(jnp.promote_types(scores.dtype, float32)))
        return jnp.einsum(f"bnqk,{of_keys}->{of_queries}", weights.astype(v.dtype), v)

    def with_gradients(self, dy, q, k, v, *sides):
        y, pull_back = jax.vjp(lambda *qkv: self.attend(*qkv, *sides), q, k, v)
        return y, pull_back(dy)

    def shapes(self):
        """Those of the cotangent, the queries, the keys and the values."""
        (batch, heads, group), (queries, keys), (d, e) = self.heads, self.lengths, self.widths
        own = [(heads * group, queries, e), (heads * group, queries, d)]
        own += [(heads, keys, d), (heads, keys, e)]
        return [tuple((batch, *x)["bnsd".index(axis)] for axis in self.order) for x in own]

    def arguments(self):
        rng = np.random.default_rng(0)
        dy, *qkv = (rng.normal(size=shape) for shape in self.shapes())
        qkv[0] *= _SPREAD
        self.spoil(*qkv)
        return [*(x.astype(self.dtype) for x in (dy, *qkv)), *self.sides]

    @property
    def terms(self):
        """A gradient sums a cotangent times a value, and errs as much more as a score is large.

        In 16 bits, the rounding of the result hides that.
        """
        return self.widths[1] ** 0.5 * _SPREAD if self.dtype is float32 else 0

    def check(self):
        assert_as_on_the_cpu(self.with_gradients, self.arguments(), self.keeps_nan, self.terms)


def however_slow():
    """Has a kernel win every contest, so that a test may be small."""
    return mock.patch.object(pipeline, "_planned_seconds", lambda *_: 0)


@contextlib.contextmanager
def afresh():
    """No kernel that was chosen outside is used inside, nor the other way round."""
    choice.fastest.cache_clear()
    yield
    choice.fastest.cache_clear()


@contextlib.contextmanager
def in_the_smallest_tiles():
    with afresh(), mock.patch.object(choice, "_LONGEST", choice.SHORTEST):
        yield


@contextlib.contextmanager
def launched():
    """Collects the kernels of attention that a plan is given."""
    kernels, fastest = set(), attention.fastest

    def recording(*arguments):
        kernels.add(kernel := fastest(*arguments))
        return kernel

    with mock.patch.object(attention, "fastest", recording):
        yield kernels


@contextlib.contextmanager
def compiled():
    """Collects all the kernels of the programs that are run."""
    kernels, backend = [], compiler._for_the_simulator
    recording = lambda more: kernels.extend(more) or backend(more)
    with mock.patch.object(compiler, "_for_the_simulator", recording):
        yield kernels


def _run(fn, platform, arguments):
    program = jax.jit(
        functools.partial(fn), compiler_options=_REFERENCE if platform == "cpu" else None
    )
    return jax.tree.map(np.asarray, program(*jax.device_put(arguments, jax.devices(platform)[0])))


def assert_as_on_the_cpu(fn, arguments, keeps_nan=True, terms=0):
    with jax.enable_x64():
        is_float = lambda x: jnp.issubdtype(x.dtype, jnp.floating)
        exact = _run(fn, "cpu", [x.astype(np.float64) if is_float(x) else x for x in arguments])
    got, cpu = (_run(fn, platform, arguments) for platform in ("npu", "cpu"))
    assert_accurate(got, cpu, exact, keeps_nan=keeps_nan, terms=terms)


def _normal(*shape, dtype=float32):
    return np.random.default_rng(1).normal(size=shape).astype(dtype)


def _window(s):
    return jnp.where((ahead(s) <= 0) & (ahead(s) > -40), cap(s), -jnp.inf)


def _masked(fill):
    return lambda s, keep: jnp.where(keep & (ahead(s) <= 0), cap(s), fill)


def _in_segments(s, ids):
    return jnp.where(ids[:, None, :, None] == ids[:, None, None], capped(s), -1e30)


def _set(name, position, value):
    def spoil(q, k, v):
        {"q": q, "k": k, "v": v}[name][0, 0, position] = value

    return spoil


_LEFT_PADDED = np.arange(160) >= 70  # It leaves the first queries of a causal mask no key.
_LONG = {"lengths": (160, 160)}

CASES = {
    "float32": Case(**_LONG),
    "bfloat16": Case(dtype=bfloat16, lengths=(256, 256), widths=(128, 128)),
    "float16": Case(lambda s: causal(cap(s), -65504.0), dtype=float16, **_LONG),
    "as in Gemma 2": Case(
        dtype=bfloat16, widths=(256, 256), heads=(1, 2, 2), order="bsnd", **_LONG
    ),
    "scores in float32": Case(
        lambda s: capped(s.astype(jnp.promote_types(s.dtype, float32))), dtype=bfloat16
    ),
    "no mask": Case(cap, heads=(2, 1, 3), order="bsnd"),
    "more tasks than cores": Case(heads=(3, 9, 1), lengths=(64, 64), widths=(16, 16)),
    "tails": Case(lengths=(139, 203), dtype=bfloat16),
    "more queries than keys": Case(lengths=(150, 70)),
    "one tile": Case(lengths=(32, 32), heads=(1, 1, 1)),
    "less than a tile": Case(lengths=(5, 11), widths=(20, 7)),
    "few queries": Case(lengths=(3, 200), heads=(1, 2, 2), dtype=bfloat16),
    "narrower values": Case(widths=(80, 48), dtype=bfloat16),
    "a window": Case(_window, lengths=(300, 300), heads=(1, 1, 2)),
    "a constant mask": Case(lambda s: jnp.where(np.tri(160, dtype=bool), cap(s), -1e9), **_LONG),
    "an added mask": Case(
        lambda s: cap(s) + causal(jnp.zeros(s.shape[-2:], s.dtype), -jnp.inf), **_LONG
    ),
    "a fill that competes": Case(lambda s: causal(cap(s), -3.0), **_LONG),
    "a cap after the mask": Case(lambda s: cap(causal(s)), **_LONG),
    "any mask": Case(
        lambda s, keep: jnp.where(keep, cap(s), -1e30), (_normal(1, 1, 100, 75) > 0,), (100, 75)
    ),
    "a mask for each head": Case(
        lambda s, keep: jnp.where(keep, cap(s), -1e30), (np.array([[[True]], [[False]]]),)
    ),
    "segments": Case(
        _in_segments, (np.int32([np.arange(96) // 40, np.arange(96) // 7]),), heads=(2, 1, 1)
    ),
    "a bias": Case(
        lambda s, bias: capped(s + bias), (_normal(2, 96, 96, dtype=bfloat16),), dtype=bfloat16
    ),
    "a transposed bias": Case(lambda s, bias: cap(s) + bias.T, (_normal(96, 96),)),
    "ALiBi": Case(
        lambda s, slopes: causal(cap(s) + slopes * ahead(s), -jnp.inf),
        (np.float32([[[0.5]], [[0.25]]]),),
    ),
    "a traced cap": Case(lambda s, limit: causal(cap(s, limit)), (np.array(4, float32),)),
    "a traced cap in float16": Case(cap, (np.array(4, float16),), dtype=float16),
    "a cap for each query": Case(cap, (abs(_normal(96, 1)) + 1,)),
    "a factor for each score": Case(lambda s, factors: s * factors, (_normal(96, 96),)),
    "a fill from an array": Case(causal, (_normal(96),)),
    "a sigmoid": Case(lambda s: causal(4 * jax.nn.sigmoid(s))),
    "a clip": Case(lambda s: causal(jnp.clip(s, -2, 2))),
    "a square": Case(lambda s: causal(0.1 * s**2)),
    "a softmax by hand": Case(weights=by_hand),
    "a softmax with `where`": Case(cap, weights=lambda s: jax.nn.softmax(s, where=ahead(s) < -9)),
    "a sink": Case(weights=with_a_sink, **_LONG),
    "empty rows are averaged": Case(_masked(-1e30), (_LEFT_PADDED,), **_LONG),
    "empty rows are NaN": Case(_masked(-jnp.inf), (_LEFT_PADDED,), **_LONG),
    "empty rows have a sink": Case(
        _masked(-jnp.inf), (_LEFT_PADDED,), weights=with_a_sink, **_LONG
    ),
    "a NaN query": Case(cap, spoil=_set("q", 3, np.nan), dtype=bfloat16),
    "a masked NaN key": Case(
        _masked(-1e30), (_LEFT_PADDED,), spoil=_set("k", 3, np.nan), keeps_nan=False, **_LONG
    ),
    "huge products": Case(spoil=_set("k", 3, 1e20), dtype=bfloat16),
    "an infinite value in two tiles": Case(cap, lengths=(64, 41), spoil=_set("v", 20, np.inf)),
}
