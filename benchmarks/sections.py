"""Each function measures the workloads that `wanted` accepts by name, and yields tables."""

from __future__ import annotations

import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar

from benchmarks import (
    attention,
    cluster,
    dry_run,
    fusion,
    growth,
    kernels,
    language_models,
    linalg,
    models,
    operators,
    overheads,
    parallel,
    plans,
    programs,
)
from benchmarks.measure import NPU, TORCH, UNFUSED, XLA, Measurement, measure, measure_cold
from benchmarks.tables import (
    Section,
    Target,
    at_least,
    at_most,
    duration,
    size,
    speed_targets,
    times,
)

T = TypeVar("T")
Filter = Callable[[str], bool]


def _in_new_process(fn: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def _chosen(table: Mapping[str, T], wanted: Filter) -> Iterator[tuple[str, T]]:
    for name in filter(wanted, table):
        print(f"measuring {name}", file=sys.stderr)
        yield name, table[name]


def _run_times(title: str, results: dict[str, Measurement], *peers: str) -> Section:
    section = Section(title, ("", NPU, XLA, TORCH, "Speed-up", "Launches", "Moved"))
    for name, result in results.items():
        section.speedups[name], cost = result.speedup(*peers), result.costs[NPU]
        seconds = (duration(result.seconds.get(rival)) for rival in (NPU, XLA, TORCH))
        counts = str(cost.launches), size(cost.bytes_moved)
        section.rows.append((name, *seconds, times(section.speedups[name]), *counts))
    return section


def _compile_costs(results: dict[str, Measurement]) -> Section:
    header = "", NPU, XLA, "Speed-up", f"Temporaries, {NPU}", f"Temporaries, {XLA}", "Ratio"
    section, speedups, ratios = Section("Cold compile time, and temporary memory", header), [], []
    for name, result in results.items():
        ours, theirs = result.costs[NPU], result.costs[XLA]
        speedups.append(theirs.compile_seconds / ours.compile_seconds)
        ratios.append(ours.temp_bytes / theirs.temp_bytes)
        seconds = duration(ours.compile_seconds), duration(theirs.compile_seconds)
        memory = size(ours.temp_bytes), size(theirs.temp_bytes), times(ratios[-1])
        section.rows.append((name, *seconds, times(speedups[-1]), *memory))
    section.targets = [
        at_least("Compile speed, geometric mean", statistics.geometric_mean(speedups), 2),
        at_most("Temporary memory, worst", max(ratios), 1.1),
    ]
    return section


def _unfused(results: dict[str, Measurement]) -> Section:
    header = "", "Off", "On", "Slowdown", "Launches, off", "Moved, off"
    section = Section("Fusion off against on", header)
    for name, result in results.items():
        seconds, cost = (result.seconds[UNFUSED], result.seconds[NPU]), result.costs[UNFUSED]
        counts = str(cost.launches), size(cost.bytes_moved)
        section.rows.append(
            (name, *map(duration, seconds), times(result.speedup(UNFUSED)), *counts)
        )
    mean = statistics.geometric_mean(result.speedup(UNFUSED) for result in results.values())
    section.targets = [at_most("Time with fusion off, geometric mean", mean, 2.5)]
    return section


def _measure_program(name: str) -> Measurement:
    return measure_cold(programs.PROGRAMS[name])


def whole_programs(wanted: Filter) -> Iterator[Section]:
    chosen = _chosen(programs.PROGRAMS, wanted)
    if results := {name: _in_new_process(_measure_program, name) for name, _ in chosen}:
        section = _run_times(f"Whole programs, against {XLA}", results, XLA)
        speedups = section.speedups.values()
        section.targets = speed_targets("Speed of whole programs", speedups, 2.2, 0.8)
        yield from (section, _compile_costs(results), _unfused(results))


def many_devices(wanted: Filter) -> Iterator[Section]:
    header = "", NPU, XLA, "Speed-up", "Collectives", f"Compile, {NPU}", f"Compile, {XLA}"
    section = Section(f"Several devices, against as many of {XLA}'s", header)
    table = {f"data-parallel step, {count} devices": count for count in parallel.DEVICE_COUNTS}
    for name, count in _chosen(table, wanted):
        seconds, compiles, collectives = _in_new_process(parallel.measure, count)
        speedup = section.speedups[name] = seconds[XLA] / seconds[NPU]
        cells = *map(duration, seconds.values()), times(speedup), str(collectives)
        section.rows.append((name, *cells, *map(duration, compiles.values())))
    if section.rows:
        worst = 1 / min(section.speedups.values())
        section.targets = [at_most("Time of a data-parallel step, worst", worst, 1.25)]
        yield section


def single_operators(wanted: Filter) -> Iterator[Section]:
    table = operators.COMPOUND | operators.BASIC
    if results := {name: measure(build) for name, build in _chosen(table, wanted)}:
        section = _run_times("Operators, against the faster peer", results, XLA, TORCH)
        section.targets = speed_targets("Speed of operators", section.speedups.values(), 2, 0.9)
        yield section


def long_attention(wanted: Filter) -> Iterator[Section]:
    if results := {name: measure(build) for name, build in _chosen(attention.WORKLOADS, wanted)}:
        section = _run_times(
            "Attention at 2,048 tokens, against the faster peer", results, XLA, TORCH
        )
        for peer, goal in ((XLA, 2), (TORCH, 1)):
            worst = min(result.speedup(peer) for result in results.values())
            section.targets.append(
                at_least(f"Speed of attention against {peer}, worst", worst, goal)
            )
        yield section


def overhead(wanted: Filter) -> Iterator[Section]:
    section = Section("Overheads", ("", NPU, XLA))
    if wanted(name := "jit(x + 1) on 8 floats, call and wait"):
        seconds = overheads.call_seconds()
        section.rows.append((name, duration(seconds[NPU]), duration(seconds[XLA])))
        section.targets.append(at_most("Time of a small call", seconds[NPU] / seconds[XLA], 1.5))
    if wanted(name := "Passes over GPT-2's KV cache for a token"):
        passes = overheads.cache_passes()
        section.rows.append((name, f"{passes:.2f}", ""))
        section.targets.append(Target(name, f"{passes:.2f}", "no copy: under 2", passes < 2))
    if section.rows:
        yield section


def operator_growth(wanted: Filter) -> Iterator[Section]:
    sizes = growth.ELEMENTS, 10 * growth.ELEMENTS
    header = "", *(f"{n:,}" for n in sizes), "Growth", f"Growth, {XLA}", "Speed-up", "Memory growth"
    section = Section("Ten times the elements", header)
    for name, build in _chosen(growth.OPERATORS, wanted):
        small, large = (measure(partial(build, n), (NPU, XLA)) for n in sizes)
        ratios = [large.seconds[rival] / small.seconds[rival] for rival in (NPU, XLA)]
        before, after = small.costs[NPU].temp_bytes, large.costs[NPU].temp_bytes
        seconds = duration(small.seconds[NPU]), duration(large.seconds[NPU])
        memory = times(after / before) if before else size(after)
        section.rows.append((name, *seconds, *map(times, [*ratios, large.speedup(XLA)]), memory))
    if section.rows:
        yield section


def compile_growth(wanted: Filter) -> Iterator[Section]:
    few, many = growth.OPS, 10 * growth.OPS
    header = "", f"{few:,} ops, {XLA}", f"{few:,} ops", f"{many:,} ops", "Growth"
    section, ratios = Section("Ten times the program", header), []
    for name, program in _chosen(growth.PROGRAMS, wanted):
        cases = (few, XLA), (few, NPU), (many, NPU)
        seconds = [_in_new_process(growth.compile_seconds, program, *case) for case in cases]
        ratios.append(seconds[2] / seconds[1])
        section.rows.append((name, *map(duration, seconds), times(ratios[-1])))
    if ratios:
        # Linear is 10. The rest allows for the noise of single runs.
        section.targets = [at_most("Compile time of ten times the ops, worst", max(ratios), 12)]
        yield section


ALL = (
    dry_run.sections,  # First, since a child starts with its parent's peak of memory.
    plans.sections,
    language_models.sections,
    models.sections,
    fusion.sections,
    kernels.sections,
    linalg.sections,
    cluster.sections,
    whole_programs,
    many_devices,
    single_operators,
    long_attention,
    overhead,
    operator_growth,
    compile_growth,
)
