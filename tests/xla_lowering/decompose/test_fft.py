import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, check, npu, random, run_on

import jax_npu

pytestmark = pytest.mark.usefixtures("fusion", "x64")


def assert_accurate(name, x, **options):
    """The error is within a few roundings of the size of the whole result."""
    actual = run_on(npu(), lambda x: getattr(jnp.fft, name)(x, **options), x)
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), **options)
    assert actual.shape == expected.shape
    assert np.finfo(actual.dtype) == np.finfo(x.dtype)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < 5 * np.finfo(x.dtype).eps


# One matrix, several, a prime by convolution, and one such among other factors.
@pytest.mark.parametrize("length", [1, 12, 127, 360, 131, 2 * 137])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_lengths(length, dtype):
    assert_accurate("fft", random((3, length), dtype))


@pytest.mark.parametrize("length", [1 << 16, 32771, 131 * 257])
def test_lengths_whose_roots_are_computed_on_the_device(length):
    assert_accurate("ifft", random(length, np.complex64))


@pytest.mark.parametrize("shape", [(2,), (7,), (2, 100), (5, 6, 34), (3, 4, 9)])
def test_real_transforms(shape):
    assert_accurate("rfftn", random(shape))
    spectrum = random((*shape[:-1], shape[-1] // 2 + 1), np.complex64)
    assert_accurate("irfftn", spectrum, s=shape, axes=range(len(shape)))


def test_several_axes_and_an_empty_batch():
    z = random((2, 3, 40, 5), np.complex64)
    check(lambda z: (jnp.fft.ifftn(z, axes=(1, 2, 3)), jnp.fft.fft(z[:0])), z)


@pytest.mark.parametrize("length", [1 << 20, 1_000_003])
def test_a_million_points_take_few_launches_and_no_host_step(length):
    report = jax_npu.explain(jnp.fft.fft, jnp.zeros(length, np.complex64))
    assert len(report.kernels) < 500 and not report.host_ops


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((37, 120), 1, "complex64"),
        ((3, 2 * 7 * 11 * 13), 1, "complex64"),
        ((2, 64, 35), 1, "complex64"),
        ((100, 16, 3), 1, "complex64"),
        ((2100, 2), 1, "complex64"),
        ((6000,), 0, "complex64"),
        ((9, 4 * 131), 1, "complex64"),
        ((80, 3 * 19), 1, "complex64"),
        ((90, 50), 0, "complex128"),
    ],
)
def test_with_fusion(fused, x64, shape, axis, dtype):
    z, transform = random(shape, dtype), lambda z: jnp.fft.fft(z, axis=axis, norm="ortho")
    assert_same(run_on(npu(), transform, z), np.fft.fft(z, axis=axis, norm="ortho"))
    back = lambda z: jnp.fft.ifftn(z, norm="ortho")
    assert_same(run_on(npu(), back, z), np.fft.ifftn(z, norm="ortho"))
