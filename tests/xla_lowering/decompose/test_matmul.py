import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_same, npu, random, run_on

import jax_npu
from xla_lowering import pipeline
from xla_lowering.target import Target

Preset = lax.DotAlgorithmPreset


def hf32(x):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.trunc(fraction * 2**12 + np.copysign(0.5, x)), exponent - 12)


def rounded_to(dtype):
    return lambda x: x.astype(dtype).astype(np.float64)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("precision", "rounding"),
    [
        (None, rounded_to(np.float32)),
        ("highest", rounded_to(np.float32)),
        ("high", hf32),
        (("default", "high"), hf32),
        (("highest", "high"), rounded_to(np.float32)),
        (Preset.TF32_TF32_F32, hf32),
        (Preset.TF32_TF32_F32_X3, rounded_to(np.float32)),
        (Preset.BF16_BF16_F32, rounded_to(jnp.bfloat16)),
        (Preset.BF16_BF16_F32_X6, rounded_to(np.float32)),
        (Preset.F16_F16_F32, rounded_to(np.float16)),
        (Preset.F32_F32_F32, rounded_to(np.float32)),
    ],
)
def test_precision_chooses_how_operands_are_rounded(precision, rounding, batch):
    a, b = random((*batch, 9, 20)), random((*batch, 20, 7), seed=1)
    product = run_on(npu(), lambda a, b: jnp.matmul(a, b, precision=precision), a, b)
    assert_same(product, (rounding(a) @ rounding(b)).astype(np.float32))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.int8, jnp.int32, jnp.complex64])
@pytest.mark.parametrize("empty", range(4))
def test_an_empty_product(empty, dtype):
    batch, rows, depth, columns = (0 if axis == empty else 2 + axis for axis in range(4))
    a, b = np.ones((batch, rows, depth), dtype), np.ones((batch, depth, columns), dtype)
    assert_same(run_on(npu(), jnp.matmul, a, b), np.zeros((batch, rows, columns), dtype))


def test_default_matmul_precision():
    a, b = random((9, 20)), random((20, 7), seed=1)
    with jax.default_matmul_precision("tensorfloat32"):
        assert_same(run_on(npu(), jnp.matmul, a, b), (hf32(a) @ hf32(b)).astype(np.float32))


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_preferred_float32_is_the_sum_as_accumulated(dtype, batch):
    a, b = random((*batch, 9, 20), dtype), random((*batch, 20, 7), dtype, seed=1)
    product = run_on(npu(), lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"), a, b)
    assert_same(product, (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32))


@pytest.mark.parametrize("depth", [1, 258, 1024, 3333])
@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("int8", "int32"),
        ("int8", "int8"),
        ("uint8", "uint32"),
        ("uint8", "int64"),
        ("bool", "bool"),
    ],
)
def test_small_integers_are_exact_on_the_cube_unit(fusion, x64, dtype, result, depth):
    a, b = random((2, 9, depth), dtype), random((2, depth, 11), dtype, seed=1)
    # These make the largest sums, and odd ones, which float32 would round.
    largest = {"int8": -127, "uint8": 255, "bool": False}[dtype]
    a[:, 0], b[..., 0] = largest, largest
    product = lambda a, b: jnp.matmul(a, b, preferred_element_type=result)
    assert_same(run_on(npu(), product, a, b), (a.astype(np.int64) @ b).astype(result))
    operator = "aclnnQuantMatmulV5" if dtype == "int8" else "aclnnBatchMatMul"
    assert depth == 1 or operator in jax_npu.explain(product, a, b).kernels


# Batch, rows, depth and columns, on both sides of each limit in the simulator's three kernels.
SHAPES = [
    (1, 1, 1000, 1),
    (1, 1, 301, 523),
    (1, 3, 40, 2111),
    (1, 2, 20_001, 5),
    (1, 523, 301, 2),
    (5, 4, 19, 27),
    (3, 7, 5, 9),
    (2, 8, 33, 17),
    (1, 103, 601, 139),
    (1, 790, 50, 41),
    (1, 13, 300, 500),
    (2, 9, 700, 760),
    (1, 770, 700, 760),
]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_layout_is_exact_on_small_integers(shape, dtype):
    batch, m, k, n = shape
    a, b = (random(s, np.int8, seed) // 64 for seed, s in enumerate([(batch, m, k), (batch, k, n)]))
    layouts = lambda x: [x, x.mT.copy(), np.repeat(x, 2, axis=2)]
    views = lambda plain, transposed, spread: [plain, transposed.mT, spread[..., ::2]]

    def products(left, right):
        return [x @ y for x in views(*left) for y in views(*right)]

    expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)
    for product in run_on(npu(), products, layouts(a.astype(dtype)), layouts(b.astype(dtype))):
        np.testing.assert_array_equal(product.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("release", "batch", "is_whole"),
    [("8.5.0", (), True), ("8.5.0", (3,), False), ("9.0.0", (3,), False), ("9.1.0", (3,), True)],
)
def test_a_float32_result_takes_one_kernel_where_cann_keeps_the_sums(release, batch, is_whole):
    a = jax.ShapeDtypeStruct((*batch, 256, 256), jnp.bfloat16)
    product = jax.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"))
    options = pipeline.Options(Target(release=f"CANN {release}"))
    kernels = pipeline.compile_module(
        product.lower(a, a).compiler_ir(), options
    ).report.device_kernels
    assert kernels == ["Cast"] * 2 * (not is_whole) + ["BatchMatMul" if batch else "MatMul"]


@pytest.mark.parametrize(("release", "copies"), [("9.0.0", 3), ("9.1.0", 0)])
def test_an_earlier_release_reformats_short_rows_for_a_float32_result(release, copies):
    a, b = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((4096, 50), (50, 40)))
    product = jax.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type="float32"))
    options = pipeline.Options(Target(release=f"CANN {release}"))
    compiled = pipeline.compile_module(product.lower(a, b).compiler_ir(), options)
    assert compiled.report.device_kernels.count("TransData") == copies
    assert [step.kernels for step in compiled.program.steps] == [1 + copies]
