"""A walk over a finished Program: a row for each step, with the kernels that a card runs for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xla_lowering import program, target
from xla_lowering.host import HostFunction
from xla_lowering.ir.attributes import Collective
from xla_lowering.program import Lane
from xla_lowering.target import Chip, Engine, Kernel, Reason
from xla_lowering.target.kernel import host_copy, memcpy

_TRANSFERS = {
    Lane.MAIN: "copy on host",
    Lane.TO_HOST: "copy to host",
    Lane.TO_DEVICE: "copy to device",
}


class Row(NamedTuple):
    name: str
    kind: str  # "call", "kernel", "copy", "collective", "host", "callback" or "control".
    step: program.Step
    kernels: Sequence[Kernel] = ()
    depth: int = 0  # In loops and branches.
    trips: int = 1  # 1 in a loop whose trips are not known, and 0 in all but the costliest branch.
    is_repeatable: bool = True

    @property
    def source(self) -> str:
        return self.step.source

    @property
    def bytes_moved(self) -> int:
        """Read and written in one trip."""
        return sum(kernel.traffic for kernel in self.kernels)

    @property
    def ai_cpu_ops(self) -> list[str]:
        """Its own kernels go by its name, and those that the library adds by theirs."""
        slow = [kernel for kernel in self.kernels if kernel.engine is Engine.AI_CPU]
        return [self.name if kernel.reason is Reason.WORK else kernel.name for kernel in slow]

    def seconds(self, chip: Chip) -> float:
        """The card's, on all trips."""
        return self.trips * sum(map(chip.seconds, self.kernels))

    def launch_seconds(self, chip: Chip) -> float:
        """The host's, on all trips."""
        if self.kind == "control":
            return 0
        return self.trips * (chip.launch + chip.preparation * (not self.is_repeatable))


@dataclasses.dataclass(frozen=True)
class Walk:
    chip: Chip
    host_functions: Sequence[HostFunction]

    def rows(self, steps: Iterable[program.Step], depth: int = 0, trips: int = 1) -> Iterator[Row]:
        for step in steps:
            yield self._row(step)._replace(depth=depth, trips=trips)
            match step:
                case program.While():
                    yield from self.rows((*step.test, *step.body), depth + 1, trips)
                case program.Repeat():
                    count = max(step.count, 0) if isinstance(step.count, int) else 1
                    yield from self.rows(step.body, depth + 1, trips * count)
                case program.Case():
                    yield from self._branches(step, depth + 1, trips)

    def _branches(self, case: program.Case, depth: int, trips: int) -> Iterator[Row]:
        branches = [list(self.rows(steps, depth, trips)) for steps in case.branches]
        costliest = max(branches, key=lambda rows: sum(row.seconds(self.chip) for row in rows))
        for rows in branches:
            yield from rows if rows is costliest else (row._replace(trips=0) for row in rows)

    def _row(self, step: program.Step) -> Row:
        match step:
            case program.Call(_, operator):
                arguments = target.described(step.arguments)
                kernels = target.kernels_of(operator, arguments)
                kept = target.is_repeatable(operator, arguments)
                return Row(operator, "call", step, kernels, is_repeatable=kept)
            case (
                program.Launch(work=work)
                | program.UserCall(work=work)
                | program.HandlerCall(work=work)
            ):
                kernel = Kernel(work.name, Engine.VECTOR, work.traffic, 0, work.instructions)
                return Row(work.name, "kernel", step, [kernel])
            case program.Copy(to=to):
                return Row("memcpy", "copy", step, [memcpy(to.nbytes)])
            case program.DeviceIndex(to=to):
                return Row("device index", "copy", step, [memcpy(to.nbytes)._replace(read=0)])
            case program.Collective(to=to, origin=origin):
                name, devices = f"Hccl{Collective(step.kind).name}", max(map(len, step.groups))
                kernel = self.chip.collective(name, origin.nbytes, to.nbytes, devices)
                return Row(name, "collective", step, [kernel])
            case program.Transfer(_, lane, to):
                return Row(_TRANSFERS[lane], "copy", step, [host_copy(to.nbytes)])
            case program.Join():
                return Row("wait", "control", step)
            case program.Host(_, index, inputs, outputs):
                function = self.host_functions[index]
                down, up = (sum(span.nbytes for span in spans) for spans in (inputs, outputs))
                kernel = Kernel("memcpy", Engine.DMA, down, up, sent=down + up)
                return Row(
                    function.name, "callback" if function.is_callback else "host", step, [kernel]
                )
        return Row(type(step).__name__.lower(), "control", step)
