"""A Pallas kernel is compiled, or else interpreted with a warning."""

import ast
import functools
import importlib.util
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental import serialize_executable
from jax.experimental.pallas import tpu
from jax.sharding import NamedSharding, PartitionSpec
from support import assert_same, npu, random, run_on
from support import pallas_kernels as kernels
from support.manual import blocks
from support.pallas_kernels import BF16, CASES, F32, Block, Case, Shaped, like

import jax_npu
from jax_npu import explain

pytestmark = pytest.mark.usefixtures("on_npu")

X, Y = random((64, 96)), random((96, 64), seed=1)
LARGE = Shaped((4096, 4096), F32)


def product(x, y, **options):
    return kernels.summed_product(functools.partial(pl.pallas_call, **options), x, y)


def said_of(fn, *args):
    """Returns the warnings of a compile, and the notes of a report, that are about Pallas."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        notes = explain(fn, *args).notes
        jax.jit(fn).lower(*args).compile()
    messages = [str(each.message) for each in caught]
    return [[x for x in each if "Pallas" in x] for each in (messages, notes)]


def launches(fn, *args):
    return [x for x in explain(fn, *args, target="Ascend910B3").kernels if "pallas" in x]


@pytest.mark.filterwarnings("ignore:the Pallas kernel")
@pytest.mark.parametrize("name", CASES)
def test_values(fusion, name):
    CASES[name].check()


@pytest.mark.parametrize("name", CASES)
def test_each_call_is_one_kernel(fused, name):
    case = CASES[name]
    assert len(explain(case.jittable, *case.arguments).kernels) == case.kernels


AT_FULL_SIZE = {
    "product": (kernels.in_quarters, [Shaped((1024, 1024), F32)] * 2),
    "product in a TPU's blocks": (
        functools.partial(kernels.summed_product, block=(512, 1024, 1024)),
        [Shaped((4096, 4096), BF16)] * 2,
    ),
    "softmax of long rows": (kernels.softmax, [Shaped((64, 131072), F32)]),
    "attention": (
        functools.partial(kernels.attention_on_the_grid, block=128),
        [Shaped((32, 2048, 128), BF16)] * 3,
    ),
}


@pytest.mark.parametrize("name", AT_FULL_SIZE)
def test_blocks_larger_than_a_core_are_split(fused, name):
    function, arguments = AT_FULL_SIZE[name]
    report = explain(functools.partial(function, pl.pallas_call), *arguments, target="Ascend910B3")
    (kernel,) = report.kernels
    assert kernel.startswith("pallas_") and kernel in str(report)


def test_a_sum_over_the_grid_does_not_keep_it_on_one_core(fused):
    x, gain = Shaped((8192, 4096), BF16), Shaped((4096,), BF16)
    fn = functools.partial(kernels.norm_and_gradients, pl.pallas_call)
    assert launches(fn, x, gain, x) == ["pallas_forward", "pallas_backward"]


def test_the_advice_fits(fused):
    def attention(block):
        return functools.partial(kernels.attention_on_the_grid, pl.pallas_call, block=block)

    q = Shaped((8, 2048, 128), BF16)
    note = explain(attention(1024), q, q, q, target="Ascend910B3").notes[0]
    advice = re.search(r"a block of \(.*1024.*\) needs \d+% .* one of (\(.*\)) would fit", note)
    block = min(n for n in ast.literal_eval(advice[1]) if n > 1)
    assert launches(attention(block), q, q, q) == ["pallas_attend"]


def unary(call, x, body, **options):
    def kernel(x, out):
        out[...] = body(x).astype(out.dtype)

    rows = Block((8, x.shape[1]), lambda i: (i, 0))
    options = {"grid": (len(x) // 8,), "in_specs": [rows], "out_specs": rows} | options
    return call(kernel, like(x), **options)(x)


def _halved_until_small(x):
    return lax.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x[...])


def _changed(x):
    x[0] = x[1]
    return x[...]


LACKING = {
    "no kernel has a store with a stride": lambda x: x[...].at[:, jnp.arange(3) ** 2].set(0),
    "no kernel has a while_loop": _halved_until_small,
    "no kernel has `sort` of float32": lambda x: jnp.sort(x[...]),
    "it writes to the ref of an input": _changed,
    "no kernel has .*complex64": lambda x: jnp.fft.fft(x[...]).real,
}


@pytest.mark.parametrize("cause", LACKING)
def test_what_no_kernel_has_is_interpreted_with_one_warning(fused, cause):
    case = Case(functools.partial(unary, body=LACKING[cause]), (X[:, :32],))
    (warning,), (note,) = said_of(lambda x, w: (case.jittable(x), w @ w), *case.arguments, LARGE)
    assert re.match(f"the Pallas kernel kernel at {__file__}:.* is interpreted.*: {cause}", warning)
    assert note == warning
    with pytest.warns(RuntimeWarning, match=cause):
        assert_same(run_on(npu(), case.jittable, *case.arguments), case.expected(), case.tol)


def test_a_grid_of_unknown_size_is_interpreted(fused):
    fn = lambda x, n: unary(pl.pallas_call, x, lambda x: 2 * x[...], grid=(n,))
    with pytest.warns(RuntimeWarning, match="loop of unknown length.*known only at run time"):
        assert_same(jax.jit(fn)(X, 3)[:24], 2 * X[:24])


def test_a_kernel_that_prints_is_interpreted(fused, capsys):
    def body(x):
        pl.debug_print("step {}", pl.program_id(0))
        return x[...]

    with pytest.warns(RuntimeWarning, match="it prints"):
        assert_same(unary(pl.pallas_call, X[:16], body), X[:16])
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["step 0", "step 1"]


@pytest.mark.parametrize("name", [None, "tiled", "a[0]/b"])
def test_a_costly_kernel_that_asks_to_be_interpreted_is_named(fusion, name):
    (warning,), (note,) = said_of(functools.partial(product, interpret=True, name=name), X, Y)
    shown = (name or "product").translate(str.maketrans("[]", "()"))
    assert note.startswith(f"the Pallas kernel {shown} at {kernels.__file__}:")
    assert warning == note and note.endswith("it has interpret=True")


def test_a_cheap_one_is_not(fusion):
    cheap = lambda x: unary(kernels.INTERPRETED, x, lambda x: 2 * x[...])
    assert said_of(lambda x, w: (cheap(x), w @ w), X[:16], LARGE) == [[], []]


def test_several_kernels_share_a_warning(unfused):
    def fn(x, y):
        inner = lambda _, x: (None, product(x, y, name="inner"))
        return lax.scan(inner, None, jnp.stack([x, -x, x]))[1] + product(x, y, name="outer")

    (warning,), notes = said_of(fn, X, Y)
    assert [note.split()[3] for note in notes] == ["inner", "outer"]
    assert all(note in warning and note.endswith("fusion is off") for note in notes)


def test_a_dead_kernel_is_not_named(fusion):
    assert said_of(lambda x: (unary(pl.pallas_call, x, _halved_until_small), -x)[1], X) == [[], []]


def test_options_for_another_chip_are_ignored_with_a_note(fused):
    options = [tpu.CompilerParams(vmem_limit_bytes=1 << 20)]
    if importlib.util.find_spec("jax.experimental.pallas.triton"):  # The newest JAX has none.
        options.append(importlib.import_module("jax.experimental.pallas.triton").CompilerParams())
    for each in options:
        fn = functools.partial(product, compiler_params=each)
        assert explain(fn, X, Y).notes == [
            "the compiler_params of the Pallas kernel product are ignored"
        ]
        assert_same(fn(X, Y), X @ Y, 1e-4)


def test_the_cpu_still_refuses():
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="interpret"):
        product(X, Y)


def test_layers_in_a_scan(fused):
    def layers(call, x, gains):
        return lax.scan(lambda x, gain: (kernels.rms_norm(call, x, gain), None), x, gains)[0].sum()

    Case(jax.grad(layers, (1, 2)), (X, random((3, 96))), 1e-4).check()


def test_a_donated_array_is_updated_in_place(fused):
    case = CASES["cache"]
    report = explain(jax.jit(case.jittable, donate_argnums=0), *case.arguments)
    assert report.kernels == ["pallas_write_a_row"] and report.bytes_moved < 10_000


@pytest.mark.parametrize("name", ["iota", "scan", "gathered pages", "cache", "sum in scratch"])
def test_with_64_bit_indices(fused, x64, name):
    CASES[name].check()


@pytest.mark.parametrize("is_manual", [True, False])
def test_on_several_cards(fused, is_manual):
    mesh = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices("npu"))
    rows, fn = PartitionSpec("rows"), functools.partial(kernels.softmax, pl.pallas_call)
    if is_manual:
        fn = jax.shard_map(fn, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    x = jax.device_put(X, NamedSharding(mesh, rows))
    assert launches(jax.jit(fn), x) == ["pallas_normalise"]
    assert_same(jax.jit(fn)(x), jax.nn.softmax(X), 1e-5)


def test_it_is_exported_and_stored(fused):
    exported = jax.export.export(jax.jit(product), platforms=["npu"])(X, Y)
    exported = jax.export.deserialize(exported.serialize())
    assert launches(exported.call, X, Y) == ["pallas_product"]
    stored = serialize_executable.serialize(jax.jit(exported.call).lower(X, Y).compile())
    loaded = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
    assert_same(loaded(X, Y), X @ Y, 1e-4)


def test_the_example_in_the_docs(fused):
    exec(blocks("kernels.md", "python")[2], names := {"jax": jax, "jnp": jnp, "jax_npu": jax_npu})
    assert_same(names["call"](names["x"]), np.full((1000, 4096), 1 / 4096, np.float32))
