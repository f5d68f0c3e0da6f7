"""Tries each fused kernel on the card, beside its unfused twin, before a program may use it.

trial     what is asked, and the answer
process   another process, since a bad kernel can end a context or never end
worker    what that process does
samples   the inputs, and how far two answers may differ
"""

from __future__ import annotations

import os

import jax

from jax_npu._src import driver, jax_internals
from jax_npu._src.toolchain import toolchain
from jax_npu._src.trials import process
from jax_npu._src.trials.trial import Array, Inconclusive, NoWorker, Trial
from xla_lowering.codegen.fusion.group import Code, Group
from xla_lowering.codegen.hfusion import Refusal, Twin
from xla_lowering.codegen.hfusion.cache import remembered
from xla_lowering.ir.dtypes import BF16, F16, F32
from xla_lowering.program import Program, Repeat

_TIMED_SECONDS, _MOST_TRIPS = 1e-3, 16  # So long a run hides the cost of starting it.


def _trial(group: Group, code: Code, twin: Program, seconds: float) -> Trial:
    graph, trips = group.graph, min(int(_TIMED_SECONDS / seconds) + 1, _MOST_TRIPS)
    types = {x.dtype for x in graph.nodes}
    return Trial(
        code,
        [Array(x.dtype.name, x.shape) for x in graph.parameters],
        [Array(x.dtype.name, x.shape) for x in graph.results],
        columns=group.nests[0].domain.columns,
        coarsest=next((each for each in (BF16, F16) if each in types), F32).name,
        twin=twin.encode(),
        trips=trips,
        repeated_twin=twin._replace(steps=(Repeat("", False, trips, (), twin.steps),)).encode(),
    )


def _card(options: bytes) -> str:
    """This process's first of the program's cards, as ASCEND_RT_VISIBLE_DEVICES would name it."""
    ids = jax_internals.placement_of(options).device_ids
    local = jax.local_devices(backend=jax_internals.PLATFORM)
    ordinal = min(local, key=lambda device: device.id not in ids).local_hardware_id
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return visible.split(",")[ordinal] if visible else str(ordinal)


class Judge:
    """For one program, with these compile options."""

    def __init__(self, options: bytes) -> None:
        self._options = options
        self._no_worker: NoWorker | None = None  # It is slow to find out again.

    def __call__(self, group: Group, code: Code, twin: Twin) -> None:
        if twin.program is None:
            raise Refusal("it could not be checked: the library cannot compute it")
        trial, chain = _trial(group, code, twin.program, twin.seconds), toolchain()
        # The twin's own bytes name the user's files, which have no bearing on the verdict.
        facts = driver.chip().name, chain.driver, chain.compiler, code, trial.parameters
        key = repr(facts).encode() + str(group.graph).encode()
        try:
            verdict = remembered(key, lambda: self._run(trial).encode(), ".verdict")
        except Inconclusive as reason:
            raise Refusal(f"it could not be checked: {reason}") from None
        if verdict:
            raise Refusal(f"on the card, the kernel {verdict.decode()}")

    def _run(self, trial: Trial) -> str:
        if self._no_worker:
            raise self._no_worker
        try:
            return process.run(trial, _card(self._options))
        except NoWorker as error:
            self._no_worker = error
            raise
