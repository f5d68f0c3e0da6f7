"""Tries each fused kernel on the card, beside its unfused twin, before a program may use it.

trial     what is asked, and the answer
process   another process, since a bad kernel can end a context or never end
worker    what that process does
samples   the inputs, and how far two answers may differ
ledger    the decisions that the processes of a job share
"""

from __future__ import annotations

import os
import time

import jax

from jax_npu._src import driver, jax_internals
from jax_npu._src.settings import settings
from jax_npu._src.toolchain import toolchain
from jax_npu._src.trials import process
from jax_npu._src.trials.ledger import Ledger
from jax_npu._src.trials.trial import Array, Inconclusive, NoWorker, Trial
from xla_lowering.codegen.fusion.group import Code, Group
from xla_lowering.codegen.hfusion import Decision, Refusal, Twin
from xla_lowering.codegen.hfusion.cache import remembered
from xla_lowering.codegen.hfusion.refusal import Mishap
from xla_lowering.ir.dtypes import BF16, F16, F32
from xla_lowering.program import Program, Repeat

_TIMED_SECONDS, _MOST_TRIPS = 1e-3, 16  # So long a run hides the cost of starting it.
# Once another process has decided, it may be waiting in HCCL, which gives up after 120 s. But to
# stop a trial costs its worker, so one may last this many seconds in any case.
_GRACE = 10.0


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
    """Decides on the kernels of one program, with these compile options."""

    def __init__(self, options: bytes) -> None:
        self.ledger, self._options = Ledger(), options
        self._no_worker: NoWorker | None = None  # It is slow to find out again.

    def decided(self, kernel: str) -> Decision | None:
        return self.ledger.find(kernel)

    def decide(self, kernel: str, proposal: Decision, group: Group, twin: Twin) -> Decision:
        if isinstance(proposal, Mishap) and settings().deterministic:
            raise ChildProcessError(
                f"{proposal}. JAX_NPU_DETERMINISTIC is on, so a kernel cannot be dropped for that: "
                "try again, or set JAX_NPU_FUSION=off"
            )
        if isinstance(proposal, Code) and settings().fusion == "auto" and not self.decided(kernel):
            proposal = self._objection(kernel, proposal, group, twin) or proposal
        return self.ledger.settle(kernel, proposal)

    def _objection(self, kernel: str, code: Code, group: Group, twin: Twin) -> Refusal | None:
        if twin.program is None:
            return Refusal("it could not be checked: the library cannot compute it")
        trial, chain = _trial(group, code, twin.program, twin.seconds), toolchain()
        # The twin's own bytes name the user's files, which have no bearing on the verdict.
        facts = driver.chip().name, chain.driver, chain.compiler, code, trial.parameters
        key = repr(facts).encode() + str(group.graph).encode()
        try:
            verdict = remembered(key, lambda: self._run(kernel, trial).encode(), ".verdict")
        except Inconclusive as reason:
            return Refusal(f"it could not be checked: {reason}")
        return Refusal(f"on the card, the kernel {verdict.decode()}") if verdict else None

    def _run(self, kernel: str, trial: Trial) -> str:
        if self._no_worker:
            raise self._no_worker
        start = time.monotonic()

        def is_moot() -> bool:
            return time.monotonic() - start > _GRACE and bool(self.decided(kernel))

        try:
            return process.run(trial, _card(self._options), is_moot)
        except NoWorker as error:
            self._no_worker = error
            raise
