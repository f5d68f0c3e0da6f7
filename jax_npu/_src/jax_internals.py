"""Every use of a private name of JAX. tests/jax_npu/test_jax_internals.py tests each."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax._src import source_info_util, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client

PLATFORM = "npu"


def register_plugin(library: str, priority: int, options: Callable[[], Mapping[str, str]]) -> None:
    # Otherwise every JAX program on the machine would print that the platform is experimental.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, priority=priority, library_path=library, options=options)
    mlir._platforms_with_donation.append(PLATFORM)
    # A source line in a report or an error is the user's, never one of this package.
    source_info_util.register_exclusion(os.path.dirname(os.path.dirname(__file__)) + os.sep)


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
