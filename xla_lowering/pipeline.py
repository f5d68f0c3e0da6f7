"""The passes, in order."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from xla_lowering import select
from xla_lowering.codegen import fusion
from xla_lowering.codegen.attention import Attention
from xla_lowering.codegen.binaries import Backend, compile_kernels
from xla_lowering.codegen.fusion.policy import may_hold
from xla_lowering.codegen.generated import Noting, Rival
from xla_lowering.codegen.recurrences import Recurrences
from xla_lowering.collectives.buckets import buckets
from xla_lowering.collectives.prefetch import prefetches
from xla_lowering.collectives.reduce_scatter import joins, scatters
from xla_lowering.decompose.emulate import emulate
from xla_lowering.decompose.tables import canonicalises
from xla_lowering.frontend import import_module
from xla_lowering.host import HostFunction
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec import Level
from xla_lowering.ir.spec.flex_attention import FLEX_OPS
from xla_lowering.ir.value import Value
from xla_lowering.ir.verify import verify
from xla_lowering.loops import loop_rules
from xla_lowering.plan.assemble import assemble
from xla_lowering.plan.in_place import update_in_place
from xla_lowering.plan.placement import place
from xla_lowering.plan.storage import Plan, Setting
from xla_lowering.plan.verify import verify_plan
from xla_lowering.program import Program, Signature
from xla_lowering.provenance import Note
from xla_lowering.recognise import Judge, recognise
from xla_lowering.reference import verify_formula
from xla_lowering.report import Report
from xla_lowering.select.layouts import arrange
from xla_lowering.target import Target

Observer = Callable[[str, Callable[[], str]], None]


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


def _recognise(graph: Graph, options: Options, note: Noting) -> Graph:
    fuses, of_the_library = options.target.fuses, select.refusal(options.target)
    attention = Attention(Rival(options.target, select.library_seconds))

    def refusal(node: Value) -> str | None:
        if node.op in FLEX_OPS:
            return attention.refusal(node)
        return None if fuses and may_hold(node) else of_the_library(node)

    judge = Judge(
        # A fused kernel moves no more than the library's AdamW, and takes a schedule too.
        lambda name: not (fuses and name == "Adam"),
        refusal,
        note,
        verify_formula if options.verifies else None,
    )
    if not fuses:
        return recognise(graph, judge)
    quiet = dataclasses.replace(judge, note=lambda _: None, verify=None)
    prefers = lambda ours, theirs: attention.beats(ours, recognise(theirs, quiet))
    return attention(recognise(graph, dataclasses.replace(judge, prefers=prefers)))


def _fuse(graph: Graph, target: Target, note: Noting) -> Graph:
    rival = Rival(target, select.library_seconds)

    def in_groups(graph: Graph, note: Noting = lambda _: None) -> Graph:
        return fusion.fuse(select.absorb_biases(graph, target), rival, note)

    return in_groups(Recurrences(rival, in_groups)(fusion.prepare(graph)), note)


def _communicate(graph: Graph, signature: Signature) -> Graph:
    """It comes before any pass that knows the target, so that all processes agree on its order."""
    graph = place(graph, signature)[0]
    for finders in (joins, scatters, buckets):
        graph = Pass(finders=finders)(graph)
    return Pass(prefetches)(graph) if graph.ops & {"all_gather", "transfer"} else graph


def _passes(
    options: Options, signature: Signature, note: Noting
) -> Iterator[tuple[str, Callable[[Graph], Graph], Level]]:
    """Each with its name, and the highest level of op that it leaves."""
    target, given = options.target, functools.partial
    yield "canonicalise", Pass(canonicalises.then(loop_rules)), Level.STRUCTURED
    yield "communicate", given(_communicate, signature=signature), Level.STRUCTURED
    yield "recognise", given(_recognise, options=options, note=note), Level.STRUCTURED
    lower = given(select.lower_structured, target=target, note=note)
    left = Level.STRUCTURED if target.fuses else Level.PRIMITIVE
    yield "lower", given(lower, waits=may_hold if target.fuses else None), left
    yield "emulate", emulate, left
    yield "arrange", arrange, left
    if target.fuses:
        yield "fuse", given(_fuse, target=target, note=note), left
        if backend := options.backend:
            yield "compile_kernels", given(compile_kernels, backend=backend, note=note), left
        yield "lower_the_rest", lower, Level.PRIMITIVE
    yield "select", given(select.select, target=target), Level.STEP
    yield "in_place", update_in_place, Level.STEP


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
