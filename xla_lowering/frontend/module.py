"""Walks a module, inlining its calls and handing each op to its rule."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from xla_lowering.errors import InvalidInput, Unsupported
from xla_lowering.frontend.attributes import parse_dense, parse_type
from xla_lowering.frontend.registry import ANY_HANDLER, composites, custom_calls, imports
from xla_lowering.frontend.source import Source, name_of
from xla_lowering.ir import control, dtypes, ops
from xla_lowering.ir.graph import Graph, attribute
from xla_lowering.ir.value import Type, Value, bundle, make, make_many
from xla_lowering.program import Signature

UNKNOWN_CONSTANT = "jax_npu.unknown_constant"  # A custom call, which only a dry run makes.
_FIELD = re.compile(r"(\w+) = (\[[^\]]*\]|-?\d+)")


class Importer:
    def __init__(self, module: Any) -> None:
        self.functions = {
            op.attributes["sym_name"].value: op
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        self.meshes = {
            op.attributes["sym_name"].value: str(op.attributes["mesh"])
            for op in module.body.operations
            if op.operation.name == "sdy.mesh"
        }
        self.unknown_constants: dict[str, Value] = {}  # By their `backend_config`.
        self.program_ids: Sequence[Value] = ()  # Of the Pallas kernel that is being imported.
        self.attributes = module.operation.attributes
        # A step with an effect takes this token and leaves a new one. That keeps all such steps
        # alive and in order, so the program's own tokens need carry nothing.
        self.effects = ops.constant(False, dtypes.TOKEN)

    def call(self, name: str, arguments: Sequence[Value], caller: Source | None) -> list[Value]:
        return self.run(self.functions[name].regions[0].blocks[0], arguments, {}, caller)

    def parameter_types(self, name: str) -> list[Type]:
        arguments = self.functions[name].regions[0].blocks[0].arguments
        return [_type_of(x, "an argument") for x in arguments]

    def run(
        self,
        block: Any,
        arguments: Sequence[Value],
        values: dict[Any, Value],
        caller: Source | None,
    ) -> list[Value]:
        values.update(zip(block.arguments, arguments))
        *body, terminator = block.operations
        sources = [Source(each.location, caller) for each in body]
        for source, following in itertools.pairwise(sources):
            source.following = following
        for each, source in zip(body, sources):
            op = Op(each.operation, self, values, source)
            if (rule := imports.get(op.name)) is None:
                raise op.unsupported()
            results = rule(op, *[values[operand] for operand in each.operands])
            members: Any = [results] if isinstance(results, Value) else results
            attribute([*members, self.effects], op.source)
            values.update(zip(each.results, [members] if op.makes_tuple else members))
        return [values[operand] for operand in terminator.operands]


def _parsed(mlir_type: Any, source: object) -> Type:
    if (parsed := parse_type(str(mlir_type))) is None:
        raise Unsupported(f"the type {mlir_type}", source)
    return parsed


def _type_of(value: Any, source: object) -> Type:
    return _parsed(value.type, source)


class Body(NamedTuple):
    graph: Graph
    captures: Value  # A bundle.


class Op:
    """One StableHLO op, as its rule sees it."""

    def __init__(self, op: Any, importer: Importer, values: dict, source: Source) -> None:
        self.name: str = op.name.removeprefix("stablehlo.")
        self.importer, self.source = importer, source
        self._op, self._values = op, values

    def unsupported(self, detail: str = "") -> Unsupported:
        return Unsupported(f"{self._op.name} {detail}".strip(), self.source)

    @property
    def makes_tuple(self) -> bool:
        """XLA's partitioner leaves a custom call's results so. The rule returns the members."""
        return self.name in ("custom_call", "tuple") and any(
            isinstance(result.type, ir.TupleType) for result in self._op.results
        )

    @property
    def types(self) -> list[Type]:
        types = [result.type for result in self._op.results]
        if self.makes_tuple:
            types = [types[0].get_type(i) for i in range(types[0].num_types)]
        return [_parsed(each, self.source) for each in types]

    @property
    def type(self) -> Type:
        return _type_of(self._op.results[0], self.source)

    @property
    def text(self) -> str:
        return self._op.get_asm(use_local_scope=True, assume_verified=True)

    def __contains__(self, name: str) -> bool:
        return name in self._op.attributes

    def __getitem__(self, name: str) -> Any:
        """The attribute itself. A number, flag or string is its `.value`."""
        return self._op.attributes[name]

    def ints(self, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
        return tuple(self[name]) if name in self else tuple(default)

    def array(self, name: str) -> np.ndarray:
        of = _type_of(self[name], self.source)
        return np.broadcast_to(parse_dense(str(self[name]), of), of.shape)

    def enum(self, name: str) -> str:
        return str(self[name]).split()[-1].rstrip(">") if name in self else ""

    def fields(self, name: str) -> Callable[[str], tuple[int, ...]]:
        return self.fields_of(self[name])

    @staticmethod
    def fields_of(attribute: Any) -> Callable[[str], tuple[int, ...]]:
        """Reads dimension numbers. A field that is one integer comes as a tuple too."""
        found = dict(_FIELD.findall(str(attribute)))
        return lambda field: tuple(map(int, re.findall(r"-?\d+", found.get(field, ""))))

    @property
    def regions(self) -> list[Callable[..., list[Value]]]:
        """Each as a function, which imports it anew over the arguments given."""

        def inliner(block: Any) -> Callable[..., list[Value]]:
            return lambda *xs: self.importer.run(block, xs, self._values, self.source.caller)

        return [inliner(region.blocks[0]) for region in self._op.regions]

    def body(self, index: int = 0) -> Body:
        """A region on scalars, such as a reducer or a comparator."""
        arguments = self._op.regions[index].blocks[0].arguments
        return self.closed(self.regions[index], [_type_of(x, self.source) for x in arguments])

    def closed(self, function: Callable[..., list[Value]], types: Sequence[Type]) -> Body:
        token = self.importer.effects
        graph, captures = control.closure(function, types)
        if self.importer.effects is not token:
            raise self.unsupported("with an effect in its body")
        return Body(graph, bundle(captures))

    def make(self, op: str, operands: Sequence[Value], **attrs: Any) -> Value:
        """An op of the graph that has this one's type."""
        return make(op, operands, *self.type, **attrs)

    def make_many(self, op: str, operands: Sequence[Value], **attrs: Any) -> list[Value]:
        return make_many(op, operands, self.types, **attrs)


@imports("func.call")
def call(op: Op, *operands: Value) -> list[Value]:
    return op.importer.call(op["callee"].value, operands, op.source)


@imports("composite")
def composite(op: Op, *operands: Value) -> Value | Sequence[Value]:
    rule = composites.get(op["name"].value)
    if rule and (results := rule(op, *operands)) is not NotImplemented:
        return results
    return op.importer.call(op["decomposition"].value, operands, op.source)


@imports("custom_call")
def custom_call(op: Op, *operands: Value) -> Value | Sequence[Value]:
    return custom_calls.get(op["call_target_name"].value, custom_calls[ANY_HANDLER])(op, *operands)


@custom_calls(UNKNOWN_CONSTANT)
def unknown_constant(op: Op) -> Value:
    if (value := op.importer.unknown_constants.get(op["backend_config"].value)) is None:
        raise InvalidInput("this program was stored by a dry run, which lacked its constants")
    return value


def _unknown_constants(module: Any) -> dict[str, Type]:
    found = {}

    def visit(op: Any) -> Any:
        if (
            op.name == "stablehlo.custom_call"
            and op.attributes["call_target_name"].value == UNKNOWN_CONSTANT
        ):
            found[op.attributes["backend_config"].value] = _type_of(op.result, "a constant")
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


@imports("tuple")
def tuple_(op: Op, *members: Value) -> Sequence[Value]:
    return members


@imports("get_tuple_element")
def get_tuple_element(op: Op, members: Sequence[Value]) -> Value:
    return members[op["index"].value]


def _signature(main: Any, parameters: tuple[Type, ...], results: tuple[Type, ...]) -> Signature:
    given, returned = (
        list(main.attributes[name]) if name in main.attributes else []
        for name in ("arg_attrs", "res_attrs")
    )
    pinned, pinned_results = (
        frozenset(
            i
            for i, attrs in enumerate(ports)
            if "mhlo.memory_kind" in attrs and attrs["mhlo.memory_kind"].value != "device"
        )
        for ports in (given, returned)
    )

    def fits(r: int, i: int) -> bool:
        return (results[r].nbytes, r in pinned_results) == (parameters[i].nbytes, i in pinned)

    donations = {
        attrs["tf.aliasing_output"].value: i
        for i, attrs in enumerate(given)
        if "tf.aliasing_output" in attrs and fits(attrs["tf.aliasing_output"].value, i)
    }
    for i, attrs in enumerate(given):
        if "jax.buffer_donor" in attrs:
            takers = [r for r in range(len(results)) if r not in donations and fits(r, i)]
            donations.update(dict.fromkeys(takers[:1], i))
    names = tuple(name_of(x.location) for x in main.regions[0].blocks[0].arguments)
    names += ("(closed over)",) * (len(parameters) - len(names))
    return Signature(parameters, results, donations, pinned, pinned_results, names)


def import_module(module: Any, is_dry_run: bool = False) -> tuple[Graph, Signature]:
    """The graph has one more result than the signature: the token of its last effect.

    In a dry run, each constant whose value is not known is one more parameter.
    """
    importer = Importer(module)
    if (main := importer.functions.get("main")) is None:
        raise InvalidInput("the NPU cannot read this StableHLO: it has no function `main`")
    given = tuple(importer.parameter_types("main"))
    unknown = _unknown_constants(module) if is_dry_run else {}

    def function(*parameters: Value) -> list[Value]:
        importer.unknown_constants = dict(zip(unknown, parameters[len(given) :]))
        return [*importer.call("main", parameters[: len(given)], None), importer.effects]

    graph = Graph.trace(function, types := (*given, *unknown.values()))
    results = tuple(result.type for result in graph.results[:-1])
    return graph, _signature(main, types, results)
