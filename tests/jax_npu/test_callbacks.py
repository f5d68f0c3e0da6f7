import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from support import assert_same, check, npu, random, run_on
from support.faults import delayed

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.float32([1, 2, 3])


def noisy_test(log, x):
    return lax.while_loop(lambda x: (log(x), x[0] < 4)[1], lambda x: x * 2, x)


def noisy_gradient(log, x):
    @jax.custom_vjp
    def watched(x):
        return x

    watched.defvjp(lambda x: (x, None), lambda _, g: (log(g), g)[1:])
    return jax.grad(lambda x: (log(x), jnp.sum(watched(x) ** 2))[1])(x)


PLACES = {
    "twice the same": lambda log, x: (log(x), log(x), log(x + 1), x)[-1],
    "without results": lambda log, x: log(x),
    "fori_loop": lambda log, x: lax.fori_loop(0, 3, lambda i, x: (log(x * i), x + 1)[1], x),
    "unused scan": lambda log, x: (lax.scan(lambda c, y: (c, log(y)), 0, x), x)[1],
    "the test of a loop": noisy_test,
    "cond": lambda log, x: [lax.cond(x[0] > k, log, lambda x: log(-x), x) for k in (0, 5)],
    "grad": noisy_gradient,
    "vmap": lambda log, x: jax.vmap(log)(x),
    "remat": lambda log, x: jax.grad(jax.checkpoint(lambda x: (log(x), jnp.sum(x * x))[1]))(x),
}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_debug_callback(fusion, place, ordered):
    def observe(device):
        seen = []
        log = lambda x: jax.debug.callback(lambda x: seen.append(x.tolist()), x, ordered=ordered)
        results = run_on(device, lambda x: PLACES[place](log, x), X)
        jax.effects_barrier()
        return results, seen if ordered else sorted(seen)

    (actual, seen), (expected, due) = observe(npu()), observe(jax.devices("cpu")[0])
    assert_same(actual, expected)
    assert seen == due != []


def test_debug_print(capsys):
    jax.jit(lambda x: jax.debug.print("{} and {y}", x[0], y=x * 2))(X)
    jax.effects_barrier()
    assert capsys.readouterr().out == "1.0 and [2. 4. 6.]\n"


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint32", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
def test_pure_callback_types(dtype, shape):
    flip = lambda x: np.flip(np.asarray(x))
    x = random(shape, "int8").astype(dtype) if dtype == "int4" else random(shape, dtype)
    assert_same(run_on(npu(), lambda x: jax.pure_callback(flip, x.T, x.T), x), flip(x.T))


@pytest.mark.parametrize("method", ["sequential", "expand_dims"])
def test_pure_callback_under_grad_and_vmap(fusion, method):
    host = lambda f, x: jax.pure_callback(f, x, x, vmap_method=method)
    sine = jax.custom_jvp(lambda x: host(np.sin, x))
    sine.defjvps(lambda t, _, x: t * host(np.cos, x))
    check(jax.vmap(jax.value_and_grad(lambda x: sine(x) * x)), X)


def test_an_unused_pure_callback_is_dropped():
    assert jax.jit(lambda x: (jax.pure_callback(pytest.fail, x, x), x)[1])(1) == 1


def test_ordered_io_callbacks_across_programs():
    stack = []
    push = jax.jit(lambda x: io_callback(lambda x: stack.append(int(x)), None, x * 2, ordered=True))
    pop = lambda: io_callback(lambda: np.int32(stack.pop()), jnp.int32(0), ordered=True)
    with delayed(300):
        for i in range(3):
            push(i)
        popped = jax.jit(lambda: lax.scan(lambda *_: (0, pop()), 0, length=3)[1])()
    assert popped.tolist() == [4, 2, 0]


def test_a_callback_runs_its_own_program():
    def step(n):
        recurse = lambda n: np.int32(factorial(jax.device_put(int(n) - 1, npu())) if n else 1)
        return jnp.maximum(n, 1) * jax.pure_callback(recurse, n, n)

    four = jax.device_put(4, npu())
    factorial = jax.jit(step).lower(four).compile()  # `jit` itself refuses to recurse.
    assert factorial(four) == 24


def refuse(x):
    raise KeyError("no such thing")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: jax.pure_callback(refuse, x, x), "KeyError: 'no such thing'"),
        (lambda x: io_callback(refuse, x, x, ordered=True), "KeyError: 'no such thing'"),
        (lambda x: jax.debug.callback(refuse, x), "KeyError: 'no such thing'"),
        (lambda x: jax.pure_callback(lambda x: x[:1], x, x), "Incorrect output shape"),
    ],
)
def test_an_exception_reaches_the_caller(call, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"(?s){message}.*test_callbacks.py:\d+"):
        jax.jit(call)(X)
    jax.effects_barrier()
    assert jax.jit(lambda x: io_callback(lambda x: x, x, x, ordered=True))(2) == 2


def test_a_callback_lives_as_long_as_its_program():
    def make():
        double = lambda x: x * 2
        lowered = jax.jit(lambda x: jax.pure_callback(double, x, x)).lower(X)
        return lowered, weakref.ref(double)

    lowered, reference = make()
    gc.collect()
    assert_same(lowered.compile()(X), 2 * X)
    del lowered
    for _ in range(2):  # The plugin lets go of Python's objects a moment after JAX does.
        jax.clear_caches()
        gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "x, message",
    [([1, 2, 0], None), ([1, 7, 0], "index 7 is out of bounds"), ([0, -1, 0], "-1 is negative")],
)
def test_checkify(fusion, x, message):
    def look_up(total, i):
        checkify.check(i >= 0, "{} is negative", i)
        return total + jnp.asarray(X)[i], None

    f = jax.vmap(lambda x: lax.scan(look_up, 0.0, x)[0])
    error, totals = jax.jit(checkify.checkify(f, checkify.all_checks))(np.int32([[0, 0, 0], x]))
    assert message in error.get() if message else (error.get(), totals.tolist()) == (None, [3, 6])


def test_debug_nans():
    with jax.debug_nans(), pytest.raises(FloatingPointError, match=r"nan.* in log"):
        jax.jit(lambda x: jnp.log(x - 2) + 1)(X)
