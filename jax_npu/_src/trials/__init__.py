"""Tries each fused kernel on the card, beside its unfused twin, before a program may use it.

trial     what is asked, and the answer
process   another process, since a bad kernel can end a context or never end
worker    what that process does
samples   the inputs, and how far two answers may differ
indices   the inputs that must stay in range
ledger    the decisions that the processes of a job share
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

import jax

from jax_npu._src import driver, jax_internals
from jax_npu._src.toolchain import toolchain
from jax_npu._src.trials import indices, process
from jax_npu._src.trials.trial import Array, Inconclusive, NoWorker, Trial
from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.bisheng.cache import remembered
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.refusal import Refusal
from xla_lowering.errors import Unsupported
from xla_lowering.ir.dtypes import BF16, F16, F32
from xla_lowering.ir.graph import Graph
from xla_lowering.pipeline import compile_twin
from xla_lowering.program import Repeat
from xla_lowering.target import Target

_TIMED_SECONDS, _MOST_TRIPS = 1e-3, 16  # So long a run hides the cost of starting it.
# Once another process has decided, it may be waiting in HCCL, which gives up after 120 s. But to
# stop a trial costs its worker, so one may last this many seconds in any case.
_GRACE = 10.0
_MOST_COUNTED = 7  # For an operand that says how long a loop is.


def _sums_floats(body: Graph) -> bool:
    """In a loop that does, as reflections do, a large number may come to cancel against itself.

    What is left is a rounding error, which depends on the order of the sum.
    """
    return any(x.attrs.get("kind") == "add" and x.dtype.is_float for x in body.nodes)


def _trial(kernel: Generated, binary: Binary, target: Target) -> Trial:
    graph = kernel.twin
    timed, report = compile_twin(graph, target)
    seconds = report.device_seconds + len(report.kernels) * target.chip.launch
    trips = min(int(_TIMED_SECONDS / seconds) + 1, _MOST_TRIPS)
    puts = {i: indices.contested(x) for i, x in enumerate(graph.results) if x.op == "put"}
    with_masks = Graph(graph.parameters, (*graph.results, *puts.values()))
    types = {x.dtype for each in (graph, *graph.regions) for x in each.nodes}
    return Trial(
        binary,
        kernel.tiles.blocks,
        kernel.workspace,
        tuple(kernel.in_place),
        tuple(pair for pair in kernel.overwritable if pair not in kernel.in_place),
        [
            Array(x.dtype.name, x.shape, _MOST_COUNTED if i in kernel.counts else n)
            for i, (x, n) in enumerate(zip(graph.parameters, indices.limits_of(graph)))
        ],
        [Array(x.dtype.name, x.shape) for x in graph.results],
        columns=kernel.combined,
        coarsest=next((each for each in (BF16, F16) if each in types), F32).name,
        twin=(compile_twin(with_masks, target)[0] if puts else timed).encode(),
        puts=tuple(puts),
        trips=trips,
        repeated_twin=timed._replace(steps=(Repeat("", False, trips, (), timed.steps),)).encode(),
        takes_specials=kernel.takes_specials,
        diagonal=kernel.diagonal,
        may_cancel=any(map(_sums_floats, graph.regions)),
    )


def _card(options: bytes) -> str:
    """This process's first of the program's cards, as ASCEND_RT_VISIBLE_DEVICES would name it."""
    ids = jax_internals.placement_of(options).device_ids
    local = jax.local_devices(backend=jax_internals.PLATFORM)
    ordinal = min(local, key=lambda device: device.id not in ids).local_hardware_id
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return visible.split(",")[ordinal] if visible else str(ordinal)


class Examiner:
    """Tries the kernels of one program, which has these compile options."""

    def __init__(self, target: Target, options: bytes) -> None:
        self._target, self._options = target, options
        self._no_worker: NoWorker | None = None  # It is slow to find out again.

    def objection(
        self, kernel: Generated, binary: Binary, is_decided: Callable[[], bool]
    ) -> Refusal | None:
        """It gives up once another process has decided."""
        chain = toolchain()
        facts = driver.chip().name, chain.driver, chain.compiler, binary, kernel.tiles.blocks
        key = f"{facts} {kernel.overwritable} {kernel.twin}".encode()

        def verdict() -> bytes:
            return self._run(_trial(kernel, binary, self._target), is_decided).encode()

        try:
            objection = remembered(key, verdict, ".verdict").decode()
        except Unsupported:
            return Refusal("it could not be checked: the library cannot compute it")
        except Inconclusive as reason:
            return Refusal(f"it could not be checked: {reason}")
        return Refusal(f"on the card, the kernel {objection}") if objection else None

    def _run(self, trial: Trial, is_decided: Callable[[], bool]) -> str:
        if self._no_worker:
            raise self._no_worker
        start = time.monotonic()

        def is_moot() -> bool:
            return time.monotonic() - start > _GRACE and is_decided()

        try:
            return process.run(trial, _card(self._options), is_moot)
        except NoWorker as error:
            self._no_worker = error
            raise
