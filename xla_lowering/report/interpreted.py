"""The Pallas kernels that are interpreted: why, and at what cost."""

from __future__ import annotations

import collections
import re

from xla_lowering.program import Repeat, While
from xla_lowering.provenance import ASKED_TO_INTERPRET, INTERPRETED, UNFUSED
from xla_lowering.report.formatting import duration
from xla_lowering.report.rows import Row
from xla_lowering.report.sources import origin_of
from xla_lowering.report.totals import Totals

_LEAST_SHARE = 0.1
_SCOPE = re.compile(rf"{INTERPRETED}\[([^\]]*)\]\[([^\]]*)\]")
_Kernel = tuple[str, ...]  # Its name, and the cause.


def _kernel_of(source: str) -> _Kernel | None:
    found = _SCOPE.search(source)
    return found and found.groups()


def _is_uncounted(row: Row) -> bool:
    return isinstance(row.step, While) or (isinstance(row.step, Repeat) and row.step.count_is_span)


def interpreted_kernels(totals: Totals) -> list[str]:
    """Returns a note for each. One that is interpreted on purpose gets it only if it is costly."""
    costs = collections.defaultdict[_Kernel, dict[str, float]](dict)
    for source, seconds in totals.seconds_by_source.items():
        if seconds and (kernel := _kernel_of(source)):
            costs[kernel][source] = seconds
    total = {kernel: sum(by_source.values()) for kernel, by_source in costs.items()}
    uncounted = {_kernel_of(row.source) for row in totals.rows if _is_uncounted(row)}
    are_costly = sum(total.values()) >= _LEAST_SHARE * totals.device_seconds

    def is_told(kernel: _Kernel) -> bool:
        return are_costly or kernel in uncounted or kernel[1] not in (ASKED_TO_INTERPRET, UNFUSED)

    def note(kernel: _Kernel) -> str:
        (name, cause), share = kernel, total[kernel] / totals.device_seconds
        line = origin_of(max(costs[kernel], key=costs[kernel].__getitem__)).line
        trips = ", for one trip of a loop of unknown length" * (kernel in uncounted)
        return (
            f"the Pallas kernel {name}{f' at {line}' * bool(line)} is interpreted, as ordinary ops "
            f"that take {duration(total[kernel])} ({share:.0%} of the estimated time{trips}): "
            f"{cause}"
        )

    return [note(x) for x in sorted(total, key=total.__getitem__, reverse=True) if is_told(x)]
