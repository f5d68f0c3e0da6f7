"""Adam is one launch for each array, and what is nearly Adam gives XLA:CPU's answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, check, npu, random, run_on
from support.formulas import UNFUSED

from jax_npu import explain
from jax_npu.testing import assert_parity

optax = pytest.importorskip("optax")
pytestmark = UNFUSED
OPERATOR = "aclnnApplyAdamWV2"
SCHEDULE = optax.linear_schedule(0.1, 0.01, 3)


def stepper(optimizer):
    def step(state, gradients):
        params, moments = state
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments

    return step


def trained(optimizer):
    """A step for each of the stacked gradients."""
    step = lambda state, gradients: (stepper(optimizer)(state, gradients), None)
    return lambda params, gradients: jax.lax.scan(step, (params, optimizer.init(params)), gradients)


def tree(*steps, dtype="float32"):
    shapes = {"matrix": (5, 3), "row": (1, 4), "scalar": ()}
    return {name: random((*steps, *shapes[name]), dtype, len(steps)) for name in shapes}


# Each with how many of the tree's arrays the operator takes.
OPTIMIZERS = {
    "adam": (optax.adam(0.1), 3),
    "adamw": (optax.adamw(0.1, 0.8, 0.95, 1e-2, weight_decay=0.3), 3),
    "adam on a schedule": (optax.adam(SCHEDULE), 3),
    "adamw on a schedule": (optax.adamw(SCHEDULE, weight_decay=0.3), 3),
    "decay of some": (optax.adamw(0.1, mask=lambda t: jax.tree.map(lambda x: x.ndim > 1, t)), 3),
    "clipped": (optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.1)), 3),
    "clipped after": (optax.chain(optax.adamw(0.1, weight_decay=0.3), optax.clip(0.05)), 3),
    "lamb": (optax.lamb(0.1, weight_decay=0.3), 3),
    "nesterov": (optax.nadamw(0.1), 0),
    "an epsilon in the root": (optax.adam(0.1, eps_root=1e-2), 0),
    "amsgrad": (optax.amsgrad(0.1), 0),
    "adabelief": (optax.adabelief(0.1), 0),
    "a decay too near 1": (optax.adam(0.1, b2=0.9999), 0),
    "every number traced": (optax.inject_hyperparams(optax.adamw)(SCHEDULE), 0),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optax(name):
    optimizer, count = OPTIMIZERS[name]
    state = jax.eval_shape(lambda params: (params, optimizer.init(params)), tree())
    if name != "every number traced":
        assert explain(stepper(optimizer), state, tree()).kernels.count(OPERATOR) == count
    check(trained(optimizer), tree(), tree(4), tol=2e-5)


@pytest.mark.parametrize(
    ("rate", "decay"), [(1e-4, 1e-4), (1e-3, 5e-5), (1e-3, 1e-3), (1e-3, 1e-2)]
)
def test_a_small_weight_decay_is_applied(rate, decay):
    def drift(p, gradients):
        ends = [
            trained(optax.adamw(rate, weight_decay=x))(p, gradients)[0][0] for x in (decay, 0.0)
        ]
        return (ends[0] - ends[1]).mean()

    args = np.ones(1024, np.float32), random((300, 1024))
    assert explain(drift, *args).kernels.count(OPERATOR) == 2
    np.testing.assert_allclose(run_on(npu(), drift, *args), -300 * rate * decay, rtol=0.02)


def test_a_donated_state_is_updated_in_place():
    optimizer, params = (
        optax.adamw(3e-4, weight_decay=0.1),
        [jax.ShapeDtypeStruct((512, 512), "float32")] * 9,
    )
    step = jax.jit(stepper(optimizer), donate_argnums=0)
    plan = explain(step, (params, jax.eval_shape(optimizer.init, params)), params)
    assert len(plan.device_kernels) == 5 + 9 and plan.temp_bytes < 4096
    assert plan.bytes_moved < 7.01 * 9 * 4 * 512 * 512


def by_hand(
    p, m, v, g, t, traced_rate, *, b1=0.9, c1=0.1, b2=0.99, c2=0.01, d1=0.9, d2=0.99, **how
):
    m, v = b1 * m + c1 * g, b2 * v + c2 * g * (g + how["other"] if how.get("other") else g)
    late = t + 1 if how.get("late") else t
    root = jnp.sqrt(v / (1 - d2**late)) * how.get("scale", 1)
    step = (m / (1 - d1**t)) / (root + how.get("epsilon", 1e-3))
    decayed = how.get("decayed", lambda p, m: p)(p, m)
    rate = traced_rate if how.get("traced") else how.get("rate", 0.1)
    return p - rate * (step + how.get("decay", 0.2) * decayed), m, v, step * how.get("used", 0)


def state(shape=(6, 5)):
    p, m, v, g = (random(shape, seed=seed) for seed in range(4))
    return p, m, v * v + 1, g, np.float32(3), np.float32(0.05)


def lerp(a, b, weight):
    return a + weight * (b - a)


def by_lerp(p, m, v, g, t, _):
    m, v = lerp(g, m, 0.9), lerp(jnp.square(g), v, 0.99)
    return p - 0.1 * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.99**t)) + 1e-3), m, v


def in_torchs_order(p, m, v, g, t, _):
    m, v = lerp(m, g, 0.1), v * 0.99 + (1 - 0.99) * g * g
    denominator = v**0.5 / (1 - 0.99**t) ** 0.5 + 1e-3
    return p * (1 - 0.1 * 0.2) - 0.1 / (1 - 0.9**t) * m / denominator, m, v


def with_a_corrected_rate(p, m, v, g, t, _):
    m, v = lerp(m, g, 0.1), lerp(v, g * g, 0.01)
    return p - m * (0.1 * jnp.sqrt(1 - 0.99**t) / (1 - 0.9**t)) / (jnp.sqrt(v) + 1e-3), m, v


def at_a_known_step(p, m, v, g, *_):
    return in_torchs_order(p, m, v, g, 3, None)


@pytest.mark.parametrize("step", [by_lerp, in_torchs_order, with_a_corrected_rate, at_a_known_step])
def test_other_spellings(step):
    assert OPERATOR in explain(step, *state()).kernels
    check(step, *state(), tol=1e-5)


CHANGES = {
    **{name: st.sampled_from([0.5, 0.9, 0.9001, 0.99]) for name in ("b1", "b2", "d1", "d2")},
    **{name: st.sampled_from([0.01, 0.1, 0.1001, 1.0]) for name in ("c1", "c2", "other", "scale")},
    **{name: st.sampled_from([-1, 0, 1e-4, 1, 8]) for name in ("rate", "decay", "epsilon", "used")},
    **{name: st.just(True) for name in ("late", "traced")},
    "decayed": st.sampled_from([lambda p, m: m, lambda p, m: p * p, lambda p, m: p[::-1]]),
}


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=2), st.data())
def test_near_misses(names, data):
    changes = {name: data.draw(CHANGES[name]) for name in names}
    count = 4 if "used" in changes else 3
    check(lambda *args: by_hand(*args, **changes)[:count], *state(), tol=1e-5)


def test_arrays_that_are_views_or_one_another():
    def steps(p, m, v, g, *rest):
        both = jnp.stack([m, v]) * 2
        shared = [(p, v, v, g), (v, m, v, g), (p, m, v, p), (p, m, v, m), (p, *both, g)]
        shared += [(p.T, m.T, v.T, g.T), (p, m, v, g.astype("bfloat16").astype("float32"))]
        return [by_hand(*arrays, rest[0] + i, 0)[:3] for i, arrays in enumerate(shared)], p, m

    assert explain(steps, *state()).kernels.count(OPERATOR) == 4  # An m that is g is no average.
    check(steps, *state(), tol=1e-5)


def test_16_bits_round_as_the_program_says():
    args = tree(dtype="bfloat16"), tree(4, dtype="bfloat16")
    assert OPERATOR not in explain(trained(optax.adamw(0.1)), *args).kernels


def test_parity_with_torch():
    torch = pytest.importorskip("torch")

    def in_torch(p, gradients):
        optimizer = torch.optim.AdamW([p], 0.01, weight_decay=0.1)
        for p.grad in gradients:
            optimizer.step()
        return p, optimizer.state[p]["exp_avg"], optimizer.state[p]["exp_avg_sq"]

    def in_jax(p, gradients):
        (p, (moments, *_)), _ = trained(optax.adamw(0.01, weight_decay=0.1))(p, gradients)
        return p, moments.mu, moments.nu

    assert_parity(jax.jit(in_jax), in_torch, random((40, 9)), random((20, 40, 9), seed=1))


def test_without_the_operator(without):
    train, args = trained(OPTIMIZERS["adamw"][0]), (tree(), tree(4))
    without("ApplyAdamWV2")
    assert f"lacks {OPERATOR}" in str(explain(train, *args))
    assert_same(run_on(npu(), train, *args), run_on(jax.devices("cpu")[0], train, *args))
