"""Loops and branches, and when they make the host wait for the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check, npu, random

from jax_npu import explain
from xla_lowering import program
from xla_lowering.pipeline import Options, compile_module
from xla_lowering.target import Target

pytestmark = pytest.mark.usefixtures("fusion")


def recurrence(x, **options):
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h), x[0], x, **options)


COUNTED = {
    "scan": lambda x, n: recurrence(x),
    "reversed_and_unrolled": lambda x, n: recurrence(x, reverse=True, unroll=4),
    "gradient": lambda x, n: jax.grad(lambda x: recurrence(x)[0].sum())(x),
    "fori_loop": lambda x, n: lax.fori_loop(2, 8, lambda i, x: x.at[i].add(x[i - n]), x),
    "nested": lambda x, n: lax.fori_loop(0, 3, lambda i, x: recurrence(x)[1], x),
    "random": lambda x, n: lax.map(jax.random.bits, jax.random.split(jax.random.key(n), 9)),
    "update_of_an_invariant": lambda x, n: lax.fori_loop(
        0, 3, lambda i, y: x.at[i].set(y.sum(0)), -x
    ),
    "traced_start": lambda x, n: lax.dynamic_update_slice(x, x[None, n] + 1, (n + 1, 0)),
}
DECIDED_ON_THE_DEVICE = {
    "traced_bound": lambda x, n: lax.fori_loop(0, n, lambda i, x: x + x[i], x),
    "no_trips": lambda x, n: lax.fori_loop(n, 1, lambda i, x: x + 1, x),
    "while": lambda x, n: lax.while_loop(lambda x: abs(x).sum() < 1e4, lambda x: x * 2, x),
    "swap": lambda x, n: lax.fori_loop(0, n, lambda i, pair: pair[::-1], (x, x + 1)),
    "cond": lambda x, n: lax.cond(n > 2, jnp.flip, jnp.negative, x),
    "out_of_range": lambda x, n: lax.switch(n + 5, [jnp.abs, jnp.flip, jnp.negative], x),
    # A copy to or from the host needs an aligned address, and these slices have none.
    "index_in_a_slice": lambda x, n: lax.map(
        lambda i: lax.switch(i, [jnp.abs, jnp.flip], x), jnp.arange(3) % n
    ),
    "predicate_in_a_slice": lambda x, n: lax.map(
        lambda i: lax.cond(i, jnp.abs, jnp.flip, x), x[0] > 0
    ),
    "bound_in_a_slice": lambda x, n: lax.map(
        lambda i: lax.fori_loop(0, i, lambda _, x: x * 2, x), jnp.arange(3) + n
    ),
    "callback_into_a_slice": lambda x, n: lax.map(
        lambda row: jax.pure_callback(np.negative, row, row), x
    ),
}
PROGRAMS = COUNTED | DECIDED_ON_THE_DEVICE
ARGUMENTS = random((9, 5)), np.int32(3)


def reads_the_device(step):
    if isinstance(step, program.Repeat):
        return step.count_is_span or any(map(reads_the_device, step.body))
    return not isinstance(step, program.Call | program.Launch | program.Copy)


@pytest.mark.parametrize("name", PROGRAMS)
def test_results(name):
    check(PROGRAMS[name], *ARGUMENTS, tol=1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_a_traced_decision_is_read_from_the_device(fusion, name):
    module = jax.jit(PROGRAMS[name]).lower(*jax.device_put(ARGUMENTS, npu())).compiler_ir()
    steps = compile_module(module, Options(Target(fuses=fusion == "on"))).program.steps
    # A kernel that holds the whole loop decides for itself.
    is_in_a_kernel = fusion == "on" and name in ("index_in_a_slice", "predicate_in_a_slice")
    assert any(map(reads_the_device, steps)) == (name not in COUNTED and not is_in_a_kernel)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_what_two_untaken_branches_share_does_not_run(in_a_loop):
    def refuse(x):
        raise AssertionError("a guarded callback ran")

    def guarded(x, n):
        risky = lambda: jax.pure_callback(refuse, x, x)
        twice = lambda i: sum(lax.cond(n + i < bound, risky, lambda: x) for bound in (0, -1))
        return lax.map(twice, jnp.arange(3)) if in_a_loop else twice(0)

    check(guarded, *ARGUMENTS)


def test_a_guarded_product_stays_in_its_branches(fusion):
    def guarded(x, n):
        return [lax.cond(n < bound, lambda: x @ x.T @ x, lambda: x) for bound in (0, -1)]

    module = jax.jit(guarded).lower(*jax.device_put(ARGUMENTS, npu())).compiler_ir()
    target = Target(fuses=fusion == "on")
    steps = compile_module(module, Options(target)).program.steps
    assert not any("Mm" in step.operator for step in steps if isinstance(step, program.Call))


def rows_under_a_cond(x):
    def trip(i, x):
        return lax.cond(x[i, 0] > 0, lambda x: x.at[i].set(-x[i]), lambda x: x, x)

    return lax.fori_loop(0, len(x), trip, x)


def gradient_of_rows(x):
    at = jnp.arange(len(x)) * 7 % len(x)
    return jax.grad(lambda x: lax.scan(lambda h, i: (h + x[i] ** 2, None), x[0], at)[0].sum())(x)


@pytest.mark.parametrize("fn", [rows_under_a_cond, gradient_of_rows])
def test_a_trip_pays_for_its_row_alone(fn):
    small, large = (explain(fn, jax.ShapeDtypeStruct((n, 64), "float32")) for n in (800, 8000))
    assert large.bytes_moved <= 11 * small.bytes_moved
    check(fn, ARGUMENTS[0], tol=1e-5)
