"""The one decision on each fused kernel that all processes of a job follow.

A kernel rounds otherwise than its twin, so copies of a value drift apart unless all processes keep
the same kernels. That holds for programs on one card too, such as those that make the weights.

The first process to reach a decision writes it to the job's store, with the kernel's binary, and
it never changes. No process waits for another, so it does not matter which of them compile a
program, in what order, or whether one dies in a trial.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping

from jax_npu._src import jax_internals
from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.refusal import Refusal

Decision = Binary | Refusal


def _encode(decision: Decision) -> str:
    if isinstance(decision, Refusal):
        return json.dumps(str(decision))
    return json.dumps([base64.b64encode(decision.image).decode(), *decision[1:]])


def _decode(entry: str) -> Decision:
    if isinstance(fields := json.loads(entry), str):
        return Refusal(fields)
    return Binary(base64.b64decode(fields[0]), *fields[1:])


def _kernel(entry: str) -> Binary | None:
    decision = _decode(entry)
    return decision if isinstance(decision, Binary) else None


def _key(kernel: str) -> str:
    return f"npu/kernels/{hashlib.sha256(kernel.encode()).hexdigest()}"


class Ledger:
    """The decisions on one program's kernels."""

    def __init__(self) -> None:
        self._job = jax_internals.current_job()
        self.entries: dict[str, str] = {}  # An executable is stored with these.

    def find(self, kernel: str) -> Decision | None:
        entry = self._job.get(_key(kernel)) if self._job else None
        return _decode(entry) if entry else None

    def settle(self, kernel: str, proposal: Decision) -> Decision:
        """Returns the proposal, unless the job has decided already."""
        key = _key(kernel)
        self.entries[key] = self._first(key, _encode(proposal))
        return _decode(self.entries[key])

    def adopt(self, entries: Mapping[str, str]) -> bool:
        """Proposes a stored executable's decisions, and returns whether the job follows them."""
        return all(_kernel(self._first(key, x)) == _kernel(x) for key, x in entries.items())

    def _first(self, key: str, entry: str) -> str:
        if not self._job:
            return entry
        self._job.put(key, entry)
        return self._job.get(key) or entry
