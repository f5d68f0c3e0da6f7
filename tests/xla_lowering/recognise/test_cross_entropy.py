"""Cross entropy with integer labels runs on the library's operators, and its near misses do not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, nn
from support import check, npu, random, run_on
from support.formulas import UNFUSED

from jax_npu import explain
from jax_npu.testing import assert_parity

optax = pytest.importorskip("optax")
pytestmark = UNFUSED
FORWARD, BACKWARD = "aclnnCrossEntropyLoss", "aclnnCrossEntropyLossGrad"
by_optax = optax.softmax_cross_entropy_with_integer_labels


def take(x, y):
    return jnp.take_along_axis(x, y[..., None], -1)[..., 0]


def index(x, y):
    return x.reshape(y.size, -1)[jnp.arange(y.size), y.ravel()].reshape(y.shape)


def index_by_grid(x, y):
    is_listed = y.ndim == 1 and y.size < 32  # JAX 0.12 makes a longer NumPy array an argument.
    return x[*(np if is_listed else jnp).indices(y.shape), y]


def one_hot(x, y):
    return (nn.one_hot(y, x.shape[-1], dtype=x.dtype) * x).sum(-1)


def where(x, y):
    return jnp.where(y[..., None] == jnp.arange(x.shape[-1]), x, 0).sum(-1)


def mapped(x, y):
    return jnp.vectorize(lambda row, label: row[label], signature="(n),()->()")(x, y)


def logsumexp_by_hand(x):
    most = lax.stop_gradient(x.max(-1))
    return most + jnp.log(jnp.exp(x - most[..., None]).sum(-1))


SPELLINGS = {
    "optax": by_optax,
    "optax under vmap": jax.vmap(by_optax),
    "optax under checkpoint": jax.checkpoint(by_optax),
    "optax with a one-hot": lambda x, y: optax.softmax_cross_entropy(x, nn.one_hot(y, x.shape[-1])),
    "logsumexp and index": lambda x, y: nn.logsumexp(x, -1) - index(x, y),
    "logsumexp by hand": lambda x, y: -take(x, y) + logsumexp_by_hand(x),
    "minus the likelihood": lambda x, y: -(take(x, y) - nn.logsumexp(x, -1)),
    "x - logsumexp": lambda x, y: -one_hot(x - nn.logsumexp(x, -1, keepdims=True), y),
} | {
    f"log_softmax and {pick.__name__}": lambda x, y, pick=pick: -pick(nn.log_softmax(x), y)
    for pick in (take, index, index_by_grid, one_hot, where, mapped)
}


def with_gradient(loss):
    def both(x, y):
        result, pull_back = jax.vjp(lambda x: loss(x, y), x)
        cotangent = (jnp.arange(result.size) % 5 - 1.5).reshape(result.shape)
        return result, *pull_back(cotangent.astype(result.dtype))

    return both


def labels(*shape, classes=7):
    return np.random.default_rng(0).integers(classes, size=shape, dtype=np.int32)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_large_vocabulary_takes_four_passes(name):
    x, y = jax.ShapeDtypeStruct((4096, 128256), "float32"), labels(4096)
    plan = explain(jax.value_and_grad(lambda x, y: SPELLINGS[name](x, y).mean()), x, y)
    again = "checkpoint" in name
    assert BACKWARD in plan.kernels and not plan.ai_cpu_ops
    assert len(plan.device_kernels) <= 20 + 10 * again
    assert plan.bytes_moved < (4.1 + 2 * again) * 4 * x.size


@pytest.mark.parametrize("name", SPELLINGS)
def test_awkward_logits_and_labels_out_of_range(name):
    x, y = random((2, 6, 7)), labels(2, 6)
    y[0] = -100, -7, -1, 7, 1000, 0
    x[0, :, 0], x[1, 0, y[1, 0]], x[1, 1, 3], x[1, 2] = -np.inf, -np.inf, np.nan, -np.inf
    x[1, 3] *= 1e4
    both = with_gradient(SPELLINGS[name])
    assert BACKWARD in explain(both, x, y).kernels
    check(lambda x, y: (both(x, y), SPELLINGS[name](2 * x, y)), x, y, tol=1e-5)


def _loss_and_residuals(x, targets):
    shifted = x - x.max(-1, keepdims=True)
    total = jnp.exp(shifted).sum(-1, keepdims=True)
    log_z = jnp.log(total[..., 0]) + x.max(-1)
    loss = 0.01 * log_z**2 - (targets * (shifted - jnp.log(total))).sum(-1)
    return loss, (jnp.exp(shifted), total, log_z, targets)


def _gradient_by_hand(residuals, g):
    powers, total, log_z, targets = residuals
    return g[..., None] * ((1 + 0.02 * log_z)[..., None] * powers / total - targets), None


with_its_own_rule = jax.custom_vjp(lambda x, targets: _loss_and_residuals(x, targets)[0])
with_its_own_rule.defvjp(_loss_and_residuals, _gradient_by_hand)


def targets_of(x, y):
    return nn.one_hot(y, x.shape[-1])


# Each with the passes over the logits that its value and gradient take.
WITH_MORE_TERMS = {
    "a z-loss": (lambda x, y: (z := nn.logsumexp(x, -1)) - take(x, y) + 0.01 * z * z, 6),
    "a z-loss of its own": (lambda x, y: by_optax(x, y) + 0.01 * nn.logsumexp(x, -1) ** 2, 6),
    "a rule by hand": (lambda x, y: with_its_own_rule(x, targets_of(x, y)), 6),
    "smoothed targets": (
        lambda x, y: optax.softmax_cross_entropy(x, optax.smooth_labels(targets_of(x, y), 0.1)),
        8,
    ),
    "a mean of the log_softmax": (
        lambda x, y: -0.9 * take(logs := nn.log_softmax(x), y) - 0.1 * logs.mean(-1),
        8,
    ),
}


@pytest.mark.parametrize("name", WITH_MORE_TERMS)
def test_smoothing_and_z_losses(name):
    (loss, passes), large = WITH_MORE_TERMS[name], jax.ShapeDtypeStruct((4096, 128256), "float32")
    plan = explain(jax.value_and_grad(lambda x, y: loss(x, y).mean()), large, labels(4096))
    assert plan.bytes_moved / (4 * large.size) < passes + 0.1
    x, y = random((2, 6, 7)), labels(2, 6)
    y[0] = -100, -7, -1, 7, 1000, 0
    x[1, 1, 3], x[1, 3] = np.nan, x[1, 3] * 100
    check(with_gradient(loss), x, y, tol=1e-4)


@pytest.mark.parametrize("name", ["optax", "logsumexp and index", "log_softmax and take"])
def test_a_sum_of_losses_has_no_factor_in_its_gradient(name):
    both = jax.value_and_grad(lambda x, y: SPELLINGS[name](x, y).sum())
    x, y = random((6, 7)), labels(6)
    assert BACKWARD in explain(both, x, y).kernels
    check(both, x, y, tol=1e-5)


@pytest.mark.parametrize("weight", [-1, 0.25, np.inf])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_plus_any_weight_at_each_label(axis, weight):
    fn = lambda x, y: nn.softmax(x, axis) + jnp.where(y[:, None] == jnp.arange(7), weight, 0)
    x, y = random((7, 7)), np.int32([-100, -1, 7, 0, 3, 3, 6])
    x[3, 0], x[4, 1], x[5] = -np.inf, np.nan, x[5] * 1e4
    check(fn, x, y)


def test_a_mask_selects_unless_it_is_broadcast():
    def products(x, m):
        return x * m, m * x[0, 0], m * jnp.inf, m * -3.0, x * m[0], x * m.astype("int32")

    check(products, np.float32([[np.inf, 1], [np.nan, 2]]), np.bool_([[0, 1], [0, 1]]))


def test_the_gradient_is_precise_for_logits_far_from_zero():
    x, y = random((4, 7)) + np.float32([[1e3], [-1e5], [-1e9], [0]]), labels(4)
    check(lambda x, y: with_gradient(by_optax)(x, y)[1], x, y)


def test_a_logsumexp_that_is_only_reshaped_or_rounded():
    each = lambda x, y: (nn.logsumexp(x, -1, keepdims=True), nn.logsumexp(y, -1).astype("float16"))
    check(each, random((4, 10)), random((4, 10), seed=1))


def test_a_loss_alone_is_one_operator():
    assert FORWARD in explain(by_optax, random((5, 7)), labels(5)).kernels


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint32", "int64"])
def test_labels_of_other_types(dtype, x64):
    y = np.array([0, 5, 127, -1, -128]).astype(dtype)
    losses = [with_gradient(SPELLINGS[name]) for name in ("optax", "log_softmax and where")]
    check(lambda x, y: [loss(x, y) for loss in losses], random((5, 200)), y, tol=1e-5)


def test_masks_and_sums_over_several_axes():
    def losses(x, y):
        kept = y >= 0
        masked = jnp.where(kept, by_optax(x[:, 1:], jnp.maximum(y, 0)), 0).sum() / kept.sum()
        products = lambda x: nn.one_hot(y, 7) * nn.log_softmax(x[:, 1:])
        return masked + products(2 * x).mean() + products(3 * x).sum((1, 2)) @ jnp.arange(3.0)

    args = random((3, 5, 7)), labels(3, 4) - 1
    assert explain(jax.value_and_grad(losses), *args).kernels.count(BACKWARD) == 3
    check(jax.value_and_grad(losses), *args, tol=1e-5)


NORMALISERS = {
    "logsumexp": lambda x: nn.logsumexp(x, -1),
    "another axis": lambda x: nn.logsumexp(x, 0),
    "another scale": lambda x: nn.logsumexp(x * 1.01, -1),
    "weights": lambda x: nn.logsumexp(x, -1, b=jnp.arange(7.0)),
    "no shift back": lambda x: logsumexp_by_hand(x) - lax.stop_gradient(x.max(-1)),
    "an epsilon": lambda x: jnp.log(jnp.exp(x - x.max(-1)[:, None]).sum(-1) + 0.1) + x.max(-1),
    "a z-loss": lambda x: (z := nn.logsumexp(x, -1)) + 0.1 * z * z,
}
PICKS = {
    "take": take,
    "one_hot": one_hot,
    "columns": lambda x, y: x[y, jnp.arange(7)],
    "rows reversed": lambda x, y: x[jnp.arange(7)[::-1], y],
    "rows shifted": lambda x, y: x[jnp.arange(7) + 1, y],
    "one row": lambda x, y: x[0, y],
    "filled with 1": lambda x, y: x.at[jnp.arange(7), y].get(mode="fill", fill_value=1),
    "two picks": lambda x, y: take(x, y) + take(x, y // 2),
    "smoothed": lambda x, y: ((nn.one_hot(y, 7) * 0.9 + 0.01) * x).sum(-1),
    "a one-hot of columns": lambda x, y: (nn.one_hot(y, 7, axis=0) * x).sum(-1),
    "summed down": lambda x, y: (nn.one_hot(y, 7) * x).sum(0),
    "a maximum": lambda x, y: (nn.one_hot(y, 7) * x).max(-1),
    "weights of classes": lambda x, y: one_hot(x * jnp.arange(7.0), y),
    "used elsewhere": lambda x, y: take(x, y) + (x * x).mean(-1),
}


NEAR_MISSES = [lambda x, y, n=n: n(x) - take(x, y) for n in NORMALISERS.values()]
NEAR_MISSES += [lambda x, y, p=p: nn.logsumexp(x, -1) - p(x, y) for p in PICKS.values()]
NEAR_MISSES += [lambda x, y, p=p: p(nn.log_softmax(x), y) for p in PICKS.values()]
NEAR_MISSES += [
    lambda x, y: take(nn.log_softmax(x, 0), y),
    lambda x, y: take(nn.log_softmax(x).T, y),
    lambda x, y: nn.logsumexp(x, -1) + take(x, y),
    lambda x, y: (z := nn.logsumexp(x, -1)) - take(x, y) + 0.1 * z * z,
]


def test_near_misses():
    xs, y = [random((7, 7), seed=i) for i in range(len(NEAR_MISSES))], [3, 0, 6, 9, -2, 1, 1]
    each = lambda xs, y: [with_gradient(f)(x, y) for f, x in zip(NEAR_MISSES, xs)]
    check(each, xs, np.int32(y), tol=1e-5)


CHANGES = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: -x,
    lambda x: x * 1.01,
    lambda x: x.reshape(-1)[::-1].reshape(x.shape),
    lax.stop_gradient,
]


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([take, index, one_hot, where]),
    st.dictionaries(st.integers(0, 3), st.sampled_from(CHANGES), min_size=1, max_size=2),
    st.lists(st.integers(-8, 8), min_size=7, max_size=7),
)
def test_a_change_anywhere_in_the_formula(pick, changes, y):
    a, b, c, d = (changes.get(place, CHANGES[0]) for place in range(4))
    losses = [
        lambda x, y: b(nn.logsumexp(a(x), -1)) - d(pick(c(x), y)),
        lambda x, y: d(pick(b(nn.log_softmax(a(x))), y)),
    ]
    each = lambda x, y: [with_gradient(loss)(x + i, y) for i, loss in enumerate(losses)]
    check(each, random((7, 7)), np.int32(y), tol=1e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["optax", "log_softmax and take"])
def test_16_bits_are_no_worse_than_on_the_cpu(name, dtype):
    both, x, y = with_gradient(SPELLINGS[name]), random((32, 2000), dtype), labels(32)
    assert BACKWARD in explain(both, x, y).kernels
    cpu = jax.devices("cpu")[0]
    with jax.enable_x64():
        exact = run_on(cpu, both, x.astype("float64"), y)
    for want, *got in zip(exact, run_on(npu(), both, x, y), run_on(cpu, both, x, y)):
        ours, theirs = (np.abs(each.astype("float64") - want) for each in got)
        assert ours.max() <= 2 * theirs.max() and ours.mean() <= 2 * theirs.mean()


def test_parity_with_torch():
    functional = pytest.importorskip("torch.nn.functional")
    in_torch = lambda x, y: functional.cross_entropy(x, y.long(), reduction="none")
    args = random((33, 500)) * 4, labels(33, classes=500)
    assert_parity(jax.jit(by_optax), in_torch, *args, grad=True)

    def step_in_torch(x, y):
        with pytest.importorskip("torch").enable_grad():
            (loss := in_torch(x.requires_grad_(), y).mean()).backward()
        return loss.detach(), x.grad

    step = jax.jit(jax.value_and_grad(lambda x, y: by_optax(x, y).mean()))
    assert_parity(step, step_in_torch, *args, atol=1e-7)


def test_without_the_operators(without):
    without("CrossEntropyLoss", "CrossEntropyLossGrad")
    both = lambda x, y: (with_gradient(by_optax)(x, y), by_optax(2 * x, y))
    args = random((5, 7)), np.int32([0, 6, 7, -1, 3])
    assert f"lacks {BACKWARD}" in str(explain(both, *args))
    check(both, *args, tol=1e-5)
