"""A report in words: a page, and the listing of every step."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from xla_lowering import program
from xla_lowering.report.formatting import counted, duration, last, printable, size, table
from xla_lowering.report.lines import Line
from xla_lowering.report.memory import Holder
from xla_lowering.report.rows import Row
from xla_lowering.report.sources import origin_of
from xla_lowering.report.totals import Totals, payload
from xla_lowering.target import OPERATORS, Chip, accuracy

_MOST_LINES, _MOST_HOLDERS, _MOST_NOTES, _MOST_STEPS = 10, 6, 4, 10
_WIDTH, _WIDEST_LINE, _WIDEST_SCOPE, _WIDEST_NOTE = 100, 120, 60, 300


def joined(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def page(totals: Totals, notes: Sequence[str]) -> Iterator[str]:
    yield f"Estimated for one {totals.chip.name}:"
    yield from summary(totals)
    yield from textwrap.wrap(f"{trust()} {unchecked(totals)}", _WIDTH)
    yield from caveats(totals)
    if totals.lines:
        yield from ("", *costliest(totals, _MOST_LINES))
    if totals.memory.holders:
        yield from ("", *largest(totals.memory.holders, _MOST_HOLDERS))
    is_short = len(totals.rows) <= _MOST_STEPS
    yield from ("", *(_steps(totals, brief=True) if is_short and totals.rows else ()))
    yield from first_notes(notes, _MOST_NOTES)
    if not is_short or notes[_MOST_NOTES:]:
        yield "print(report.listing()) shows every launch and note."
    yield _counts(totals)


def first_notes(notes: Sequence[str], most: int) -> Iterator[str]:
    yield from (textwrap.shorten(note, _WIDEST_NOTE) for note in notes[:most])
    if notes[most:]:
        yield f"And {counted(len(notes) - most, 'more note')}."


def listing(totals: Totals, notes: Sequence[str]) -> Iterator[str]:
    yield from (*_steps(totals), *notes, _counts(totals))


def fit(nbytes: int, chip: Chip) -> str:
    if nbytes <= chip.memory:
        return f"fits in {size(chip.memory)}"
    return f"does not fit in {size(chip.memory)}, and lacks {size(nbytes - chip.memory)}"


def times(totals: Totals) -> str:
    device, launch = totals.device_seconds, totals.launches.seconds
    limit = "the host's launches are" if launch > device else "the card is"
    return f"{duration(device)} on the card, {duration(launch)} to launch: {limit} the limit"


def fusion(totals: Totals) -> str:
    if totals.target.fuses:
        fused = sum(isinstance(row.step, program.Launch) for row in totals.rows)
        return f"on, with {counted(fused, 'fused kernel')}"
    return "off"


def summary(totals: Totals) -> Iterator[str]:
    memory, launches = totals.memory, totals.launches
    yield f"  time    {times(totals)}"
    yield (
        f"  memory  {size(memory.peak_bytes)} at the peak, with {size(memory.temp_bytes)} of "
        f"temporaries: {fit(memory.peak_bytes, totals.chip)}"
    )
    if memory.pinned_bytes:
        yield f"  host    {size(memory.pinned_bytes)} of pinned memory"
    if side := totals.side_seconds:
        hidden = duration(max(totals.busy_seconds - totals.device_seconds, 0))
        yield f"  streams {duration(side)} of collectives and host copies, with {hidden} hidden"
    yield f"  cube    {totals.cube_share:.0%} of its peak"
    anew = f", of which {launches.prepared:,} prepared anew" * bool(launches.prepared)
    graphs, calls = counted(launches.graphs, "graph"), counted(launches.calls, "call")
    yield f"  launch  {graphs} and {calls}{anew}"
    yield f"  fusion  {fusion(totals)}"


def trust() -> str:
    return (
        "Times are estimates: no card has run this plan. On measurements from real cards that it "
        f"was not fitted to, the model errs by {accuracy.MEDIAN_ERROR}x at the median and "
        f"{accuracy.NINETIETH_ERROR}x at the 90th percentile."
    )


def unchecked(totals: Totals) -> str:
    share = totals.unchecked_share
    return f"{share:.0%} of this plan's time is in kinds of kernel that nothing has checked."


def caveats(totals: Totals) -> Iterator[str]:
    steps = [row.step for row in totals.rows]
    if not totals.chip.is_known:
        yield f"The {totals.chip.name} is not a known chip: these are a 910B1's rates and memory."
    if loops := [_place(origin_of(step.source).line) for step in steps if _has_unknown_trips(step)]:
        others = f", and {len(loops) - 1:,} more" * bool(loops[1:])
        yield f"A loop whose trips are not known counts once: {loops[0]}{others}."
    if any(isinstance(step, program.Case) for step in steps):
        yield "Only the costliest branch of a case counts."
    if any(isinstance(step, program.Download) for step in steps):
        yield "Decoding stops at the end of each sequence. These figures are those of full caches."
    if any(isinstance(step, program.Host) for step in steps):
        yield "The time of Python in a host step or a callback is left out, unless it calls LAPACK."


def _has_unknown_trips(step: program.Step) -> bool:
    return isinstance(step, program.While) or (
        isinstance(step, program.Repeat) and step.count_is_span
    )


def _place(line: str) -> str:
    return last(line, _WIDEST_LINE)


def costliest(totals: Totals, most: int) -> Iterator[str]:
    def cells(line: Line) -> Sequence[str]:
        share, op = line.seconds / totals.device_seconds, f"{line.scope}/{line.op}".lstrip("/")
        return (
            duration(line.seconds),
            f"{share:.0%}",
            line.why,
            _place(line.line or "(none)"),
            last(op, _WIDEST_SCOPE),
        )

    return table("time share why line op", map(cells, totals.lines[:most]))


def largest(holders: Sequence[Holder], most: int) -> Iterator[str]:
    whole = sum(holder.nbytes for holder in holders)

    def cells(holder: Holder) -> Sequence[str]:
        nbytes, what, line, scope = holder
        place = _place(line), last(scope, _WIDEST_SCOPE)
        return size(nbytes), f"{nbytes / whole:.0%}", what[:_WIDEST_SCOPE], *place

    return table("memory share holder line scope", map(cells, holders[:most]))


def outputs(step: program.Step) -> str:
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


def inner_kernels(row: Row) -> str:
    counts = collections.Counter(each.name for each in row.kernels if row.kind == "call")
    return ", ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())


def _steps(totals: Totals, brief: bool = False) -> Iterator[str]:
    """The bytes and the time are those of one trip."""

    def cells(row: Row) -> Sequence[str]:
        unit = " (host)" if row.kind == "host" else " (AI CPU)" if row.ai_cpu_ops else ""
        return (
            "  " * row.depth + row.name + unit,
            f"{outputs(row.step):.48}",
            f"{row.bytes_moved:,}",
            duration(row.seconds) if row.kernels else "",
            inner_kernels(row),
            _place(origin_of(row.source).line) if brief else row.source,
        )

    return table("step outputs bytes time kernels source", map(cells, totals.rows))


def _counts(totals: Totals) -> str:
    launches = sum(row.kind in ("call", "kernel") for row in totals.rows)
    line = f"launches: {launches}, bytes moved: {totals.bytes_moved:,}"
    if calls := [row for row in totals.rows if row.kind == "collective"]:
        count, sent = (
            sum(row.trips for row in calls),
            sum(row.trips * payload(row) for row in calls),
        )
        line += f", collectives: {count} of {sent:,} bytes"
    return f"{line}, temporary bytes: {totals.memory.temp_bytes:,}"
