"""Reads from a kernel's final HIVM what its launch needs, and whether our runtime can launch it."""

from __future__ import annotations

import re
from typing import NamedTuple

from xla_lowering.codegen.binary import SYMBOL
from xla_lowering.codegen.refusal import Refusal

# The functions that make up a kernel, by the vendor's number for its kind of task.
_VECTOR, _CUBE, _MIXED = 10, 20, 32
_ENTRIES = {
    _VECTOR: [SYMBOL],
    _CUBE: [SYMBOL],
    _MIXED: [f"{SYMBOL}_mix_aic", f"{SYMBOL}_mix_aiv"],
}
_LEADING = ["ffts_base_address", "sync_block_lock", "workspace"]


class Entry(NamedTuple):
    uses_cube: bool
    workspace: int  # The bytes that each block needs.


def _constant(hivm: str, name: str) -> int | None:
    """Returns the result of one of the functions that the compiler writes for the host."""
    header = f"func.func @{SYMBOL}_infer_{name}_function("
    if header not in hivm:
        return None
    body = hivm.partition(header)[2].partition("\n")[2]
    if not (match := re.match(r"\s*(%\w+) = arith.constant (\d+) : \w+\s+return \1 ", body)):
        raise Refusal(f"bishengir-compile gave it a {name} that is not a constant")
    return int(match[2])


def _array_types(parameters: str) -> list[str]:
    """Returns the element types of the parameters that follow the lock and the workspace."""
    return re.findall(r"memref<\?x(\w+)", parameters)[2:]


def _check_parameters(parameters: str, arrays: list[str]) -> None:
    types = re.findall(r"%\w+: (?:memref<\?x)?(\w+)", parameters)
    roles = re.findall(r"hacc\.arg_type<(\w+)>", parameters)
    expected = ["i64", "i8", "i8", *arrays, "i32", "i32", "i32"]
    if types != expected or roles != _LEADING or _array_types(parameters) != arrays:
        raise Refusal("its entry does not take the arguments that the runtime packs")


def read_entry(source: str, hivm: str) -> Entry:
    task = _constant(hivm, "task_type")
    if task not in _ENTRIES:
        raise Refusal(f"bishengir-compile gave it the task type {task}")
    functions = re.findall(r"func\.func @(\w+)\((.*)\) attributes .*hacc\.entry", hivm)
    if sorted(name for name, _ in functions) != _ENTRIES[task]:
        raise Refusal(f"bishengir-compile did not make it one kernel named {SYMBOL}")
    arrays = _array_types(source.partition(f"@{SYMBOL}(")[2].partition(")")[0])
    for _, parameters in functions:
        _check_parameters(parameters, arrays)
    # Each entry's lock is its %arg1, and only its header may name that.
    if len(re.findall(r"%arg1\b", hivm)) > len(functions):
        raise Refusal("it uses the lock between blocks, which the runtime does not provide")
    # Release 1.0.0 can drop the ops that fill a buffer, and still report success.
    if "memref.alloc(" in hivm:
        raise Refusal("bishengir-compile left a buffer without an address")
    return Entry(task != _VECTOR, _constant(hivm, "workspace_shape") or 0)
