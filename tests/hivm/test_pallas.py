"""Pallas kernels, through the vendor's compiler."""

import functools

import pytest
import random_pallas
from jax.experimental import pallas as pl
from support import assert_same, npu, run_on
from support import pallas_kernels as kernels
from support.pallas_kernels import BF16, CASES, F32, Shaped

from jax_npu import explain
from jax_npu._src import compiler
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.refusal import Refusal


@pytest.mark.parametrize("name", CASES)
def test_values(card, name):
    CASES[name].check()
    assert any(kernel.pallas for kernel in card.kernels)
    card.assert_no_scalar_routine()


@pytest.mark.parametrize(
    "name", ["ragged product", "norm", "scan in chunks", "lengths", "scattered pages", "cache"]
)
def test_trials(card, name):
    case = CASES[name]
    run_on(npu(), case.jittable, *case.arguments)
    tried = [kernel for kernel in card.kernels if kernel.pallas]
    assert tried and [card.objection(kernel) for kernel in tried] == [None] * len(tried)


@pytest.mark.parametrize("seed", range(10))
def test_random_kernels(card, seed):
    random_pallas.run(seed)


_ROWS = Shaped((8192, 4096), BF16)
_TIME, _STATE = Shaped((4, 2048, 1536), F32), Shaped((4, 2048, 16), F32)
AT_FULL_SIZE = {
    "product": (kernels.in_quarters, [Shaped((1024, 1024), F32)] * 2),
    "norm": (kernels.norm_and_gradients, [_ROWS, Shaped((4096,), BF16), _ROWS]),
    "scan": (kernels.selective_scan, [_TIME, _TIME, Shaped((16, 1536), F32), _STATE, _STATE]),
    "attention": (
        functools.partial(kernels.attention_in_a_loop, block=128),
        [Shaped((32, 2048, 128), BF16)] * 3,
    ),
}


@pytest.mark.parametrize("name", AT_FULL_SIZE)
def test_the_largest_tiles_fit(card, monkeypatch, name):
    (function, arguments), launched, launch = AT_FULL_SIZE[name], [], Generated.launch
    monkeypatch.setattr(Generated, "launch", lambda x, xs: launched.append(x) or launch(x, xs))
    report = explain(functools.partial(function, pl.pallas_call), *arguments, target="Ascend910B3")
    assert card([x for x in launched if x.pallas]) and not report.notes


def test_a_kernel_that_the_card_refuses_is_interpreted(fused, monkeypatch):
    refuse = lambda kernels: [Refusal("on the card, the kernel is [wrong]")] * len(kernels)
    monkeypatch.setattr(compiler, "_for_the_simulator", refuse)
    case = CASES["ragged softmax"]
    with pytest.warns(RuntimeWarning, match=r"normalise .* is interpreted.*: on the card, the"):
        assert_same(run_on(npu(), case.jittable, *case.arguments), case.expected(), case.tol)
