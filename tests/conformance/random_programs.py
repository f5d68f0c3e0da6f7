"""Runs random programs fused, unfused and on XLA:CPU, and asserts that they agree exactly."""

import argparse
import contextlib
import os
import random
import sys
import warnings
from pathlib import Path
from unittest import mock

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies
from program_builder import DTYPES, Builder, Term, random_input, random_shape
from program_steps import grow

from jax_npu._src.settings import settings
from jax_npu._src.toolchain import toolchain

SEEDS = strategies.integers(0, 2**32 - 1)
# XLA:CPU's fusions overwrite a slice while they still read it, its simplifier misplaces slices of
# strided slices, and its reductions in the YNN library lose NaN. The reference runs without them.
PLAIN_XLA = {
    "xla_disable_hlo_passes": "fusion,algsimp",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 0,
}


def build(seed, steps):
    """A jaxpr, its arguments, and for each result whether the signs of its zeros are defined."""
    rng, signed_zeros = random.Random(seed), []

    # A step asks for arguments as it goes. They are traced as constants, and then taken out.
    def fresh(rng, shape, dtype):
        array, bound = random_input(rng, shape, dtype)
        traced = jax.device_put(np.atleast_1d(array))  # A scalar would become a literal.
        return Term(traced.reshape(shape), bound, signed_zeros=True)

    def program():
        builder = Builder([fresh(rng, random_shape(rng, 0.25), rng.choice(DTYPES))], fresh)
        for each in steps:
            grow(builder, each)
        chance = rng.choice([0.1, 0.3, 0.6])
        results = [term for term in builder.terms[:-2] if rng.random() < chance]
        results += builder.terms[-2:]
        signed_zeros.extend(term.is_float and term.signed_zeros for term in results)
        return [term.array for term in results]

    closed = jax.make_jaxpr(program)()
    return closed.jaxpr, [np.asarray(x) for x in closed.consts], signed_zeros


@contextlib.contextmanager
def fusion_mode(fusion):
    with mock.patch.dict(os.environ, JAX_NPU_FUSION=fusion):
        settings.cache_clear()
        toolchain.cache_clear()
        try:
            yield
        finally:
            settings.cache_clear()
            toolchain.cache_clear()


def run(jaxpr, arguments, donated, platform, fusion="auto"):
    device = jax.devices(platform)[0]
    program = jax.jit(
        lambda *xs: jax.core.eval_jaxpr(jaxpr, xs),
        donate_argnums=donated,
        compiler_options=PLAIN_XLA if platform == "cpu" else None,
    )
    inputs = [jax.device_put(x.copy(), device) for x in arguments]
    with fusion_mode(fusion), jax.default_device(device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        results = [np.asarray(x) for x in program(*inputs)]
    for i, (kept, original) in enumerate(zip(inputs, arguments)):
        assert i in donated or np.asarray(kept).tobytes() == original.tobytes(), "an input changed"
    return results


def compare(seed, steps, card=None):
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        jaxpr, arguments, signed_zeros = build(seed, steps)
        donated = [i for i in range(len(arguments)) if seed >> i % 32 & 1]
        expected = run(jaxpr, arguments, [], "cpu")
        for fusion in ["on"] if card else ["off", "on"]:
            try:
                actual = run(jaxpr, arguments, donated, "npu", fusion)
                for i, each in enumerate(zip(actual, expected, signed_zeros, strict=True)):
                    _assert_identical(*each, f"result {i}")
                if card:
                    card.assert_no_scalar_routine()
            except Exception as error:
                error.add_note(f"With fusion {fusion}, donating {donated}, of\n{jaxpr}")
                raise


def _assert_identical(actual, expected, signed_zeros, name):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if jnp.issubdtype(actual.dtype, jnp.floating):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, name)
    if signed_zeros:
        signs = [np.signbit(x) & (x == 0) for x in (actual, expected)]
        np.testing.assert_array_equal(*signs, f"the signs of the zeros of {name}")


def search(examples, seed, shrink=False, card=None):
    """Raises the first failure, or with `shrink` that of the shortest program that has one."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(SEEDS, strategies.lists(SEEDS, min_size=6, max_size=24, unique=True))
    def agree(seed, steps):
        compare(seed, steps, card)

    agree()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="spend minutes to shorten a failure")
    parser.add_argument("--card-kernels", action="store_true", help="in the HIVM interpreter")
    options = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.card_kernels import card_kernels

    with card_kernels() if options.card_kernels else contextlib.nullcontext() as card:
        search(options.examples, options.seed, options.shrink, card)
    print(f"{options.examples} programs agree.")
