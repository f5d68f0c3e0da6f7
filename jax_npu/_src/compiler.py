"""The compiler that the plugin calls. pjrt/api/python.cc reads these attributes by name."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import json
import os
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
from jaxlib.mlir.dialects import stablehlo

from jax_npu._src import driver, dry_run, jax_internals, serialization
from jax_npu._src.bugs import InternalError, reported_as_ours
from jax_npu._src.custom import packages
from jax_npu._src.settings import settings, warn_of_ignored_variables
from jax_npu._src.toolchain import Fusion, own_fusion, planned_fusion

if TYPE_CHECKING:
    from xla_lowering.codegen.binaries import Backend
    from xla_lowering.codegen.binary import Binary
    from xla_lowering.codegen.generated import Generated
    from xla_lowering.host import HostFunction
    from xla_lowering.pipeline import Compiled, Observer
    from xla_lowering.report import Report
    from xla_lowering.target import Chip

_dump_numbers = itertools.count()
_warned: set[str] = set()


def _name_of(module: Any) -> str:
    attributes = module.operation.attributes
    return attributes["sym_name"].value if "sym_name" in attributes else "main"


def _dumper(module: Any) -> Observer:
    if (root := settings().dump) is None:
        return lambda *_: None
    folder = (
        root / f"{os.getpid()}-{next(_dump_numbers):04}-{_name_of(module).replace('/', '_'):.100}"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"JAX_NPU_DUMP must be a folder that can be written: {error}") from None
    stages = itertools.count()

    def dump(stage: str, text: Callable[[], str]) -> None:
        (folder / f"{next(stages)}-{stage}.txt").write_text(f"{text()}\n")

    dump("stablehlo", module.__str__)
    return dump


class Lowered(NamedTuple):
    name: str
    partitioned: bytes
    compiled: Compiled
    layouts: jax_internals.Layouts
    decisions: dict[str, str]  # On a card's fused kernels.


def _for_the_simulator(kernels: Sequence[Generated]) -> list[Binary]:
    from xla_lowering.codegen import llvm  # It takes a while to load.

    return llvm.compile_kernels(kernels)


def _lower(
    module: Any, options: bytes, card: Chip | None = None, is_to_run: bool = True
) -> Lowered:
    """Compiles what each device runs, or plans it for another `card`. It may alter the module."""
    from xla_lowering import pipeline  # A program that never uses the NPU never loads this.
    from xla_lowering.target import Target

    cann, dump = driver.load(), _dumper(module)
    with reported_as_ours():
        partitioned, layouts = b"", jax_internals.layouts_of(module)
        if jax_internals.placement_of(options).partitions > 1:
            module = jax_internals.partition(module, options)
            partitioned = jax_internals.bytecode(module)
            dump("partition", module.__str__)
        jax_internals.make_row_major(module, layouts)
    chip = card or driver.chip()
    fusion = Fusion(False) if not chip.is_known else planned_fusion() if card else own_fusion()
    release = None if driver.is_simulated() else cann.name
    replays_graphs, is_deterministic = settings().graphs == "on", settings().deterministic
    target = Target(chip, release, cann.missing, fusion.is_on, replays_graphs, is_deterministic)
    target = dataclasses.replace(target, may_use_host=settings().host_fallback != "error")
    backend: Backend | None = None
    decisions: dict[str, str] = {}
    if fusion.bishengir:  # Even a report says which kernels this card keeps.
        from jax_npu._src.card_kernels import CardKernels

        backend = CardKernels(fusion.bishengir, target, options)
        decisions = backend.ledger.entries
    elif is_to_run and not card:
        backend = _for_the_simulator
    notes = (f"nothing is fused: {fusion.absence}",) if fusion.absence else ()
    how = pipeline.Options(target, backend, settings().verify, notes, bool(dry_run.current))
    with reported_as_ours():
        compiled = pipeline.compile_module(module, how, dump)
    return Lowered(_name_of(module), partitioned, compiled, layouts, decisions)


def _announce_host_steps(report: Report) -> None:
    from xla_lowering.decompose.routines import ON_EITHER_SIDE

    policy = settings().host_fallback
    for row in report._rows:
        if row.kind != "host":
            continue
        reason = "is slower in float64" if row.name in ON_EITHER_SIDE else "cannot compute it"
        message = f"{row.name} runs on the host, since an Ascend 910B {reason}"
        if policy == "error":
            raise NotImplementedError(
                f"{message}, and JAX_NPU_HOST_FALLBACK is 'error'\n  in {row.source}"
            )
        if policy == "warn" and row.name not in _warned:
            _warned.add(row.name)
            advice = "JAX_NPU_HOST_FALLBACK=allow hides this warning"
            warnings.warn(f"{message} (in {row.source}). {advice}.", RuntimeWarning, stacklevel=1)


def _announce_interpreted(code: bytes, report: Report) -> None:
    from xla_lowering.report.interpreted import interpreted_kernels

    if b"pallas" in code and (notes := interpreted_kernels(report._totals)):
        warnings.warn("; ".join(notes), RuntimeWarning, stacklevel=1)


def _announce_ignored(code: bytes) -> None:
    warn_of_ignored_variables()
    if b"control_dep" in code and "@control_dep(" in str(parse(code)):
        message = "control dependencies are ignored: the NPU orders its work by its cost model"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    memories = jax_internals.memories
    if memories.COMPUTE_TYPE.encode() in code and memories.computes_on_host(parse(code)):
        message = (
            "compute_on('device_host') is ignored: the NPU computes those ops itself, "
            "and copies to the card whatever they read from the host's memory"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def parse(code: bytes) -> Any:
    try:
        return stablehlo.deserialize_portable_artifact(jax_internals.mlir_context(len(code)), code)
    except ValueError as error:
        raise ValueError(f"the NPU cannot read this StableHLO: {error}") from None


def report_on(module: Any, card: Chip | None = None) -> Report:
    warn_of_ignored_variables()
    code = jax_internals.portable_artifact(module, stablehlo.get_current_version())
    try:
        options = jax_internals.default_options(module)
        return _lower(parse(code), options, card, is_to_run=False).compiled.report
    except InternalError as error:
        raise jax.errors.JaxRuntimeError(f"INTERNAL: {error}") from None  # As `jit` raises it.


@dataclasses.dataclass
class Executable:
    code: bytes  # Portable StableHLO.
    options: bytes
    encoded_program: bytes
    partitioned: bytes  # The module of one device, if there are several partitions.
    name: str
    outline: str
    costs: dict[str, float]
    parameter_layouts: list[Sequence[int]]
    result_layouts: list[Sequence[int]]
    has_host_code: bool
    host_functions: Sequence[HostFunction] = ()
    decisions: dict[str, str] = dataclasses.field(default_factory=dict)

    # The fields that are stored as JSON.
    _FACTS = (
        *("name", "outline", "costs", "has_host_code"),
        *("parameter_layouts", "result_layouts", "decisions"),
    )

    def __post_init__(self) -> None:
        placement = self._placement = jax_internals.placement_of(self.options)
        self.replicas, self.partitions, self.device_ids, self.device_assignment = placement
        self.fingerprint = hashlib.sha256(self.encoded_program).hexdigest()

    locate = staticmethod(packages.locate)

    def call_host(self, index: int, inputs: list[bytes]) -> list[bytes] | str:
        """The results, or what went wrong."""
        try:
            return self.host_functions[index](inputs)
        except Exception as error:
            trace = "".join(traceback.format_exception(error)).rstrip()
            return f"{self.host_functions[index].name} failed:\n{trace}"

    def optimized_module(self) -> bytes:
        if jax_internals.hlo.is_for_a_reader.get():
            module = parse(self.partitioned or self.code)
            return jax_internals.hlo.whole(self.outline, module, self._placement)
        return self._brief_hlo

    @functools.cached_property
    def _brief_hlo(self) -> bytes:
        module = parse(self.partitioned) if self.partitioned else None
        return jax_internals.hlo.brief(self.outline, module, self._placement)

    def serialize(self) -> bytes:
        if any(function.is_callback for function in self.host_functions):
            raise NotImplementedError("an executable with a Python callback cannot be serialized")
        facts = json.dumps({name: getattr(self, name) for name in self._FACTS}).encode()
        # Host steps are Python functions, which only compiling again can bring back.
        compiled = {
            "program": self.encoded_program,
            "partitioned": self.partitioned,
            "facts": facts,
        }
        stored = serialization.Stored(
            self.code, self.options, {} if self.host_functions else compiled
        )
        return serialization.dumps(stored, self.has_host_code)


_Kind = TypeVar("_Kind", bound=Executable)


def executable_of(code: bytes, options: bytes, lowered: Lowered, kind: type[_Kind]) -> _Kind:
    name, partitioned, compiled, layouts, decisions = lowered
    report, signature = compiled.report, compiled.signature
    _announce_host_steps(report)
    _announce_interpreted(code, report)
    _announce_ignored(code)
    with reported_as_ours():
        return kind(
            code,
            options,
            compiled.program.encode(),
            partitioned,
            name=name,
            outline=jax_internals.hlo.outline(signature.parameters, signature.results, layouts),
            costs={
                "flops": float(report._totals.flops),
                "bytes accessed": float(report.bytes_moved),
            },
            parameter_layouts=layouts.parameters,
            result_layouts=layouts.results,
            has_host_code=bool(compiled.program.binaries) and driver.is_simulated(),
            host_functions=compiled.host_functions,
            decisions=decisions,
        )


class Compiler:
    def __init__(self, card: Chip | None = None) -> None:
        """Without a card, it compiles for the process's own devices."""
        self._card = card
        self.stablehlo_version = list(map(int, stablehlo.get_current_version().split(".")))

    def lower(self, module: Any, options: bytes) -> Lowered:
        return _lower(module, options, self._card)

    def compile(self, code: bytes, options: bytes) -> Executable:
        jax_internals.check_compiler_options(options)
        return executable_of(code, options, self.lower(parse(code), options), Executable)

    def deserialize(self, data: bytes, options: bytes) -> Executable:
        stored = serialization.loads(data)
        code, options = stored.stablehlo, options or stored.options
        if not stored.compiled:
            return self.compile(code, options)
        facts = json.loads(stored.compiled["facts"])
        if facts["decisions"]:
            from jax_npu._src.trials.ledger import Ledger

            if not Ledger().adopt(facts["decisions"]):
                return self.compile(code, options)
        _announce_ignored(code)
        program, partitioned = stored.compiled["program"], stored.compiled["partitioned"]
        return Executable(code, options, program, partitioned, **facts)
