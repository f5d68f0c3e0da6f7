"""What JAX hands a plugin's Compile: a module and its options."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client


def portable_artifact(module: Any, version: str) -> bytes:
    """The bytes that JAX would hand the plugin for `module`."""
    return _jax.mlir.serialize_portable_artifact(mlir.module_to_bytecode(module), version, True)


def mlir_context() -> Any:
    """A context with the dialects that JAX emits."""
    return mlir.make_ir_context()


class Placement(NamedTuple):
    replicas: int
    partitions: int
    device_ids: list[int]
    device_assignment: bytes  # A DeviceAssignmentProto.


def placement_of(compile_options: bytes) -> Placement:
    options = xla_client.CompileOptions.ParseFromString(compile_options)
    assignment = options.device_assignment or xla_client.DeviceAssignment.create([[0]])
    ids = " ".join(re.findall(r"Computation\d+{([\d ]+)}", repr(assignment))).split()
    return Placement(
        options.num_replicas, options.num_partitions, list(map(int, ids)), assignment.serialize()
    )
