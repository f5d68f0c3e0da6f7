"""The passes, in order."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from xla_lowering import select
from xla_lowering.collectives.buckets import buckets
from xla_lowering.collectives.prefetch import prefetches
from xla_lowering.collectives.reduce_scatter import joins, scatters
from xla_lowering.decompose.emulate import emulate
from xla_lowering.decompose.tables import canonicalises
from xla_lowering.errors import Unsupported
from xla_lowering.frontend import import_module
from xla_lowering.host import HostFunction
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.spec import Level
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
from xla_lowering.recognise.quantised import has_bytes
from xla_lowering.reference import verify_formula
from xla_lowering.report import Report
from xla_lowering.select.attention import pays_on_the_host
from xla_lowering.select.layouts import arrange
from xla_lowering.target import Target

if TYPE_CHECKING:
    from xla_lowering.codegen.hfusion import Judge as KernelJudge
    from xla_lowering.codegen.hfusion import Twin
    from xla_lowering.codegen.hfusion.bishengir import Bishengir


Observer = Callable[[str, Callable[[], str]], None]
Noting = Callable[[Note | str], None]


@dataclasses.dataclass(frozen=True)
class Options:
    target: Target = dataclasses.field(default_factory=Target)
    bishengir: Bishengir | None = None  # Makes a card's fused kernels.
    verifies: bool = False  # The graph after each pass, and the plan.
    judge: KernelJudge | None = None  # Of each of those kernels.
    notes: tuple[str, ...] = ()  # For the report.
    is_dry_run: bool = False  # The module may have constants whose values are not known.


@dataclasses.dataclass(frozen=True)
class Compiled:
    signature: Signature
    program: Program
    host_functions: tuple[HostFunction, ...]
    report: Report


def _unfused(graph: Graph, target: Target) -> Twin:
    from xla_lowering.codegen.hfusion import Twin

    given, wanted = (tuple(x.type for x in xs) for xs in (graph.parameters, graph.results))
    try:
        graph = select.select(select.lower_structured(graph, target, lambda _: None), target)
    except Unsupported:
        return Twin(None)
    assembled = assemble(Plan(graph, {}, Setting(target)), Signature(given, wanted, {}))
    report = Report(*assembled, target)
    seconds = report.device_seconds + len(report.kernels) * target.chip.launch
    return Twin(assembled.program, len(report.device_kernels), seconds)


def _fuse(graph: Graph, options: Options, note: Noting) -> Graph:
    graph = select.absorb_biases(graph, options.target)
    # The emitters take a while to load.
    if options.bishengir:
        from xla_lowering.codegen.hfusion import CardFusion

        target, unfused = options.target, functools.partial(_unfused, target=options.target)
        card = CardFusion(options.bishengir, target.chip, unfused, options.judge, note)
        return select.lower_structured(card.fuse(graph), target, note)
    from xla_lowering.codegen import llvm

    return llvm.fuse(graph)


def _recognise(graph: Graph, options: Options, note: Noting) -> Graph:
    target, refusal = options.target, select.refusal(options.target)
    # A fused kernel moves no more than the library's AdamW, and takes a schedule too.
    wants = lambda name: not (target.fuses and name == "Adam")
    if target.is_host:  # Its kernels outrun all the simulator's other composites.
        is_useful = {"attention": pays_on_the_host(graph), "a quantised product": has_bytes(graph)}
        wants = lambda name: is_useful.get(name, False)
    judge = Judge(
        wants,
        lambda node: None if _may_wait(options, node) else refusal(node),
        note,
        verify_formula if options.verifies else None,
    )
    return recognise(graph, judge)


def _may_wait(options: Options, node: Value) -> bool:
    """Whether a card's fused kernel may take the composite, with its neighbours."""
    if not options.bishengir:
        return False
    from xla_lowering.codegen.hfusion.policy import may_hold

    return may_hold(node)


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
    waits = given(_may_wait, options) if options.bishengir else None
    left = Level.STRUCTURED if waits else Level.PRIMITIVE
    yield "lower", given(select.lower_structured, target=target, note=note, waits=waits), left
    yield "emulate", emulate, left
    if not target.is_host:
        yield "arrange", arrange, left
    if target.fuses:
        yield "fuse", given(_fuse, options=options, note=note), Level.PRIMITIVE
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
