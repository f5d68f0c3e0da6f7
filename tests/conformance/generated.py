"""Holds generated programs to the rule of docs/operators.md, fused and unfused.

A generator is a function from a `random.Random` to a `Case`.
"""

import argparse
import contextlib
import dataclasses
import random
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from random_programs import fusion_mode
from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import QUICK_CPU
from support.accuracy import assert_accurate

# With excess precision, XLA:CPU would skip roundings that the program asks for.
_REFERENCE = QUICK_CPU | {"xla_backend_optimization_level": 0, "xla_allow_excess_precision": False}


@dataclasses.dataclass
class Case:
    description: str
    # It takes a function that gives the type to use in place of each float type, and the arguments.
    program: Callable
    arguments: list
    keeps_nan: bool = True
    terms: float = 0
    setting: Callable = contextlib.nullcontext  # Is in force as the NPU compiles.


def _run(case, platform, arguments, retype=lambda dtype: dtype):
    device = jax.devices(platform)[0]
    options = _REFERENCE if platform == "cpu" else None
    program = jax.jit(lambda *xs: case.program(retype, *xs), compiler_options=options)
    with jax.default_device(device):
        return jax.tree.map(np.asarray, program(*jax.device_put(arguments, device)))


def compare(case):
    cpu = _run(case, "cpu", case.arguments)
    with jax.enable_x64():
        is_float = lambda x: jnp.issubdtype(x.dtype, jnp.floating)
        wide = [x.astype(np.float64) if is_float(x) else x for x in case.arguments]
        exact = _run(case, "cpu", wide, lambda _: np.float64)
    for fusion in ("off", "on"):
        try:
            with fusion_mode(fusion), case.setting():
                got = _run(case, "npu", case.arguments)
            assert_accurate(got, cpu, exact, keeps_nan=case.keeps_nan, terms=case.terms)
        except Exception as error:
            error.add_note(f"With fusion {fusion}: {case.description}")
            raise


def main(generate, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--examples", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    options, failures = parser.parse_args(), 0
    for seed in tqdm(range(options.first, options.first + options.examples), disable=None):
        try:
            compare(generate(random.Random(seed)))
        except Exception as error:
            failures += 1
            tqdm.write(f"seed {seed}: {error} {getattr(error, '__notes__', '')}")
        if seed % 100 == 99:
            jax.clear_caches()
    print(f"{options.examples - failures} of {options.examples} programs keep the rule.")
    sys.exit(failures > 0)
