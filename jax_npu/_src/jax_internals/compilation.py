"""What JAX hands a plugin's Compile: a module and its options."""

from __future__ import annotations

import functools
import re
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client

cpu_clients: dict[int, Any] = {}  # By their number of devices.


def bytecode(module: Any) -> bytes:
    return mlir.module_to_bytecode(module)


def portable_artifact(module: Any, version: str) -> bytes:
    """The bytes that JAX would hand the plugin for `module`."""
    return _jax.mlir.serialize_portable_artifact(bytecode(module), version, True)


@functools.lru_cache(maxsize=8)
def _spare_context(thread: int) -> list[tuple[Any, int]]:
    """Empty, or a context and how many more bytes it may read.

    JAX's compiling threads are not Python's, so a `threading.local` would not outlast one call.
    """
    return []


def mlir_context(nbytes: int = 0) -> Any:
    """A context with the dialects that JAX emits, in which to read so many bytes.

    One takes as long to make as a small program does to compile, but keeps all that it has read.
    """
    spare = _spare_context(threading.get_ident())
    context, room = spare.pop() if spare else (mlir.make_ir_context(), 1 << 18)
    if room > nbytes:
        spare.append((context, room - nbytes))
    return context


def cpu_client(devices: int) -> Any:
    """A private client, to ask XLA's compiler questions. Nothing ever runs on its devices."""
    if devices in cpu_clients:
        return cpu_clients[devices]
    client = xla_client.make_cpu_client(asynchronous=False, num_devices=devices)
    return cpu_clients.setdefault(devices, client)


def check_compiler_options(compile_options: bytes) -> None:
    """Refuses what XLA would of `jit`'s `compiler_options`, by having it compile nothing."""
    overrides = xla_client.CompileOptions.ParseFromString(compile_options).env_option_overrides
    if not overrides:
        return
    client, options = cpu_client(1), xla_client.CompileOptions()
    options.env_option_overrides = overrides
    nothing = "module { func.func @main() { return } }"
    try:
        client.compile_and_load(nothing, xla_client.DeviceList(tuple(client.devices())), options)
    except jax.errors.JaxRuntimeError as error:
        raise ValueError(str(error).removeprefix("INVALID_ARGUMENT: ")) from None


class Placement(NamedTuple):
    replicas: int
    partitions: int
    device_ids: list[int]  # The partitions of the first replica, and then of the next.
    device_assignment: bytes  # A DeviceAssignmentProto.


def placement_of(compile_options: bytes) -> Placement:
    options = xla_client.CompileOptions.ParseFromString(compile_options)
    assignment = options.device_assignment or xla_client.DeviceAssignment.create(
        np.zeros((1, 1), np.int32)
    )
    columns = re.findall(r"Computation\d+{([\d ]+)}", repr(assignment))
    ids = [each for replica in zip(*map(str.split, columns)) for each in replica]
    return Placement(
        options.num_replicas, options.num_partitions, list(map(int, ids)), assignment.serialize()
    )


def options_for_one() -> bytes:
    """Those of a program for one device."""
    return xla_client.CompileOptions().SerializeAsString()


def load_executable(ours: bytes, magic: bytes, like: Any) -> Any:
    """`like` is a compiled program of the same types, which lends the header that jaxlib wants.

    The result's `execute` takes a list of arrays and returns one.
    """
    lender = like.runtime_executable()
    header = lender.serialize().partition(magic)[0]
    devices = xla_client.DeviceList(tuple(lender.local_devices()))
    return lender.client.deserialize_executable(header + ours, devices, None)
