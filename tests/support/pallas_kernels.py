"""Pallas kernels as people write them. Each takes the function that stands for `pallas_call`."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu

from support import assert_same, npu, random, run_on

F32, BF16, I32 = jnp.float32, jnp.bfloat16, jnp.int32
Shaped, Block = jax.ShapeDtypeStruct, pl.BlockSpec
INTERPRETED = functools.partial(pl.pallas_call, interpret=True)


def like(x):
    return Shaped(x.shape, x.dtype)


class Case(NamedTuple):
    function: Any
    arguments: tuple
    tol: float = 2e-5
    kernels: int = 1

    @property
    def jittable(self):
        return functools.partial(self.function, pl.pallas_call)

    def expected(self):
        reference = functools.partial(self.function, INTERPRETED)
        return run_on(jax.devices("cpu")[0], reference, *self.arguments)

    def check(self):
        """It must match the interpreter, and not fall back on it."""
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "the Pallas kernel.*: (?!fusion is off)")
            actual = run_on(npu(), self.jittable, *self.arguments)
        assert_same(actual, self.expected(), self.tol)


def added(call, x, y):
    def add(x, y, out):
        out[...] = x[...] + y[...]

    return call(add, like(x))(x, y)


def sums_of_halves(call, x, y):
    def add(x, y, out):
        half = len(x) // 2
        for i, left in enumerate([x.at[:half], x.at[half:]]):
            part = out.at[2 * half * i : 2 * half * (i + 1)]
            part[:half], part[half:] = left[...] + y[:half], left[...] + y[half:]

    return call(add, Shaped((2 * len(x),), x.dtype))(x, y)


def counted(call, count=8, **options):
    def write_the_id(out):
        out[pl.program_id(0)] = pl.program_id(0)

    return call(write_the_id, Shaped((count,), I32), grid=(count,), **options)()


def in_quarters(call, x, y, activation=lambda z: z):
    def product(x, y, out):
        out[...] = activation(x[...] @ y[...])

    (m, k), n = x.shape, y.shape[1]
    ins = [Block((m // 2, k), lambda i, j: (i, 0)), Block((k, n // 2), lambda i, j: (0, j))]
    out = Block((m // 2, n // 2), lambda i, j: (i, j))
    return call(product, Shaped((m, n), x.dtype), grid=(2, 2), in_specs=ins, out_specs=out)(x, y)


def summed_product(call, x, y, block=(32, 32, 32), with_scratch=True):
    (m, k), n, (bm, bk, bn) = x.shape, y.shape[1], block

    def product(x, y, out, *scratch):
        (total,) = scratch or (out,)

        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(x[...], y[...], preferred_element_type=F32)

        if scratch:

            @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
            def _():
                out[...] = total[...].astype(out.dtype)

    return call(
        product,
        Shaped((m, n), x.dtype if with_scratch else F32),
        grid=(pl.cdiv(m, bm), pl.cdiv(n, bn), k // bk),
        in_specs=[Block((bm, bk), lambda i, j, k: (i, k)), Block((bk, bn), lambda i, j, k: (k, j))],
        out_specs=Block((bm, bn), lambda i, j, k: (i, j)),
        scratch_shapes=[tpu.VMEM((bm, bn), F32)] * with_scratch,
    )(x, y)


def rms_norm(call, x, gain, rows=8):
    """Its gradient sums that of the gain over the grid."""
    by_rows, whole = Block((rows, x.shape[1]), lambda i: (i, 0)), Block(gain.shape, lambda i: (0,))
    column, grid = Block((rows, 1), lambda i: (i, 0)), (pl.cdiv(len(x), rows),)

    def forward(x, gain, y, scale):
        wide = x[...].astype(F32)
        scale[...] = lax.rsqrt(jnp.mean(wide * wide, axis=1, keepdims=True) + 1e-6)
        y[...] = (wide * scale[...] * gain[...]).astype(y.dtype)

    def backward(x_ref, gain, scale, dy, dx, dgain):
        unit, weighted = x_ref[...] * scale[...], dy[...] * gain[...].astype(F32)
        along = jnp.mean(weighted * unit, axis=1, keepdims=True)
        dx[...] = (scale[...] * (weighted - unit * along)).astype(dx.dtype)
        is_real = pl.program_id(0) * rows + lax.broadcasted_iota(I32, unit.shape, 0) < len(x)

        @pl.when(pl.program_id(0) == 0)
        def _():
            dgain[...] = jnp.zeros_like(dgain)

        dgain[...] += jnp.where(is_real, dy[...] * unit, 0).sum(0)

    def with_scale(x, gain):
        shapes, specs = [like(x), Shaped((len(x), 1), F32)], [by_rows, column]
        y, scale = call(forward, shapes, grid=grid, in_specs=[by_rows, whole], out_specs=specs)(
            x, gain
        )
        return y, (x, gain, scale)

    def gradients(saved, dy):
        shapes, ins = [like(x), Shaped(gain.shape, F32)], [by_rows, whole, column, by_rows]
        dx, dgain = call(backward, shapes, grid=grid, in_specs=ins, out_specs=ins[:2])(*saved, dy)
        return dx, dgain.astype(gain.dtype)

    norm = jax.custom_vjp(lambda x, gain: with_scale(x, gain)[0])
    norm.defvjp(with_scale, gradients)
    return norm(x, gain)


def norm_and_gradients(call, x, gain, dy, **options):
    y, pull = jax.vjp(functools.partial(rms_norm, call, **options), x, gain)
    return y, pull(dy)


def selective_scan(call, x, dt, a, b, c, chunk=None, width=None):
    """Mamba's. The state goes from one chunk of time to the next in scratch."""
    (batch, length, channels), states = x.shape, a.shape[0]
    chunk, width = chunk or length, width or channels

    def scan(x, dt, a, b, c, y, state):
        @pl.when(pl.program_id(2) == 0)
        def _():
            state[...] = jnp.zeros_like(state)

        def advance(t, h):
            step = jax.nn.softplus(dt[t])
            h = jnp.exp(-jnp.abs(a[...]) * step) * h + b[t][:, None] * (step * x[t])
            y[t] = jnp.sum(h * c[t][:, None], axis=0)
            return h

        state[...] = lax.fori_loop(0, chunk, advance, state[...])

    by_channel = Block((None, chunk, width), lambda i, j, t: (i, t, j))
    by_state = Block((None, chunk, states), lambda i, j, t: (i, t, 0))
    rates = Block((states, width), lambda i, j, t: (0, j))
    return call(
        scan,
        like(x),
        grid=(batch, channels // width, length // chunk),
        in_specs=[by_channel, by_channel, rates, by_state, by_state],
        out_specs=by_channel,
        scratch_shapes=[tpu.VMEM((states, width), F32)],
    )(x, dt, a, b, c)


def _online_softmax(q, k, v, first_query, first_key, state):
    total, greatest, weight = state
    scores = jnp.dot(q, k.T, preferred_element_type=F32) * q.shape[1] ** -0.5
    places = [lax.broadcasted_iota(I32, scores.shape, axis) for axis in (0, 1)]
    scores = jnp.where(first_query + places[0] >= first_key + places[1], scores, -1e30)
    raised = jnp.maximum(greatest, scores.max(1, keepdims=True))
    powers, decay = jnp.exp(scores - raised), jnp.exp(greatest - raised)
    total = total * decay + jnp.dot(powers.astype(v.dtype), v, preferred_element_type=F32)
    return total, raised, weight * decay + powers.sum(1, keepdims=True)


def _before_any_key(queries, width):
    return jnp.zeros((queries, width)), jnp.full((queries, 1), -jnp.inf), jnp.zeros((queries, 1))


def attention_in_a_loop(call, q, k, v, block=32):
    """As on a GPU: all of a head's keys are one block, and a loop stops at the diagonal."""
    heads, length, width = q.shape

    def attend(q, k, v, out):
        i = pl.program_id(1)

        def advance(j, state):
            keys = pl.ds(j * block, block)
            return _online_softmax(q[...], k[keys], v[keys], i * block, j * block, state)

        total, _, weight = lax.fori_loop(0, i + 1, advance, _before_any_key(block, width))
        out[...] = (total / weight).astype(out.dtype)

    queries = Block((None, block, width), lambda h, i: (h, i, 0))
    keys = Block((None, length, width), lambda h, i: (h, 0, 0))
    grid, ins = (heads, length // block), [queries, keys, keys]
    return call(attend, like(q), grid=grid, in_specs=ins, out_specs=queries)(q, k, v)


def attention_on_the_grid(call, q, k, v, block=32):
    """As on a TPU: the keys are an axis of the grid, and the statistics lie in scratch."""
    heads, length, width = q.shape

    def attend(q, k, v, out, *state):
        i, j = pl.program_id(1), pl.program_id(2)

        def keep(values):
            for ref, x in zip(state, values):
                ref[...] = x

        pl.when(j == 0)(lambda: keep(_before_any_key(block, width)))

        @pl.when(j <= i)
        def _():
            keep(_online_softmax(q[0], k[0], v[0], i * block, j * block, [x[...] for x in state]))

        @pl.when(j == length // block - 1)
        def _():
            out[0] = (state[0][...] / state[2][...]).astype(out.dtype)

    queries = Block((1, block, width), lambda h, i, j: (h, i, 0))
    keys = Block((1, block, width), lambda h, i, j: (h, j, 0))
    return call(
        attend,
        like(q),
        grid=(heads, length // block, length // block),
        in_specs=[queries, keys, keys],
        out_specs=queries,
        scratch_shapes=[tpu.VMEM((block, n), F32) for n in (width, 1, 1)],
        compiler_params=tpu.CompilerParams(("parallel", "parallel", "arbitrary")),
    )(q, k, v)


def pages(call, table, pool, scatters=False):
    """Scalar prefetch chooses the block of the input, or that of the output."""

    def copy(table, page, out):
        out[...] = page[...] * (1 + table[pl.program_id(0)])

    listed = Block((None, *pool.shape[1:]), lambda i, table: (table[i], 0, 0))
    in_order = Block((None, *pool.shape[1:]), lambda i, table: (i, 0, 0))
    ins, out = (in_order, listed) if scatters else (listed, in_order)
    shape = like(pool) if scatters else Shaped((len(table), *pool.shape[1:]), pool.dtype)
    spec = tpu.PrefetchScalarGridSpec(1, (len(table),), [ins], out)
    return call(copy, shape, grid_spec=spec)(table, pool)


def sums_of_prefixes(call, lengths, x):
    def add_up(lengths, x, out):
        count = jnp.clip(lengths[pl.program_id(0)], 0, x.shape[0])
        out[...] = lax.fori_loop(0, count, lambda t, total: total + x[t], jnp.zeros(x.shape[1]))

    rows = Block((None, *x.shape[1:]), lambda i, _: (i, 0, 0))
    spec = tpu.PrefetchScalarGridSpec(
        1, (len(x),), [rows], Block((None, x.shape[2]), lambda i, _: (i, 0))
    )
    return call(add_up, Shaped(x.shape[::2], F32), grid_spec=spec)(lengths, x)


def updated_cache(call, cache, new, at):
    def write_a_row(_, new, at, out):
        out[at[0]] = new[...]

    return call(write_a_row, like(cache), input_output_aliases={0: 0})(cache, new, at)


def scaled_in_place(call, x, blocks):
    def scale(x, out):
        out[...] = 3 * x[...]

    rows = Block((8, x.shape[1]), lambda i: (i, 0))
    options = {"grid": (blocks,), "in_specs": [rows], "out_specs": rows}
    return call(scale, like(x), input_output_aliases={0: 0}, **options)(x), x


def softmax(call, x, rows=8):
    def normalise(x, out):
        out[...] = jax.nn.softmax(x[...], axis=-1)

    spec = Block((rows, x.shape[1]), lambda i: (i, 0))
    return call(normalise, like(x), grid=(pl.cdiv(len(x), rows),), in_specs=[spec], out_specs=spec)(
        x
    )


def by_its_own_slices(call, x, size=64):
    """As in Triton: no BlockSpec, and each program finds its part."""

    def square(x, out):
        part = pl.ds(pl.program_id(0) * size, size)
        out[part] = x[part] ** 2

    return call(square, like(x), grid=(len(x) // size,))(x)


def in_one_block(call, x, kernel):
    return call(kernel, like(x))(x)


def _substitution(x, out):
    """As in DeltaNet: the rows of one product are updated in turn, before another."""
    out[...] = jnp.tril(x[...] @ x[...].T, -1) / 20

    @pl.loop(1, len(x))
    def _(i):
        out[i] += (out[i][:, None] * out[...]).sum(0)

    out[...] = out[...] @ x[...]


def _loaded_for_both_units(x, out):
    def add(i, total):
        rows = x[pl.ds(16 * i, 16)]
        return total + jnp.exp(rows) @ rows

    out[:16] = out[16:] = lax.fori_loop(0, 2, add, jnp.ones((16, 16)))


def _rows_of_a_product(x, out):
    out[...] = x[...] @ x[...]
    out[3] = out[5]

    @pl.loop(0, 3)
    def _(_):
        out[7] = jnp.ones(len(x))
        out[...] += x[...]


def _heads_in_the_middle(x, out):
    out[...] = jnp.einsum("hqk,khd->qhd", jnp.einsum("qhd,khd->hqk", x[...], x[...]), x[...])


def powers(call, x, y):
    def power(x, y, out):
        out[...] = x[...][:, None] ** y[...]

    return call(power, Shaped((len(x), len(y)), x.dtype))(x, y)


def _arrays(*shapes, dtype=F32):
    return tuple(random(shape, dtype, seed) for seed, shape in enumerate(shapes))


def _with(function, **options):
    return functools.partial(function, **options)


def _batch_of_products(call, x, y):
    return jax.vmap(_with(in_quarters, activation=jax.nn.relu), (None, 0, 0))(call, x, y)


_SCAN = _arrays((2, 12, 40), (2, 12, 40), (16, 40), (2, 12, 16), (2, 12, 16))
_SIZES = np.float32([0, 0.5, 1, 1.5, 2, 3, 7.3, 1e4, 1e30, np.inf, np.nan])
_AWKWARD = np.concatenate([_SIZES, -_SIZES])
_NORM = (20, 200), (200,), (20, 200)
CASES = {
    "add": Case(added, (np.arange(8, dtype=I32),) * 2),
    "add, with no grid": Case(added, _arrays((96, 1000), (96, 1000))),
    "slices of refs": Case(sums_of_halves, (np.arange(8, dtype=I32), np.arange(8, dtype=I32) * 9)),
    "iota": Case(counted, ()),
    "iota in SMEM": Case(_with(counted, out_specs=Block(memory_space=tpu.SMEM)), ()),
    "product": Case(in_quarters, _arrays((64, 48), (48, 96))),
    "deep product": Case(
        _with(in_quarters, activation=jax.nn.relu), _arrays((64, 512), (512, 64)), 1e-4
    ),
    "vmap of a product": Case(_batch_of_products, _arrays((3, 40, 20), (3, 20, 36))),
    "sum in scratch": Case(summed_product, _arrays((64, 96), (96, 64), dtype=BF16), 1e-2),
    "sum in the output": Case(
        _with(summed_product, with_scratch=False), _arrays((64, 96), (96, 64))
    ),
    "ragged product": Case(summed_product, _arrays((50, 64), (64, 40))),
    "norm": Case(norm_and_gradients, _arrays(*_NORM), kernels=2),
    "norm in bfloat16": Case(norm_and_gradients, _arrays(*_NORM, dtype=BF16), 2e-2, kernels=3),
    "scan": Case(selective_scan, _SCAN),
    "scan in chunks": Case(_with(selective_scan, chunk=4, width=20), _SCAN),
    "attention in a loop": Case(attention_in_a_loop, _arrays(*[(2, 96, 32)] * 3)),
    "attention on the grid": Case(
        attention_on_the_grid, _arrays(*[(2, 96, 32)] * 3, dtype=BF16), 2e-2
    ),
    "gathered pages": Case(pages, (np.int32([3, 0, 3, 4]), random((5, 4, 24)))),
    "scattered pages": Case(
        _with(pages, scatters=True), (np.int32([3, 0, 3]), random((5, 4, 24))), kernels=2
    ),
    "lengths": Case(sums_of_prefixes, (np.int32([2, 0, 9]), random((3, 5, 24)))),
    "cache": Case(updated_cache, (*_arrays((500, 200), (200,)), np.int32([77]))),
    "in place": Case(_with(scaled_in_place, blocks=3), _arrays((20, 24))),
    "partly in place": Case(_with(scaled_in_place, blocks=2), _arrays((20, 24))),
    "ragged softmax": Case(softmax, _arrays((21, 77))),
    "substitution": Case(_with(in_one_block, kernel=_substitution), _arrays((16, 16))),
    "one load for both units": Case(
        _with(in_one_block, kernel=_loaded_for_both_units), _arrays((32, 16))
    ),
    "rows of a product": Case(_with(in_one_block, kernel=_rows_of_a_product), _arrays((16, 16))),
    "heads": Case(_with(in_one_block, kernel=_heads_in_the_middle), _arrays((20, 3, 24)), 1e-4),
    "powers": Case(powers, (_AWKWARD, _AWKWARD), 1e-5),
    "slices by the id": Case(by_its_own_slices, _arrays((640,))),
}
