"""Runs the cases in both fusion modes, and writes the report."""

from __future__ import annotations

import contextlib
import platform
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from jax_npu._src.check.cases import all_cases
from jax_npu._src.check.worker import Catalogue, NoDevice, Result, Worker
from xla_lowering.target import OPERATORS

_HEADING = f"{'':<5}{'case':<34}{'error/tolerance':>16}  launches"


def _rows(results: Sequence[Result]) -> Iterator[str]:
    for result in sorted(results, key=lambda result: not result.outcome.failure):
        verdict = "FAIL" if result.outcome.failure else "ok"
        kernels = " ".join(dict.fromkeys(result.kernels))
        yield f"{verdict:<5}{result.name:<44}{result.outcome.error:>6.2f}  {kernels}"
        if result.outcome.failure:
            yield textwrap.indent(result.outcome.failure, " " * 5)


def _coverage(results: Sequence[Result]) -> str:
    declared = set(OPERATORS)
    called = declared & {kernel for result in results for kernel in result.kernels}
    rest = (
        f" (not {', '.join(sorted(declared - called))})" if 0 < len(declared - called) < 9 else ""
    )
    return f"{len(called)} of {len(declared)} operators were called{rest}"


def check(
    report: Path, only: str = "", catalogue: Catalogue = all_cases, patience: float = 120
) -> bool:
    """Whether every case passed. One that takes `patience` seconds has failed."""
    chosen = [(i, case.name) for i, case in enumerate(catalogue()) if re.search(only, case.name)]
    if not chosen:
        raise RuntimeError(f"no case has a name that matches {only!r}")
    report.write_text("")  # A bad path should not cost the run.
    summary, details, everything = [], [], []
    for fusion in ("off", "on"):
        try:
            worker = Worker(catalogue, fusion, patience)
        except NoDevice as error:
            if fusion == "off":
                report.write_text(f"{error}\n")
                raise
            summary.append(f"fusion on: not run: {error}")
            continue
        results = []
        with contextlib.closing(worker):
            for index, name in tqdm(chosen, f"fusion {fusion}", unit="case"):
                results.append(result := worker.run(index, name))
                if result.outcome.failure:
                    tqdm.write(f"FAIL {name}: {result.outcome.failure.splitlines()[0]}")
        passed = sum(not result.outcome.failure for result in results)
        summary.append(f"fusion {fusion}: {passed} of {len(results)} cases match XLA:CPU")
        details += ["", worker.info, "", _HEADING, *_rows(results)]
        everything += results
    summary.append(_coverage(everything))
    host = f"{platform.platform()}, Python {platform.python_version()}"
    report.write_text("\n".join([*summary, host, *details, ""]))
    print(*summary, f"The report is in {report}.", sep="\n")
    return not any(result.outcome.failure for result in everything)
