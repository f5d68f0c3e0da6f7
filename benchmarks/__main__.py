"""Measures the NPU beside XLA:CPU and torch, checks every result, and prints Markdown."""

from __future__ import annotations

import argparse
import os
import platform
import re
from pathlib import Path

import jax
import torch

from benchmarks import chart, sections, tables, timing


def _host() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name, cores = model[1] if model else platform.machine(), len(os.sched_getaffinity(0))
    return f"{cores} cores of {name} ({torch.backends.cpu.get_cpu_capability()})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only what has one of these in its name")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the speed-ups in this file")
    args = parser.parse_args()
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent}")
    wanted = lambda name: any(word.lower() in name.lower() for word in args.words or [""])

    kind = jax.devices("npu")[0].device_kind
    whose = "the simulator's, not a card's" if "simulated" in kind else f"from an {kind}"
    caption = f"NPU times are {whose}. Host: {_host()}."
    print(caption, f"JAX {jax.__version__}, torch {torch.__version__}.")
    print(f"A time is the median call in the best of {timing.ROUNDS} turns.", end=" ")
    print("A launch in a loop counts once; its bytes count on every trip.\n")

    done = []
    for measure in sections.ALL:
        for section in measure(wanted):
            print(section, flush=True)
            done.append(section)
    if not done:
        parser.error(f"no benchmark has {' or '.join(args.words)} in its name")
    if (summary := tables.summary(done)).rows:
        print(summary)
    if args.chart:
        groups = {section.title: section.speedups for section in done if section.speedups}
        if not groups:
            parser.error("none of these benchmarks has a speed-up to draw")
        args.chart.write_text(chart.chart(caption, groups))


if __name__ == "__main__":
    main()
