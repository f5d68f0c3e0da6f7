"""The cost model against the measurements in profiles/."""

import math

import jax
import jax.numpy as jnp
import pytest
from measured import errors, measurements
from traced_steps import STEPS

import jax_npu
from xla_lowering.target import CHIPS, Engine, accuracy

ROWS = measurements()
HELD_OUT = [row for row in ROWS if not row.is_fitted]
FAMILIES = sorted({row.family for row in ROWS})
# Their rows are of other kernels that do the same work.
STAND_INS = {"AvgPool3D", "MaxPool3DWithArgmaxV2", "MaxPool3DGradWithArgmax", "ScatterNdUpdate"}


def test_the_model_is_as_close_as_the_report_says():
    ratio, *found = errors(HELD_OUT)
    assert len(HELD_OUT) > 250 and 0.9 <= ratio <= 1.1
    median, ninetieth = (math.ceil(100 * error) / 100 for error in found)
    assert median == accuracy.MEDIAN_ERROR <= 1.25
    assert ninetieth == accuracy.NINETIETH_ERROR <= 2


@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_is_flattered(family):
    ratio, _, _ = errors([row for row in HELD_OUT if row.family == family])
    assert 0.7 <= ratio <= 1.4


def test_the_kernels_that_count_as_checked_are_those_with_rows():
    kernels = [kernel for row in ROWS for kernel in row.kernels]
    on_ai_cpu = {kernel.name for kernel in kernels if kernel.engine is Engine.AI_CPU}
    others = {kernel.name for kernel in kernels if kernel.engine is not Engine.AI_CPU}
    assert on_ai_cpu == accuracy._CHECKED_ON_THE_AI_CPU
    assert others - STAND_INS == accuracy._CHECKED


@pytest.mark.parametrize("step", STEPS)
def test_a_traced_step(unfused, step):
    assert step().device_seconds == pytest.approx(STEPS[step], rel=0.15)


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


@pytest.mark.parametrize(
    ("chip", "fn", "shapes", "dtype", "microseconds"),
    [
        ("910B1", lambda a, b: a @ b.T, [(4096, 12288), (6400, 12288)], "float16", 2072.3),
        ("910B2", lambda a, b: a @ b.T, [(12, 4096), (2048, 4096)], "bfloat16", 21.54),
        ("910B4", jnp.exp, [(4096, 1, 151936)], "float32", 8024.38),
        ("910B2", causal, [(8, 2048, 32, 128), *[(8, 2048, 8, 128)] * 2], "bfloat16", 2830.47),
        ("910B2", jax.nn.softmax, [(8192, 8192)], "float32", 422.73),
        ("910B2", jnp.transpose, [(1023, 1023)], "float16", 29.32),
    ],
)
def test_explain_gives_the_times_of_profiles(unfused, chip, fn, shapes, dtype, microseconds):
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    report = jax_npu.explain(fn, *arguments, target=f"Ascend{chip}")
    assert 1 / 1.4 < report.device_seconds * 1e6 / microseconds < 1.4


def test_a_collective_costs_more_between_hosts_than_on_one():
    chip = CHIPS["Ascend910B3"]

    def seconds(name, cards):
        return chip.seconds(chip.links.collective(name, 1 << 30, 1 << 30, [cards]))

    for name in "HcclAllReduce", "HcclAlltoAll":
        assert seconds(name, range(0, 64, 8)) > 4 * seconds(name, range(8)) > seconds(name, [0])
