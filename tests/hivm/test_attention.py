"""The kernels of attention with any scores, through the vendor's compiler."""

import jax
import pytest
from jax.numpy import bfloat16, float16, float32
from support import flex_attention as flex
from support.flex_attention import CASES, Case, however_slow

from jax_npu import explain


@pytest.mark.parametrize("name", ["as in Gemma 2", "less than a tile", "any mask", "segments"])
def test_values(card, name):
    with however_slow():
        CASES[name].check()
    assert sum(x.tiles.uses_cube for x in card.kernels) == 3


@pytest.mark.parametrize("dtype, width", [(bfloat16, 128), (float16, 256), (float32, 64)])
def test_the_largest_tiles_fit(card, dtype, width):
    case = Case(CASES["a window"].score, (), (4001, 4001), (width, width), dtype, (1, 8, 2))
    with however_slow(), flex.launched() as kernels:
        explain(case.with_gradients, *(jax.ShapeDtypeStruct(x, dtype) for x in case.shapes()))
    assert len(kernels) == 3
    card(list(kernels))


def test_a_trial_finds_them_right(card):
    """Its inputs are made up, so a skipped tile must not show, nor a row's statistics that are."""
    case = Case(lengths=(70, 70), heads=(1, 1, 1), widths=(16, 16), dtype=bfloat16)
    with however_slow(), flex.in_the_smallest_tiles(), flex.launched() as kernels:
        explain(case.with_gradients, *case.arguments())
    assert len(kernels) == 3
    card(list(kernels))
    assert [card.objection(kernel) for kernel in kernels] == [None] * 3
