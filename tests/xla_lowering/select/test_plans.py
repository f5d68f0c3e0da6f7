"""What a card would run for common patterns, with the library's inner kernels counted."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from support import check, random

from benchmarks import plans
from jax_npu import explain

MB = 10**6
ARRAY = 4 << 22  # The bytes of 4M floats.


def plan(name):
    return explain(*plans.PATTERNS[name](), target=plans.CHIP)


# The most bytes that each may move.
TRAFFIC = {
    "scan over 32 stacked weights": 1120 * MB,
    "scan over 32 stacked weights and caches": 2200 * MB,
    "dynamic_update_slice on axis 1": MB // 10,
    "scatter-set on axis 1": MB,
    "a scan's outputs, under vmap": 250 * MB,
    "RNN over x.swapaxes(0, 1)": 300 * MB,
    "table.T[i]": MB,
    "argmin, 4M": 3 * ARRAY,
    "take, 4M": 6 * ARRAY,
    "one_hot, 4M": 3 * ARRAY,
    "nan_to_num, 4M": 6 * ARRAY,
    "sigmoid, 4M": 6 * ARRAY,
    "linspace, 4M": 3 * ARRAY,
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_traffic(unfused, name):
    assert plan(name).bytes_moved <= TRAFFIC[name]


def test_a_scan_reads_its_weights_where_they_lie(unfused):
    assert plan("scan over 32 stacked weights").kernels == ["aclnnMm"]


def test_a_gradient_leaves_its_product_as_the_weights_lie(unfused):
    assert "Transpose" not in plan("w - lr * grad").device_kernels


def test_a_net_is_transposed_only_at_its_ends(unfused):
    net, x, kernels = plans.channels_last()
    count = lambda kernels: explain(net, x, kernels).device_kernels.count("Transpose")
    assert count(kernels) - count(kernels[:1]) == 2  # Those of the two more weights.


POLICIES = jax.checkpoint_policies


def test_checkpoint_recomputes(fusion):
    def temporaries(wrap):
        return explain(*plans.layers_gradient(wrap)).temp_bytes

    plain, least = temporaries(lambda layer: layer), temporaries(jax.checkpoint)
    assert least < 0.3 * plain
    saving = lambda policy: temporaries(functools.partial(jax.checkpoint, policy=policy))
    assert saving(POLICIES.dots_saveable) > 3 * least
    assert saving(POLICIES.everything_saveable) >= plain


@pytest.mark.parametrize(("names", "products"), [((), 7), (("hidden",), 6)])
def test_a_policy_decides_what_is_computed_again(fusion, names, products):
    @functools.partial(jax.checkpoint, policy=POLICIES.save_only_these_names(*names))
    def layer(x, up, down):
        return jnp.tanh(checkpoint_name(x @ up, "hidden")) @ down

    fn = jax.value_and_grad(lambda *xs: jnp.square(layer(*xs)).sum(), (0, 1, 2))
    args = random((16, 24)) / 4, random((24, 40)) / 4, random((40, 24)) / 4
    assert explain(fn, *args).kernels.count("aclnnMm") == products
    check(fn, *args, tol=1e-4)


def test_a_long_transposed_convolution_of_one_example(fusion):
    fn = lambda x, w: lax.conv_transpose(x, w, (2,), "SAME")
    check(fn, random((1, 4096, 16)), random((4, 16, 32)), tol=1e-4)


@pytest.mark.parametrize("ends", [(0, 1), (1, 0), (-3, 7), (2, 2), (1, np.inf), (np.nan, 1)])
@pytest.mark.parametrize("are_known", [False, True])
def test_a_long_linspace_with_any_ends(unfused, ends, are_known):
    def line(start, stop):
        return jnp.linspace(*(ends if are_known else (start, stop)), 1 << 18)

    assert np.isnan(ends[0]) or explain(line, *np.float32(ends)).bytes_moved < 3 << 20
    check(line, *np.float32(ends))


@pytest.mark.parametrize("second", [(1, 2, 0), (2, 0, 1), (1, 0, 2), (0, 1, 2)])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-1], np.s_[:1], np.s_[:, 1]])
def test_a_sum_of_transposes(unfused, second, part):
    def total(x, y):
        return x.transpose(1, 2, 0) + y.transpose(second)[part]

    check(total, random((3, 3, 3)), random((3, 3, 3), seed=1), tol=0)
