"""A report in words: a summary, the costliest lines of the source, and then every step."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from xla_lowering import program
from xla_lowering.report.rows import Row
from xla_lowering.report.totals import Totals, payload
from xla_lowering.target import OPERATORS, Chip, Engine, Kernel, Reason
from xla_lowering.target.chip import HOW_CHECKED

_MOST_LINES = 10


def lines(totals: Totals, notes: Sequence[str], has_host_code: bool) -> Iterator[str]:
    yield from _summary(totals)
    yield from _caveats(totals, has_host_code)
    if totals.device_seconds:
        yield from ("", *_table("time share why line op", _costliest(totals)))
    yield from ("", *_table("step outputs bytes time kernels source", _steps(totals)))
    yield from dict.fromkeys(notes)
    yield _last_line(totals)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:,.{0 if seconds * scale >= 100 else 1}f} {unit}"


def _size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:,.{bool(power):d}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _summary(totals: Totals) -> Iterator[str]:
    chip, device, launch = totals.chip, totals.device_seconds, totals.launch_seconds
    limit = "the host's launches are" if launch > device else "the card is"
    fit = "fits" if totals.peak_bytes <= chip.memory else "does not fit"
    hccl = f" and {_size(totals.hccl_bytes)} for HCCL" if totals.hccl_bytes else ""
    yield f"Estimated for one {chip.name}:"
    times = f"{_duration(device)} on the card, {_duration(launch)} to launch"
    yield f"  time    {times}: {limit} the limit"
    yield (
        f"  memory  {_size(totals.peak_bytes)} at the peak, with {_size(totals.temp_bytes)} of "
        f"temporaries{hccl}: {fit} in {_size(chip.memory)}"
    )
    if totals.pinned_bytes:
        yield f"  host    {_size(totals.pinned_bytes)} of pinned memory"
    if side := totals.side_seconds:
        hidden = _duration(max(totals.busy_seconds - device, 0))
        yield f"  streams {_duration(side)} of collectives and host copies, with {hidden} hidden"
    yield f"  cube    {totals.cube_share:.0%} of its peak"


def _caveats(totals: Totals, has_host_code: bool) -> Iterator[str]:
    yield from HOW_CHECKED.splitlines()
    steps = [row.step for row in totals.rows]
    if not totals.chip.is_known:
        yield f"The {totals.chip.name} is not a known chip: these are a 910B1's rates and memory."
    if has_host_code:
        yield "No card runs these fused kernels. For a card's own plan, give explain a target."
    if any(map(_has_unknown_trips, steps)):
        yield "A loop whose trips are not known counts once."
    if any(isinstance(step, program.Case) for step in steps):
        yield "Only the costliest branch of a case counts."
    if any(isinstance(step, program.Host) for step in steps):
        yield "The time that Python takes in a host step or a callback is left out."


def _has_unknown_trips(step: program.Step) -> bool:
    return isinstance(step, program.While) or (
        isinstance(step, program.Repeat) and step.count_is_span
    )


def _why(kernel: Kernel, chip: Chip) -> str:
    if kernel.engine is Engine.AI_CPU:
        return "AI CPU"
    if kernel.sent:
        return "communication"
    if kernel.reason is not Reason.WORK:
        return kernel.reason.value
    parts = {"memory": chip.traffic, "arithmetic": chip.arithmetic, "starting kernels": chip.start}
    return max(parts, key=lambda part: parts[part](kernel))


def _costliest(totals: Totals) -> Iterator[Sequence[str]]:
    """Each line comes with the cause, and the op, that take the most of its time."""
    costs: dict[str, dict[tuple[str, str], float]] = {}
    for row in totals.rows:
        op, _, line = row.source.partition(" at ")
        for kernel in row.kernels if row.trips else ():
            parts = costs.setdefault(line or op, collections.defaultdict(float))
            parts[_why(kernel, totals.chip), op] += row.trips * totals.chip.seconds(kernel)
    whole = totals.busy_seconds
    for line in sorted(costs, key=lambda line: -sum(costs[line].values()))[:_MOST_LINES]:
        parts, seconds = costs[line], sum(costs[line].values())
        causes = {why: sum(t for (each, _), t in parts.items() if each == why) for why, _ in parts}
        why, op = max(parts, key=lambda key: (causes[key[0]], parts[key]))
        yield _duration(seconds), f"{seconds / whole:.0%}", why, line, op * (op != line)


def _outputs(step: program.Step) -> str:
    match step:
        case (
            program.Launch(work=work) | program.UserCall(work=work) | program.HandlerCall(work=work)
        ):
            return work.outputs
        case program.Call(_, operator, arguments):
            kinds = OPERATORS[operator].parameters
            written = [each for kind, each in zip(kinds, arguments) if "Out" in kind and each]
            tensors = [x for each in written for x in (each if isinstance(each, tuple) else [each])]
            return ", ".join(f"{x.dtype}[{','.join(map(str, x.shape))}]" for x in tensors)
        case program.Repeat(count=int(count)):
            return f"{count:,} trips"
    return ""


def _label(row: Row) -> str:
    place = " (host)" if row.kind == "host" else " (AI CPU)" if row.ai_cpu_ops else ""
    return "  " * row.depth + row.name + place


def _steps(totals: Totals) -> Iterator[Sequence[str]]:
    """The bytes and the time are those of one trip."""
    for row in totals.rows:
        counts = collections.Counter(each.name for each in row.kernels if row.kind == "call")
        inner = ", ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())
        time = _duration(row._replace(trips=1).seconds(totals.chip)) if row.kernels else ""
        outputs = f"{_outputs(row.step):.48}"
        yield _label(row), outputs, f"{row.bytes_moved:,}", time, inner, row.source


def _table(header: str, rows: Iterator[Sequence[str]]) -> Iterator[str]:
    table = [names := header.split(), *rows]
    sides = [">" if name in ("time", "share", "bytes") else "<" for name in names]
    formats = [f"{side}{max(map(len, column))}" for side, column in zip(sides, zip(*table))]
    return ("  ".join(map(format, row, formats)).rstrip() for row in table)


def _last_line(totals: Totals) -> str:
    launches = sum(row.kind in ("call", "kernel") for row in totals.rows)
    line = f"launches: {launches}, bytes moved: {totals.bytes_moved:,}"
    if calls := [row for row in totals.rows if row.kind == "collective"]:
        count, sent = (
            sum(row.trips for row in calls),
            sum(row.trips * payload(row) for row in calls),
        )
        line += f", collectives: {count} of {sent:,} bytes"
    return f"{line}, temporary bytes: {totals.temp_bytes:,}"
