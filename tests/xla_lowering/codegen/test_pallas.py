"""Where the steps of a Pallas kernel must not be reordered, split, peeled or summed apart."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu
from support import assert_same, npu, random, run_on
from support.pallas_kernels import F32, Block, Case, Shaped, like

from jax_npu import explain

pytestmark = pytest.mark.usefixtures("fused")

STEPS, ROWS, COLUMNS = 256, 8, 512


def awkward(shape):
    """Its sums are exact in any order."""
    x = np.round(4 * random(shape))
    x[3, 1], x[-1, 2], x[0, 3], x[9, 3], x[:, 4] = np.nan, np.inf, np.inf, -np.inf, -0.0
    return x


def check(function, *arguments):
    """It may be compiled or not."""
    case = Case(function, arguments)
    assert_same(run_on(npu(), case.jittable, *arguments), case.expected(), 0)


def over_rows(call, x, start, advance):
    def kernel(x, out):
        i = pl.program_id(0)
        start(i, x, out)
        out[...] = advance(i, out[...], x[...].sum(0))

    ins, out = [Block((ROWS, COLUMNS), lambda i: (i, 0))], Block((COLUMNS,), lambda i: (0,))
    return call(kernel, Shaped((COLUMNS,), F32), grid=(STEPS,), in_specs=ins, out_specs=out)(x)


def _starting(when, value=lambda x, out: jnp.zeros_like(out)):
    def start(i, x, out):
        @pl.when(when(i))
        def _():
            out[...] = value(x, out)

    return start


STARTS = {
    "at first": _starting(lambda i: i == 0),
    "from the input": _starting(lambda i: i == 0, lambda x, out: x[1]),
    "twice": _starting(lambda i: i % 200 == 0),
    "later": _starting(lambda i: i == 1),
    "at last": _starting(lambda i: i == STEPS - 1),
    "from itself": _starting(lambda i: i == 0, lambda x, out: jnp.isnan(out[...]).astype(F32)),
}
ADVANCES = {
    "a sum": lambda i, total, term: total + term,
    "a difference": lambda i, total, term: term - total,
    "a maximum": lambda i, total, term: jnp.maximum(total, term),
    "a term of the total": lambda i, total, term: total + jnp.where(total > 0, -abs(term), term),
    "a rolled total": lambda i, total, term: jnp.roll(total, 1) + term,
}


def _is_summed_apart(start, advance):
    fn = functools.partial(over_rows, pl.pallas_call, start=start, advance=advance)
    report = explain(fn, Shaped((STEPS * ROWS, COLUMNS), F32), target="Ascend910B3")
    return report.kernels[0] == "pallas_kernel" and len(report.kernels) == 2


@pytest.mark.filterwarnings("ignore:the Pallas kernel")
@pytest.mark.parametrize(
    ("start", "advance"),
    sorted({*itertools.product(STARTS, ["a sum"]), *itertools.product(["at first"], ADVANCES)}),
)
def test_only_a_sum_is_summed_apart(start, advance):
    is_a_sum = advance == "a sum" and start in ("at first", "from the input")
    assert _is_summed_apart(STARTS[start], ADVANCES[advance]) == is_a_sum
    function = functools.partial(over_rows, start=STARTS[start], advance=ADVANCES[advance])
    check(function, awkward((STEPS * ROWS, COLUMNS)))


@pytest.mark.parametrize("place", [lambda i: 0, lambda i: i // 2, lambda i: i % 2, lambda i: 5 - i])
def test_the_last_store_wins_whatever_is_called_parallel(place):
    def function(call, x):
        def copy(x, out):
            out[...] = x[...]

        ins, out = [Block((8, 16), lambda i: (i, 0))], Block((8, 16), lambda i: (place(i), 0))
        options = {"compiler_params": tpu.CompilerParams(("parallel",))}
        return call(copy, like(x), grid=(6,), in_specs=ins, out_specs=out, **options)(x)

    Case(function, (awkward((48, 16)),), tol=0).check()


@pytest.mark.parametrize("restart", [(0,), (1,), (0, 1)])
def test_scratch_goes_from_step_to_step(restart):
    def function(call, x):
        def running_sum(x, out, total):
            @pl.when(sum(pl.program_id(axis) for axis in restart) == 0)
            def _():
                total[...] = jnp.zeros_like(total)

            total[...] += x[...]
            out[...] = total[...]

        spec, scratch = Block((8, 16), lambda i, j: (i, j)), [tpu.VMEM((8, 16), F32)]
        options = {"in_specs": [spec], "out_specs": spec, "scratch_shapes": scratch}
        return call(running_sum, like(x), grid=(3, 4), **options)(x)

    Case(function, (awkward((24, 64)),), tol=0).check()


@pytest.mark.filterwarnings("ignore:the Pallas kernel")
@pytest.mark.parametrize("read", [lambda i: i, lambda i: i // 2, lambda i: 3 - i])
@pytest.mark.parametrize("written", [lambda i: i, lambda i: i // 2, lambda i: i % 2])
def test_an_aliased_input_shows_what_earlier_steps_wrote(read, written):
    """The interpreter of JAX 0.10.2 does not, so NumPy gives the answer."""

    def function(call, x):
        def kernel(x, out):
            out[...] = 2 * x[...] + 1

        ins, out = (Block((8, 16), lambda i, at=at: (at(i), 0)) for at in (read, written))
        options = {"in_specs": [ins], "out_specs": out, "input_output_aliases": {0: 0}}
        return call(kernel, like(x), grid=(4,), **options)(-x)

    x = awkward((32, 16))
    blocks = -x.reshape(4, 8, 16)
    for i in range(4):
        blocks[written(i)] = 2 * blocks[read(i)] + 1
    actual = run_on(npu(), functools.partial(function, pl.pallas_call), x)
    assert_same(actual, blocks.reshape(x.shape), 0)


MIXING = {
    "nothing": lambda x: x + 1,
    "a row": lambda x: x - x.max(1, keepdims=True),
    "a column": lambda x: x - x.min(0, keepdims=True),
    "all": lambda x: x + (x > 3).sum(),
    "neighbours": lambda x: x + jnp.roll(x, 1, 0) + jnp.roll(x, 3, 1),
    "a mirror": lambda x: x[::-1] + x.T,
    "a prefix": lambda x: lax.cumsum(x, 0),
    "its place": lambda x: x + lax.broadcasted_iota(F32, x.shape, 0),
}


@pytest.mark.filterwarnings("ignore:the Pallas kernel")
@pytest.mark.parametrize("name", MIXING)
def test_a_large_block_is_split_only_between_what_does_not_mix(name):
    def function(call, x):
        def kernel(x, out):
            out[...] = MIXING[name](x[...])

        return call(kernel, like(x))(x)

    check(function, np.nan_to_num(awkward((320, 320)), nan=1, posinf=99, neginf=-99))


def test_a_loop_gathers_from_what_its_last_trip_wrote():
    def function(call, x):
        def kernel(x, out):
            out[...] = lax.fori_loop(0, 3, lambda _, y: y[::-1, ::-1] + x[...], x[...].T)

        return call(kernel, like(x))(x)

    Case(function, (awkward((16, 16)),), tol=0).check()
