"""The passes, in order."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from xla_lowering import select
from xla_lowering.codegen import attention, fusion
from xla_lowering.codegen.binaries import Backend, compile_kernels
from xla_lowering.codegen.fusion.policy import may_hold
from xla_lowering.codegen.generated import Noting, Rival
from xla_lowering.codegen.pallas import Pallas
from xla_lowering.codegen.recurrences import Recurrences
from xla_lowering.codegen.recurrences.fission import splits_loops
from xla_lowering.collectives.buckets import buckets
from xla_lowering.collectives.narrowing import narrowings
from xla_lowering.collectives.prefetch import prefetches
from xla_lowering.collectives.reduce_scatter import joins, scatters
from xla_lowering.decompose.emulate import emulate
from xla_lowering.decompose.tables import canonicalises
from xla_lowering.frontend import import_module
from xla_lowering.host import HostFunction
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.hoist import sinks
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec import Level
from xla_lowering.ir.spec.flex_attention import FLEX_OPS
from xla_lowering.ir.value import Value
from xla_lowering.ir.verify import verify
from xla_lowering.loops import loop_rules
from xla_lowering.plan.assemble import assemble
from xla_lowering.plan.fills import unshare_fills
from xla_lowering.plan.in_place import update_in_place
from xla_lowering.plan.placement import place
from xla_lowering.plan.storage import Plan, Setting
from xla_lowering.plan.verify import verify_plan
from xla_lowering.program import Program, Signature
from xla_lowering.provenance import Note
from xla_lowering.recognise import Judge, recognise
from xla_lowering.reference import verify_formula
from xla_lowering.report import Report
from xla_lowering.select.host import move_to_host
from xla_lowering.select.lanes import batch_on_lanes
from xla_lowering.select.layouts import arrange
from xla_lowering.select.pooling_kernels import open_pools
from xla_lowering.select.weights import WeightsInPlace
from xla_lowering.target import Target, accuracy

Observer = Callable[[str, Callable[[], str]], None]
Stage = tuple[str, Callable[[Graph], Graph], Level]  # With the highest level of op that it leaves.


@dataclasses.dataclass(frozen=True)
class Options:
    target: Target = dataclasses.field(default_factory=Target)
    backend: Backend | None = None  # Without one, the plan's kernels have no machine code.
    verifies: bool = False  # The graph after each pass, and the plan.
    notes: tuple[str, ...] = ()  # For the report.
    is_dry_run: bool = False  # The module may have constants whose values are not known.


@dataclasses.dataclass(frozen=True)
class Compiled:
    signature: Signature
    program: Program
    host_functions: tuple[HostFunction, ...]
    report: Report


def compile_twin(twin: Graph, target: Target) -> tuple[Program, Report]:
    """Returns what a kernel stands for, as a program of the library's operators."""
    given, wanted = (tuple(x.type for x in xs) for xs in (twin.parameters, twin.results))
    graph = update_in_place(select.on_the_library(twin, target))
    assembled = assemble(Plan(graph, {}, Setting(target)), Signature(given, wanted, {}))
    return assembled.program, Report(*assembled, target)


def _canonicalise(graph: Graph) -> Graph:
    return Pass(canonicalises.then(loop_rules))(graph)


def _pallas(graph: Graph, options: Options, note: Noting) -> Graph:
    seconds = partial(_planned_seconds, target=options.target)
    return Pallas(options.target, _canonicalise, seconds, note, options.verifies)(graph)


def _recognise(graph: Graph, options: Options, note: Noting) -> Graph:
    target, of_the_library = options.target, select.refusal(options.target)
    times: dict[Hashable, float] = {}  # A model's layers are alike.

    def refusal(node: Value) -> str | None:
        if node.op in FLEX_OPS:
            return attention.refusal(node, target.chip)
        return None if target.fuses and may_hold(node) else of_the_library(node)

    def seconds(part: Graph) -> float:
        if part.structure not in times:
            times[part.structure] = _planned_seconds(part, target)
        return times[part.structure]

    def prefers(first: Graph, second: Graph) -> bool:
        return seconds(first) * accuracy.MEDIAN_ERROR < seconds(second)

    judge = Judge(
        # A fused kernel moves no more than the library's AdamW, and takes a schedule too.
        lambda name: not (target.fuses and name == "Adam"),
        refusal,
        note,
        verify_formula if options.verifies else None,
        prefers if target.fuses else None,
    )
    return recognise(graph, judge)


def _planned_seconds(graph: Graph, target: Target) -> float:
    for _, run, _ in _lowerings(Options(target), lambda _: None):
        graph = run(graph)
    return select.library_seconds(target, graph)


def _fuse(graph: Graph, options: Options, note: Noting) -> Graph:
    rival = Rival(options.target, select.library_seconds)

    def in_groups(graph: Graph, note: Noting = lambda _: None) -> Graph:
        return fusion.fuse(select.absorb_biases(graph, options.target), rival, note)

    def seconds(part: Graph, launch: float | None = None) -> float:
        return select.library_seconds(options.target, in_groups(part), launch)

    try:
        prepared = open_pools(Pass(splits_loops)(fusion.prepare(graph)), seconds)
        with_loops = Recurrences(rival, in_groups)(prepared)
        return in_groups(batch_on_lanes(with_loops, partial(seconds, launch=0)), note)
    except Exception as error:
        if options.verifies:
            raise
        note(f"nothing is fused: the writer of kernels has a bug of ours: {error!r}")
        return graph


def _communicate(graph: Graph, signature: Signature) -> Graph:
    """It comes before any pass that knows the target, so that all processes agree on its order."""
    graph = place(graph, signature)[0]
    for finders in (narrowings, joins, scatters, buckets):
        graph = Pass(finders=finders)(graph)
    return Pass(prefetches)(graph) if graph.ops & {"all_gather", "transfer"} else graph


def _passes(options: Options, signature: Signature, note: Noting) -> Iterator[Stage]:
    yield "canonicalise", _canonicalise, Level.STRUCTURED
    yield "communicate", partial(_communicate, signature=signature), Level.STRUCTURED
    yield "pallas", partial(_pallas, options=options, note=note), Level.STRUCTURED
    yield "recognise", partial(_recognise, options=options, note=note), Level.STRUCTURED
    if (target := options.target).may_use_host:
        seconds = partial(_planned_seconds, target=target)
        yield "host", partial(move_to_host, chip=target.chip, seconds=seconds), Level.STRUCTURED
    yield from _lowerings(options, note)
    yield "select", partial(select.select, target=options.target), Level.STEP
    yield "lengths", partial(select.with_lengths, target=options.target), Level.STEP
    yield "in_place", lambda graph: unshare_fills(update_in_place(graph)), Level.STEP


def _lowerings(options: Options, note: Noting) -> Iterator[Stage]:
    target = options.target
    if target.fuses:
        yield "attend", partial(attention.generate, chip=target.chip), Level.STRUCTURED
    in_steps = partial(_in_steps, target=target)
    yield "weights", WeightsInPlace(target, in_steps, note), Level.STRUCTURED
    yield from _to_primitives(options, note)


def _in_steps(graph: Graph, target: Target) -> Graph:
    for _, run, _ in _to_primitives(Options(target), lambda _: None):
        graph = run(graph)
    return select.select(graph, target)


def _to_primitives(options: Options, note: Noting) -> Iterator[Stage]:
    target = options.target
    lower = partial(select.lower_structured, target=target, note=note)
    left = Level.STRUCTURED if target.fuses else Level.PRIMITIVE
    yield "lower", partial(lower, waits=may_hold if target.fuses else None), left
    yield "emulate", emulate, left
    yield "arrange", lambda graph: Pass(sinks)(arrange(graph)), left
    if target.fuses:
        yield "fuse", partial(_fuse, options=options, note=note), left
        if backend := options.backend:
            yield "compile_kernels", partial(compile_kernels, backend=backend, note=note), left
        yield "lower_the_rest", lower, Level.PRIMITIVE


def compile_module(module: Any, options: Options, observe: Observer = lambda *_: None) -> Compiled:
    """Compiles an MLIR module. `observe` gets each stage's name, and a function for its text."""
    graph, signature = import_module(module, options.is_dry_run)
    observe("import", graph.__str__)
    notes: list[Note | str] = [*options.notes]
    for name, run, level in _passes(options, signature, notes.append):
        graph = run(graph)
        observe(name, graph.__str__)
        if options.verifies:
            verify(graph, level)
    graph, pinned = place(graph, signature)  # Selection may have added a copy of a host's array.
    plan = Plan(graph, signature.donations, Setting(options.target, pinned))
    if options.verifies:
        verify_plan(plan)
    program, host_functions, provenance = assemble(plan, signature)
    report = Report(program, host_functions, provenance, options.target, notes)
    observe("plan", report.listing)
    return Compiled(signature, program, host_functions, report)
