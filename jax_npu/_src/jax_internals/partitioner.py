"""XLA's SPMD partitioner, which jaxlib runs only as the first step of a compilation.

So the module is compiled for private CPU devices, and taken from a dump made after that step.
docs/sharding.md has the whole procedure, and what breaks it.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import compiler
from jax._src.lib import _jax, xla_client
from jaxlib.mlir import ir

from jax_npu._src import protobuf
from jax_npu._src.jax_internals import layouts
from jax_npu._src.jax_internals.compilation import bytecode, cpu_client
from jax_npu._src.jax_internals.divisors import hide_divisors, reveal_divisors
from jax_npu._src.jax_internals.entry import Entry
from jax_npu._src.jax_internals.memories import hide_placements, reveal_placements
from xla_lowering.errors import InvalidInput

_LAST_PASS = "spmd-partitioning"
# JAX states these on the arguments and results, and XLA's module has no place for some.
_KEPT = ("tf.aliasing_output", "jax.buffer_donor", "mhlo.memory_kind")
# Of XLA's attributes on the module, these are read. The rest describe the CPU's entry function, and
# count the tripwire among its results: jaxlib would index past the end with them.
OF_PARAMETERS, OF_RESULTS = ("mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding")
# The compiler imports XLA's forms of these.
_XLA_OPS = ("chlo.erf", "chlo.top_k", "chlo.mulhi", "chlo.ragged_dot")


def _hide_functions(module: Any) -> None:
    """XLA would make acos and its like into ops of its own. It inlines a name that it lacks."""

    def hide(op: Any) -> Any:
        if op.name == "stablehlo.composite" and op.attributes["name"].value not in _XLA_OPS:
            op.attributes["name"] = ir.StringAttr.get("jax_npu.inlined")
        return ir.WalkResult.ADVANCE

    module.operation.walk(hide)


def _hide_layouts(main: Entry) -> None:
    """They are applied to each device's module, and the CPU need not accept them."""
    for which in "arg_attrs", "res_attrs":
        attributes = main.attributes(which)
        for each in attributes:
            each.pop(layouts.ATTRIBUTE, None)
        main.set_attributes(which, attributes)


def _add_tripwire(main: Entry) -> None:
    """Adds a result that the partitioner takes, and that one of the next passes refuses.

    That spares the CPU's code generation, which takes many times as long as partitioning. The
    result is of an eigendecomposition that lacks its settings.
    """
    results = main.attributes("res_attrs")
    types = [ir.Type.parse(f"tensor<{shape}xf32>") for shape in ("1x1", "1")]
    with ir.InsertionPoint(main.terminator):
        zero = {"value": ir.Attribute.parse(f"dense<0.0> : {types[0]}")}
        matrix = ir.Operation.create("stablehlo.constant", types[:1], attributes=zero).result
        target: Any = {"call_target_name": ir.StringAttr.get("Eigh")}
        wire = ir.Operation.create("stablehlo.custom_call", types, [matrix], target).results[0]
    main.set_results([*main.results, wire])
    main.set_attributes("res_attrs", [*results, {}])


def _remove_tripwire(module: Any) -> None:
    main, attributes = Entry(module), module.operation.attributes
    *values, wire = main.results
    main.set_attributes("res_attrs", main.attributes("res_attrs")[:-1])
    main.set_results(values)
    for name in set(attributes) - {OF_PARAMETERS, OF_RESULTS}:
        del attributes[name]
    dead = [wire.owner]
    while dead:
        op = dead.pop()
        if not any(list(result.uses) for result in op.results):
            dead += {operand.owner for operand in op.operands}
            op.erase()
    shardings = attributes[OF_RESULTS].value
    del attributes[OF_RESULTS]
    if values:
        attributes[OF_RESULTS] = ir.StringAttr.get(_without_last(shardings))


def _without_last(shardings: str) -> str:
    """From "{{a}, {b}, {c}}" to "{{a}, {b}}". Each may hold braces of its own."""
    depth, last_comma = 0, 0
    for at, character in enumerate(shardings):
        depth += (character == "{") - (character == "}")
        last_comma = at if character == "," and depth == 1 else last_comma
    return shardings[:last_comma] + "}"


def _partitioned_hlo(module: Any, options: Any) -> bytes:
    grid = options.num_replicas, options.num_partitions
    client = cpu_client(grid[0] * grid[1])
    ids = np.arange(grid[0] * grid[1]).reshape(grid)
    options.device_assignment = xla_client.DeviceAssignment.create(ids)
    with tempfile.TemporaryDirectory(prefix="jax-npu-") as folder:
        overrides = dict(options.env_option_overrides) | {
            "xla_dump_to": folder,
            "xla_dump_hlo_module_re": ".*",
            "xla_dump_hlo_pass_re": _LAST_PASS,
            "xla_dump_hlo_as_proto": True,
            "xla_dump_compress_protos": False,
            # Groups that name a mesh's axes lose its order of devices on the way to StableHLO.
            "xla_enable_rgv3_materialization": False,
        }
        options.env_option_overrides = list(overrides.items())
        refusal = None
        try:
            client.compile_and_load(module, xla_client.DeviceList(tuple(client.devices())), options)
        except jax.errors.JaxRuntimeError as error:
            refusal = error
        for path in Path(folder).glob(f"*.after_{_LAST_PASS}.*.hlo.pb"):
            return protobuf.field(path.read_bytes(), 1)  # xla.HloProto.hlo_module
    raise InvalidInput(f"XLA cannot partition this program: {refusal}")


def partition(module: Any, compile_options: bytes) -> Any:
    """The module that each device runs. Its attributes tell JAX the shardings of the whole."""
    options = xla_client.CompileOptions.ParseFromString(compile_options)
    build, original = options.executable_build_options, Entry(module)
    if len(allowed := build.allow_spmd_sharding_propagation_to_output) == len(original.results):
        build.allow_spmd_sharding_propagation_to_output = [*allowed, False]
    with module.context, ir.Location.unknown():
        copy = ir.Module.parse(bytecode(module))
        copy.operation.attributes["sym_name"] = ir.StringAttr.get("main")  # It names a file.
        _hide_functions(copy)
        hide_divisors(copy)
        hide_placements(copy)
        _hide_layouts(Entry(copy))
        _add_tripwire(Entry(copy))
        result = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(_partitioned_hlo(copy, options)))
        _remove_tripwire(result)
        reveal_placements(result)
        reveal_divisors(result)
        for name in ("sym_name", "mhlo.num_replicas", "mhlo.num_partitions"):
            if name in module.operation.attributes:
                result.operation.attributes[name] = module.operation.attributes[name]
        for which in ("arg_attrs", "res_attrs"):
            pairs = zip(Entry(result).attributes(which), original.attributes(which))
            merged = [new | {k: old[k] for k in _KEPT if k in old} for new, old in pairs]
            Entry(result).set_attributes(which, merged)
    return result


def default_options(module: Any) -> bytes:
    """Those with which `jit` would compile `module`."""
    attributes, main = module.operation.attributes, Entry(module)
    grid = [attributes[f"mhlo.num_{what}"].value for what in ("replicas", "partitions")]
    options = compiler.get_compile_options(*grid)
    build = options.executable_build_options
    free_arguments, free_results = (
        [each.keys().isdisjoint({"sdy.sharding", "mhlo.sharding"}) for each in main.attributes(x)]
        for x in ("arg_attrs", "res_attrs")
    )
    build.allow_spmd_sharding_propagation_to_parameters = free_arguments
    build.allow_spmd_sharding_propagation_to_output = free_results
    return options.SerializeAsString()
