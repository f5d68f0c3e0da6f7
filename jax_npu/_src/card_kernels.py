"""A card's machine code for the kernels of one program."""

from __future__ import annotations

import concurrent.futures
import os
from collections.abc import Sequence

from jax_npu._src.settings import settings
from jax_npu._src.trials import Examiner
from jax_npu._src.trials.ledger import Decision, Ledger
from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.bisheng.bishengir import Bishengir
from xla_lowering.codegen.bisheng.cache import compile_cached
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.refusal import Mishap, Refusal
from xla_lowering.codegen.tiles.mlir import source_of
from xla_lowering.target import Target

_MOST_COMPILERS = 16


class CardKernels:
    """Compiles each, tries it on the card, and settles on it with the job's other processes."""

    def __init__(self, compiler: Bishengir, target: Target, options: bytes) -> None:
        self._compiler, self._examiner = compiler, Examiner(target, options)
        self.ledger = Ledger()

    def __call__(self, kernels: Sequence[Generated]) -> list[Decision]:
        pool = concurrent.futures.ThreadPoolExecutor(
            min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)
        )
        try:
            proposals = list(pool.map(self._propose, kernels))  # A compile would disturb a race.
        finally:
            pool.shutdown(cancel_futures=True)
        return [self._decide(kernel, *proposal) for kernel, proposal in zip(kernels, proposals)]

    def _propose(self, kernel: Generated) -> tuple[str, Decision]:
        """Returns a text that describes the kernel in any process, and what the compiler makes."""
        source = source_of(kernel.tiles)
        name = f"{kernel.tiles.blocks}\n{kernel.twin}\n{source}"
        try:
            proposal = self.ledger.find(name) or compile_cached(self._compiler, source)
        except Refusal as refusal:
            return name, refusal
        if isinstance(proposal, Binary) and proposal.workspace > kernel.workspace:
            return name, Refusal(f"each block asks for a workspace of {proposal.workspace:,} bytes")
        return name, proposal

    def _decide(self, kernel: Generated, name: str, proposal: Decision) -> Decision:
        if isinstance(proposal, Mishap) and settings().deterministic:
            raise ChildProcessError(
                f"{proposal}. JAX_NPU_DETERMINISTIC is on, so a kernel cannot be dropped for that: "
                "try again, or set JAX_NPU_FUSION=off"
            )

        def is_decided() -> bool:
            return self.ledger.find(name) is not None

        if isinstance(proposal, Binary) and settings().fusion == "auto" and not is_decided():
            proposal = self._examiner.objection(kernel, proposal, is_decided) or proposal
        return self.ledger.settle(name, proposal)
