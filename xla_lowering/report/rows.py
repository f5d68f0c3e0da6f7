"""A walk over a finished Program: a row for each step, with the kernels that a card runs for it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xla_lowering import program
from xla_lowering.host import HostFunction
from xla_lowering.ir.attributes import Collective
from xla_lowering.program import Lane
from xla_lowering.target import Engine, Kernel, Reason, Target, described, is_repeatable
from xla_lowering.target.kernel import awaited_copy, host_copy, host_step, memcpy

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
    is_prepared_anew: bool = False  # The host builds its executor for each launch.
    seconds: float = 0  # The card's, for one trip.
    trips: int = 1  # 1 in a loop whose trips are not known, and 0 in all but the costliest branch.
    position: int = 0  # Among all rows.
    depth: int = 0  # In loops and branches.
    size: int = 0  # Of a loop or a case: how many of the rows that follow are inside it.

    @property
    def source(self) -> str:
        return self.step.source

    @property
    def lane(self) -> Lane:
        step = self.step
        return step.lane if isinstance(step, program.Collective | program.Transfer) else Lane.MAIN

    @property
    def bytes_moved(self) -> int:
        """Read and written in one trip."""
        return sum(kernel.traffic for kernel in self.kernels)

    @property
    def workspace(self) -> int:
        return sum(kernel.workspace for kernel in self.kernels)

    @property
    def ai_cpu_ops(self) -> list[str]:
        """Its own kernels go by its name, and those that the library adds by theirs."""
        slow = [kernel for kernel in self.kernels if kernel.engine is Engine.AI_CPU]
        return [self.name if kernel.reason is Reason.WORK else kernel.name for kernel in slow]


def children_of(step: program.Step) -> Sequence[program.Step]:
    match step:
        case program.While():
            return (*step.test, *step.body)
        case program.Repeat():
            return step.body
        case program.Case():
            return tuple(itertools.chain(*step.branches))
    return ()


def trips_of(step: program.Step) -> int:
    """Returns how often its children count."""
    is_counted = isinstance(step, program.Repeat) and not step.count_is_span
    return max(step.count, 0) if is_counted else 1  # type: ignore[attr-defined]


def rows_of(whole: program.Program, target: Target, functions: Sequence[HostFunction]) -> list[Row]:
    # Results, unless they take an argument's memory, and a loop's windows lie elsewhere each time.
    fixed = {program.ARENA_SLOT, program.CONSTANT_SLOT, *(port.slot for port in whole.parameters)}
    walk = _Walk(target, functions, fixed)
    walk.add(whole.steps, depth=0, trips=1)
    return walk.rows


@dataclasses.dataclass(frozen=True)
class _Walk:
    target: Target
    host_functions: Sequence[HostFunction]
    fixed_slots: set[int]
    rows: list[Row] = dataclasses.field(default_factory=list)

    def add(self, steps: Iterable[program.Step], depth: int, trips: int) -> None:
        for step in steps:
            position = len(self.rows)
            self.rows.append(row := self._row(step))
            if isinstance(step, program.Case):
                self._add_branches(step, depth + 1, trips)
            elif row.kind == "control":
                self.add(children_of(step), depth + 1, trips * trips_of(step))
            seconds = sum(map(self.target.chip.seconds, row.kernels))
            self.rows[position] = row._replace(
                seconds=seconds,
                trips=trips,
                position=position,
                depth=depth,
                size=len(self.rows) - position - 1,
            )

    def _add_branches(self, case: program.Case, depth: int, trips: int) -> None:
        rows, branches = self.rows, list[slice]()
        for steps in case.branches:
            first = len(rows)
            self.add(steps, depth, trips)
            branches.append(slice(first, len(rows)))
        seconds = [sum(row.trips * row.seconds for row in rows[branch]) for branch in branches]
        del branches[seconds.index(max(seconds))]
        for branch in branches:
            rows[branch] = [row._replace(trips=0) for row in rows[branch]]

    def _has_moving_list(self, call: program.Call) -> bool:
        """An executor can follow a tensor to a new address, but not if it has a list of them."""
        lists = [
            x
            for x in call.arguments
            if isinstance(x, tuple) and x and isinstance(x[0], program.Tensor)
        ]
        tensors = [
            x for x in itertools.chain(call.arguments, *lists) if isinstance(x, program.Tensor)
        ]
        return bool(lists) and any(x.storage.slot not in self.fixed_slots for x in tensors)

    def _row(self, step: program.Step) -> Row:
        match step:
            case program.Call(_, operator):
                arguments = described(step.arguments)
                anew = not is_repeatable(operator, arguments) or self._has_moving_list(step)
                anew |= step.reads_the_host
                return Row(
                    operator, "call", step, self.target.kernels_of(operator, arguments), anew
                )
            case (
                program.Launch(work=work)
                | program.UserCall(work=work)
                | program.HandlerCall(work=work)
            ):
                is_the_users = isinstance(step, program.UserCall)
                return Row(work.kernel.name, "kernel", step, [work.kernel], is_the_users)
            case program.Copy(to=to):
                return Row("memcpy", "copy", step, [memcpy(to.nbytes)])
            case program.DeviceIndex(to=to):
                return Row("device index", "copy", step, [memcpy(to.nbytes)._replace(read=0)])
            case program.Collective(to=to, origin=origin):
                name, links = f"Hccl{Collective(step.kind).name}", self.target.chip.links
                kernel = links.collective(name, origin.nbytes, to.nbytes, step.groups)
                return Row(name, "collective", step, [kernel])
            case program.Transfer(_, lane, to):
                return Row(_TRANSFERS[lane], "copy", step, [host_copy(to.nbytes)])
            case program.Download(to=to):
                return Row("download", "copy", step, [awaited_copy(to.nbytes)])
            case program.Join():
                return Row("wait", "control", step)
            case program.Host(_, index, inputs, outputs):
                function = self.host_functions[index]
                down, up = (sum(span.nbytes for span in spans) for spans in (inputs, outputs))
                kernel = host_step(down, up, function.flops)
                return Row(
                    function.name, "callback" if function.is_callback else "host", step, [kernel]
                )
        return Row(type(step).__name__.lower(), "control", step)
