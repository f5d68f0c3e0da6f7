"""Looks for cliffs in JAX's functions and in others' programs, and prints Markdown, worst first.

The simulator's time is set against XLA:CPU's. A card's estimate is set against the least time in
which that card could read the arguments, write the results and compute the products. A package
that is not installed is left out.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

import jax_npu
from benchmarks import timing
from benchmarks.functions import FUNCTIONS
from benchmarks.projects import PROJECTS
from benchmarks.tables import Section, duration, size, times
from xla_lowering.target import Engine, Kernel, chip_named

CARD = "Ascend910B"
_ROUNDS = 2
# Their vectors have any sign, so only the magnitudes are compared.
_UP_TO_SIGN = ("eigh", "qr", "svd")

Row = tuple[float, Sequence[str]]  # How bad it is, and its cells.


def _check(name: str, ours: Any, theirs: Any) -> None:
    for got, want in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        got, want = (np.nan_to_num(np.asarray(x) * 1.0, posinf=0, neginf=0) for x in (got, want))
        if any(word in name for word in _UP_TO_SIGN):
            got, want = abs(got), abs(want)
        if not abs(got - want).mean() <= 1e-3 * abs(want).mean() + 1e-9:
            raise AssertionError(f"{name} gave\n{got}\nwhere XLA:CPU gave\n{want}")


def on_simulator(name: str, clock: Callable[[], float]) -> Row:
    function, *args = FUNCTIONS.get(name) or PROJECTS[name].small_step()
    jitted = jax.jit(function)
    placed = [jax.device_put(args, jax.devices(platform)[0]) for platform in ("npu", "cpu")]

    def seconds(args: Any) -> float:
        timing.wait_until_idle()
        jax.block_until_ready(jitted(*args))  # It wakes the threads, and fills the caches.
        start = clock()
        jax.block_until_ready(jitted(*args))
        return clock() - start

    _check(name, *(jitted(*each) for each in placed))
    ours, theirs = np.min([[seconds(each) for each in placed] for _ in range(_ROUNDS)], axis=0)
    return ours / theirs, (name, duration(ours), duration(theirs), times(theirs / ours))


def _flops(equation: Any) -> int:
    """Counts those of its products. As in a report, a loop of unknown length has one trip."""
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
    elif name == "conv_general_dilated":
        kernel, out_axis = equation.invars[1].aval, params["dimension_numbers"].rhs_spec[0]
        depth = kernel.size // kernel.shape[out_axis] // math.prod(params["lhs_dilation"])
    else:
        inner = [sum(map(_flops, jaxpr.eqns)) for jaxpr in core.jaxprs_in_params(params)]
        return max(inner) if name == "cond" else sum(inner) * params.get("length", 1)
    return 2 * depth * equation.outvars[0].aval.size


def on_card(name: str) -> Row:
    function, *args = FUNCTIONS.get(name) or PROJECTS[name].step()
    traced, chip = jax.jit(function).trace(*args), chip_named(CARD)
    plan = jax_npu.explain(traced, target=CARD)
    arrays = [*traced.jaxpr.in_avals, *traced.jaxpr.out_avals]
    needed = sum(x.size * x.dtype.itemsize for x in arrays)
    on_the_cube = sum(map(_flops, traced.jaxpr.eqns)) / chip.cube_peak(bits=32)
    least = max(chip.seconds(Kernel("copy", Engine.VECTOR, needed, 0)), on_the_cube)
    ratio, counts = plan.device_seconds / least, (plan.device_kernels, plan.ai_cpu_ops)
    figures = duration(plan.device_seconds), f"{ratio:,.0f}x", size(plan.bytes_moved), size(needed)
    return ratio, (name, *figures, *(str(len(each)) for each in counts))


def _ranked(title: str, header: Sequence[str], rows: Iterator[Row]) -> Section:
    return Section(title, ("", *header), [cells for _, cells in sorted(rows, reverse=True)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only what has one of these in its name")
    parser.add_argument("--only", choices=["simulator", "card"])
    parser.add_argument("--cpu-time", action="store_true", help="for a machine with other work")
    args = parser.parse_args()
    known = [*FUNCTIONS, *(name for name, project in PROJECTS.items() if project.is_installed)]
    names = [name for name in known if any(word in name for word in args.words or [""])]
    if not names:
        parser.error(f"no function has {' or '.join(args.words)} in its name")
    if args.only != "simulator":
        header = "Estimate", "Over the least", "Moved", "Needed", "Kernels", "On the AI CPU"
        print(_ranked(f"An {CARD}", header, map(on_card, names)), flush=True)
    if args.only != "card":
        clock = time.process_time if args.cpu_time else time.perf_counter
        rows = (on_simulator(name, clock) for name in names)
        print(_ranked("The simulator", ("NPU", "XLA:CPU", "Speed-up"), rows))


if __name__ == "__main__":
    main()
