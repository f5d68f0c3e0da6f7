"""Attention that the operator declines, in generated kernels."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.config import use_simplified_jaxpr_constants
from jax.numpy import bfloat16, float16, float32
from support import flex_attention as flex
from support.flex_attention import CASES, Case, ahead, cap, capped, causal, however_slow

from jax_npu import explain
from jax_npu._src import compiler
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.decompose import flex_attention as decomposed

pytestmark = [
    pytest.mark.parametrize("fusion", ["on"], indirect=True),
    pytest.mark.usefixtures("fusion"),
]
FORWARD, DQ, DKV = "fused_attention", "fused_attention_dq", "fused_attention_dkv"
LONG = {"lengths": (4096, 4096), "dtype": bfloat16}
LLAMA = LONG | {"heads": (1, 32, 1), "widths": (128, 128)}
GEMMA = LONG | {"heads": (1, 8, 2), "widths": (256, 256)}


def generated(report):
    return sorted(name for name in report.kernels if name.startswith(FORWARD))


def plans(case):
    """Returns the reports of the result alone, and with its gradients."""
    arrays = [*(jax.ShapeDtypeStruct(x, case.dtype) for x in case.shapes()), *case.sides]
    return explain(case.attend, *arrays[1:]), explain(case.with_gradients, *arrays)


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    with however_slow(), flex.compiled() as kernels:
        CASES[name].check()
    assert {FORWARD, DQ, DKV} <= {x.work.name for x in kernels}


@pytest.mark.parametrize("order", ["bnsd", "bsnd"])
@pytest.mark.parametrize("model", [LLAMA, GEMMA, LLAMA | {"lengths": (4001, 4001)}])
def test_a_long_sequence_has_no_array_of_scores(model, order):
    forward, both = plans(Case(order=order, **model))
    assert list(forward.kernels) == [FORWARD]
    assert generated(both) == [FORWARD, DKV, DQ]
    assert len(both.kernels) <= 6
    assert max(forward.temp_bytes, both.temp_bytes) < 4096 * 4096
    assert not forward.notes and not both.notes


def window(s):
    return jnp.where((ahead(s) <= 0) & (ahead(s) > -512), cap(s), -1e30)


def padded(fill):
    return lambda s, keep: jnp.where(keep, causal(cap(s), fill), fill)


KEEP = (np.ones(4096, bool),)


@pytest.mark.parametrize(
    "score, sides, share",
    [
        (cap, (), 1),
        (capped, (), 0.5),
        (window, (), 0.125),
        (lambda s: causal(cap(s), -1e4), (), 0.5),
        (lambda s: causal(cap(s), -20.0), (), 1),
        (lambda s: causal(s * abs(s), -1e30), (), 1),
        (lambda s: causal(s * abs(s), -jnp.inf), (), 0.5),
        (lambda s: cap(causal(s)), (), 1),
        (lambda s: jnp.where(np.tri(4096, dtype=bool), cap(s), -1e30), (), 0.5),
        (padded(-jnp.inf), KEEP, 0.5),
        (padded(-1e30), KEEP, 0.5),
    ],
)
def test_hidden_tiles_are_skipped(score, sides, share):
    case = Case(score, sides, **LONG)
    # JAX 0.12 would make an argument of the constant mask.
    with however_slow(), flex.launched() as kernels, use_simplified_jaxpr_constants(False):
        plans(case)
    products = 2 * 4096 * 4096 * 2 * case.widths[0]
    flops = {x.work.name: x.work.flops / products for x in kernels}
    for name, count in ((FORWARD, 3), (DQ, 3), (DKV, 4)):
        assert flops[name] / count == pytest.approx(share, abs=0.04)


def test_the_workspace_counts_as_traffic():
    forward, _ = plans(Case(cap, **LLAMA))
    # Each product goes out and back twice in float32, and each weight once in bfloat16.
    assert forward.bytes_moved > 32 * 4096 * 4096 * (2 * 2 * 4 + 2 * 2)


def test_a_slower_kernel_is_declined_with_one_note():
    _, both = plans(Case(lengths=(8, 4096), heads=(8, 8, 2), widths=(256, 256), dtype=bfloat16))
    assert not generated(both)
    (note,) = both.notes
    assert "that is faster than one kernel" in note


def in_a_scan(attend):
    layer = jax.checkpoint(lambda q, _, k, v: attend(q, k, v))
    return lambda q, k, v: lax.scan(lambda q, _: (layer(q, _, k, v), None), q, length=2)[0]


def mapped(attend):
    return lambda q, k, v: jax.vmap(attend, (0, None, None))(jnp.stack([q, -q]), k, v).sum(0)


@pytest.mark.parametrize(
    "transform, wanted, names",
    [
        (jax.checkpoint, (0, 1, 2), {DQ, DKV}),
        (in_a_scan, (0, 1, 2), {DQ, DKV}),
        (mapped, (0, 1, 2), {DQ, DKV}),
        (lambda f: f, (0,), {DQ}),
        (lambda f: f, (1,), {DKV}),
        (lambda f: f, (2,), {DKV}),
    ],
)
def test_transformed(transform, wanted, names):
    case = Case(lengths=(64, 64))
    attend = transform(case.attend)
    fn = lambda dy, *qkv: jax.grad(lambda *xs: (attend(*xs) * dy).sum(), wanted)(*qkv)
    with however_slow(), flex.compiled() as kernels:
        flex.assert_as_on_the_cpu(fn, case.arguments(), terms=case.terms)
    assert {x.work.name for x in kernels if x.tiles.uses_cube} == {FORWARD, *names}


@pytest.mark.parametrize("name", ["tails", "as in Gemma 2", "segments", "empty rows have a sink"])
def test_the_twin_stands_in_for_a_refused_kernel(name):
    refuse = lambda kernels: [Refusal("for a test")] * len(kernels)
    in_blocks = mock.patch.multiple(decomposed, _MOST_SCORES=1, _FEWEST_QUERIES=48)
    with (
        however_slow(),
        in_blocks,
        flex.afresh(),
        mock.patch.object(compiler, "_for_the_simulator", refuse),
    ):
        CASES[name].check()


@pytest.mark.parametrize("dtype", [bfloat16, float16, float32])
def test_a_high_cap_keeps_small_scores(dtype):
    """Its tanh must be accurate near zero."""
    wide = lambda s: s.astype(jnp.promote_types(s.dtype, float32))
    with however_slow():
        Case(lambda s: cap(wide(s), 1e7), lengths=(32, 32), dtype=dtype).check()
