"""What a program will do on a card, step by step, and what that will cost."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.host import HostFunction
from xla_lowering.program import Program
from xla_lowering.report import text, totals
from xla_lowering.report.rows import Walk
from xla_lowering.target import Chip, Engine


class Report:
    """How a function runs on the NPU. It prints as a summary and a table.

    A list has a loop's steps once, and those of every branch. A total counts a loop once unless
    its trips are known, and only the costliest of several branches.
    """

    def __init__(
        self,
        program: Program,
        chip: Chip,
        host_functions: Sequence[HostFunction] = (),
        notes: Sequence[str] = (),  # For each fast path that is not taken: where, and why.
        has_host_code: bool = False,  # Its fused kernels are the simulator's.
    ) -> None:
        self._rows = tuple(Walk(chip, host_functions).rows(program.steps))
        self._totals = totals.Totals(self._rows, chip, program)
        self._notes, self._has_host_code = tuple(notes), has_host_code

    @property
    def kernels(self) -> list[str]:
        """The operators and fused kernels, in launch order."""
        return [row.name for row in self._rows if row.kind in ("call", "kernel")]

    @property
    def device_kernels(self) -> list[str]:
        """Every kernel that a card runs, with the library's inner Transpose, Cast and TransData."""
        engines = Engine.VECTOR, Engine.CUBE, Engine.AI_CPU
        return [each.name for row in self._rows for each in row.kernels if each.engine in engines]

    @property
    def host_ops(self) -> list[str]:
        """The ops that run on the host because a card cannot compute them."""
        return [row.name for row in self._rows if row.kind == "host"]

    @property
    def ai_cpu_ops(self) -> list[str]:
        """The operators, and the kernels inside others, that a card runs on its slow AI CPU."""
        return [name for row in self._rows for name in row.ai_cpu_ops]

    @property
    def collectives(self) -> list[tuple[str, int]]:
        """Each call to HCCL, in order, with the bytes of its operand or result, if larger."""
        return [(row.name, totals.payload(row)) for row in self._rows if row.kind == "collective"]

    @property
    def bytes_moved(self) -> int:
        """Bytes read and written in one run."""
        return self._totals.bytes_moved

    @property
    def temp_bytes(self) -> int:
        """The memory that one run needs beside its arguments and results, with the workspace."""
        return self._totals.temp_bytes

    @property
    def peak_bytes(self) -> int:
        """Arguments, results, constants, temporaries and HCCL's buffers, after donation."""
        return self._totals.peak_bytes

    @property
    def device_seconds(self) -> float:
        """An estimate of the critical path over the card's streams, without the host's launches."""
        return self._totals.device_seconds

    def __repr__(self) -> str:
        return "\n".join(text.lines(self._totals, self._notes, self._has_host_code))
