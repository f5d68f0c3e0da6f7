"""The interpreter gives NumPy's answers for a sound kernel, and objects to an unsound one."""

import re

import ml_dtypes
import numpy as np
import pytest
from support import hivm
from support.hivm.routines.casts import Mode, convert
from support.tiled_kernels import EXP_OF_PRODUCT, SUM, kernel, tilewise

X = np.arange(128, dtype=np.float32)


@pytest.fixture
def load(vendor):
    """A function that compiles a kernel, and may then replace a pattern in its HIVM."""

    def load(source, pattern=None, replacement=""):
        text = vendor.lower(source)
        if pattern:
            text, count = re.subn(pattern, replacement, text)
            assert count
        return hivm.Module(text, vendor.program.with_name("bishengir-opt"))

    return load


def copy(loaded=64, start=0, stored=64, atomic=False):
    """Returns a kernel that loads into a tile of 64, and stores a slice of that."""
    part, target = f"memref<{loaded}xf32, strided<[1]>>", f"memref<{stored}xf32, strided<[1]>>"
    store = "bufferization.materialize_in_destination %cut in writable %target"
    store += f" : (tensor<{stored}xf32>, {target}) -> ()"
    if atomic:
        store = f"hivm.hir.store ins(%cut : tensor<{stored}xf32>) outs(%target : {target})"
        store += " atomic = <add>"
    body = f"""
        %source = memref.reinterpret_cast %array0 to offset: [0], sizes: [{loaded}],
            strides: [1] : memref<?xf32> to {part}
        %tile = memref.alloc() : memref<64xf32>
        %part = memref.subview %tile[0] [{loaded}] [1] : memref<64xf32> to {part}
        memref.copy %source, %part : {part} to {part}
        %x = bufferization.to_tensor %tile restrict writable : memref<64xf32>
        %cut = tensor.extract_slice %x[{start}] [{stored}] [1]
            : tensor<64xf32> to tensor<{stored}xf32>
        %target = memref.reinterpret_cast %array1 to offset: [0], sizes: [{stored}], strides: [1]
            : memref<?xf32> to {target}
        {store}"""
    return kernel(["f32", "f32"], body)


def test_a_vector_kernel_and_its_tally(load):
    y = np.zeros_like(X)
    tally = load(SUM).launch([X, X * X, y], blocks=2)
    np.testing.assert_array_equal(y, X + X * X)
    assert (tally.loaded, tally.stored, tally.bursts, tally.vector) == (1024, 512, 6, 128)
    assert tally.calls["vadd_1d_float"] == 2 and not tally.scalar


def test_global_memory_has_bounds(load):
    with pytest.raises(hivm.Fault, match=r"store_ubuf_to_gm_1d_float: .* out of bounds"):
        load(SUM).launch([X, X, np.zeros(127, np.float32)], blocks=2)


def test_the_chip_has_bounds(load):
    module = load(SUM, r"constant 256 : i64", "constant 196480 : i64")
    with pytest.raises(hivm.Fault, match="ends outside ub"):
        module.launch([X, X, X.copy()], blocks=1)


def test_a_load_pads_its_last_block_and_the_rest_is_poison(load):
    y = np.ones(64, np.float32)
    load(copy(loaded=3)).launch([X + 1, y], blocks=1)
    np.testing.assert_array_equal(y, [1, 2, 3] + [0] * 5 + [np.nan] * 56)


def test_an_unaligned_store_goes_scalar_up_to_the_next_block(load):
    y = np.zeros(40, np.float32)
    tally = load(copy(start=3, stored=40)).launch([X, y], blocks=1)
    np.testing.assert_array_equal(y, X[3:43])
    assert sum(tally.scalar.values()) == 5


def test_integers_of_64_bits_go_scalar(load):
    x, y = np.arange(16) << 40, np.zeros(16, np.int64)
    source = tilewise(["16xi64"], "16xi64", "%y = arith.muli %x0, %x0 : tensor<16xi64>")
    tally = load(source).launch([x + 3, y], blocks=1)
    np.testing.assert_array_equal(y, (x + 3) ** 2)
    assert tally.scalar["memref.store to ub"] == 16 and not tally.vector


def test_an_atomic_store_needs_an_aligned_tile(load):
    y = np.ones(40, np.float32)
    load(copy(start=8, stored=40, atomic=True)).launch([X, y], blocks=3)
    np.testing.assert_array_equal(y, 1 + 3 * X[8:48])
    with pytest.raises(hivm.Fault, match="stores nothing"):
        load(copy(start=3, stored=40, atomic=True)).launch([X, y], blocks=1)


def test_a_temporary_buffer_must_be_large_enough(load):
    body = """
        %wide = linalg.broadcast ins(%x1 : tensor<16xf32>) outs(%empty : tensor<16x24xf32>)
            dimensions = [1]
        %y = arith.subf %x0, %wide : tensor<16x24xf32>"""
    source = tilewise(["16x24xf32", "16xf32"], "16x24xf32", body)
    x, y = np.ones((16, 24), np.float32), np.zeros((16, 24), np.float32)
    load(source).launch([x, X, y], blocks=1)
    np.testing.assert_array_equal(y, x - X[:16, None])
    with pytest.raises(hivm.Fault, match="has 120 elements, and it needs 128"):
        load(source, "<128xf32", "<120xf32").launch([x, X, y], blocks=1)


@pytest.mark.parametrize(
    ("dropped", "complaint"),
    [("set_flag", "V waits for event 0, which MTE2 never sets"), ("wait_flag", "flags set")],
)
def test_flags_must_pair_up(load, dropped, complaint):
    module = load(SUM, rf"hivm.hir.{dropped}\[<PIPE_MTE2>.*")
    with pytest.raises(hivm.Fault, match=complaint):
        module.launch([X, X, X.copy()], blocks=1)


def test_the_vector_cores_must_wait_for_the_cube(load):
    a, b = np.full((32, 48), 0.25, np.float16), np.full((48, 16), 0.125, np.float16)
    y = np.zeros((32, 16), np.float32)
    tally = load(EXP_OF_PRODUCT).launch([a, b, y], blocks=1)
    np.testing.assert_allclose(y, np.exp(1.5), rtol=1e-6)
    assert tally.multiply_adds == 32 * 48 * 16
    with pytest.raises(hivm.Fault, match="wait for each other"):
        load(EXP_OF_PRODUCT, r"hivm.hir.sync_block_set\[<CUBE>.*").launch([a, b, y], blocks=1)


@pytest.mark.parametrize(
    ("known", "unknown"), [("vadd_1d_float", "vadd_1d_double"), ("arith.divsi", "math.ipowi")]
)
def test_what_is_not_modelled_is_named(load, known, unknown):
    with pytest.raises(hivm.Unsupported, match=unknown):
        load(SUM, known, unknown)


@pytest.mark.parametrize(
    ("mode", "whole", "half"),
    [
        (Mode.NEAREST_EVEN, [2, -2, 1], [2048, -2052, np.inf]),
        (Mode.NEAREST_AWAY, [3, -3, 1], [2050, -2052, np.inf]),
        (Mode.FLOOR, [2, -3, 0], [2048, -2052, 65504]),
        (Mode.CEIL, [3, -2, 1], [2050, -2050, np.inf]),
        (Mode.TRUNCATE, [2, -2, 0], [2048, -2050, 65504]),
    ],
)
def test_rounding_modes(mode, whole, half):
    x = np.array([2.5, -2.5, 0.75, 1e20, -np.inf, np.nan], np.float32)
    assert convert(x, np.dtype(np.int32), mode).tolist() == [*whole, 2**31 - 1, -(2**31), 0]
    with np.errstate(over="ignore"):
        narrow = convert(np.array([2049, -2051, 1e6], np.float32), np.dtype(np.float16), mode)
    assert narrow.tolist() == half


def test_only_float16_rounds_to_odd():
    x = np.array([2048, 2048.5, 2051.5], np.float32)
    assert convert(x, np.dtype(np.float16), Mode.ODD).tolist() == [2048, 2050, 2050]
    with pytest.raises(hivm.Fault, match="does nothing"):
        convert(x, np.dtype(ml_dtypes.bfloat16), Mode.ODD)
