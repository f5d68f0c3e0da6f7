"""Stands in for CANN's hivmc, so that a card's kernel runs through the real runtime.

Its binary is code for the simulator that only names a file of HIVM. At a launch the simulator hands
that name and the packed arguments to `_interpret`, and a Fault becomes the launch's error.
"""

import ctypes
import functools
import re
import struct
import traceback
from pathlib import Path

import numpy as np

from jax_npu._src import driver
from support.hivm.errors import require
from support.hivm.memory import poisoned
from support.hivm.module import Module
from xla_lowering.codegen.bisheng.bishengir import find_program
from xla_lowering.codegen.llvm.machine import compile_object

_PLACEHOLDER = "@" * 64  # As long as the digest that replaces it.
# Patching an object takes a shell a few milliseconds, where Python would take 200 to start.
_HIVMC = f"""#!/bin/sh
set -e
[ "$1" = --version ] && exec echo "hivmc 0.2.0 (000000 2026-01-01)"
here=$(dirname "$0")
digest=$(sha256sum < "$1" | cut -c 1-64)
cp "$1" "$here/$$.partial"
mv "$here/$$.partial" "$here/$digest.mlir"
grep -q 'func_core_type<AIC>' "$1" && template=cube || template=vector
while [ "$1" != -o ]; do shift; done
LC_ALL=C sed "s/{_PLACEHOLDER}/$digest/" "$here/$template.o" > "$2.o"
"""
_LEADING_WORDS = 3  # The ffts address, the lock and the workspace.

_tallies = []
_failures = []  # They must outlive the call that returns them.


def _template(folder, uses_cube):
    """Returns an object with one part, since Python runs one block at a time anyway."""
    path = bytes(folder / f"{_PLACEHOLDER}.mlir") + b"\0"
    escaped = "".join(f"\\{byte:02x}" for byte in path)
    text = f"""
        @path = private constant [{len(path)} x i8] c"{escaped}"
        declare void @interpret(ptr, ptr)
        define void @kernel(ptr %arguments, i64 %part, i64 %parts) nounwind {{
          call void @interpret(ptr @path, ptr %arguments)
          ret void
        }}
        define i64 @kernel_parts() nounwind {{ ret i64 1 }}
        """
    if uses_cube:
        text += "define void @kernel_uses_cube() nounwind { ret void }"
    return compile_object(text, optimises=False)


@functools.lru_cache(maxsize=64)
def _module(path):
    return Module(path.read_text(), path.with_name("bishengir-opt"))


@functools.cache
def _simulator():
    library = ctypes.CDLL(str(driver.SIMULATOR))
    library.npusimBytesFrom.argtypes = [ctypes.c_void_p]
    library.npusimBytesFrom.restype = ctypes.c_size_t
    return library


def _memory_from(address):
    """A pointer has no size, so an array ends only where the card's allocation does."""
    size = _simulator().npusimBytesFrom(address)
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def _launch(module, packed):
    layout = struct.Struct(f"<{_LEADING_WORDS + module.array_count}Q3i")
    _, _, workspace_address, *pointers, blocks, y, z = layout.unpack(
        ctypes.string_at(packed, layout.size)
    )
    require((y, z) == (1, 1), f"the kernel was not given {module.array_count} arrays")
    needed = module.workspace * blocks
    workspace = _memory_from(workspace_address)[:needed] if workspace_address else poisoned(0)
    require(len(workspace) == needed, f"the kernel needs a workspace of {needed} bytes")
    workspace[...] = poisoned(needed)
    return module.launch([_memory_from(pointer) for pointer in pointers], blocks, workspace)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
def _interpret(path, packed):
    try:
        _tallies.append(_launch(_module(Path(path.decode())), packed))
    except BaseException as error:  # ctypes would print it, and report success.
        summary = "".join(traceback.format_exception_only(error)).strip()
        _failures.append(ctypes.create_string_buffer(f"{summary} ({path.decode()})".encode()))
        return ctypes.addressof(_failures[-1])
    return None


def attach():
    """Has this process's simulator run the stand-in's binaries."""
    driver.configure_simulator(interpreter=ctypes.cast(_interpret, ctypes.c_void_p).value)


def install(folder, compiler=None):
    """Writes `hivmc` into a folder, which then collects each kernel's HIVM, and attaches.

    `compiler` is the path of the bishengir-compile that will call it, if not the usual one.
    """
    (folder / "bishengir-opt").symlink_to((compiler or find_program()).with_name("bishengir-opt"))
    (folder / "vector.o").write_bytes(_template(folder, uses_cube=False))
    (folder / "cube.o").write_bytes(_template(folder, uses_cube=True))
    hivmc = folder / "hivmc"
    hivmc.write_text(_HIVMC)
    hivmc.chmod(0o755)
    attach()
    return hivmc


def hivm_of(image):
    return Path(re.search(rb"/[^\0]*/[0-9a-f]{64}\.mlir", image)[0].decode()).read_text()


def take_tallies():
    """Returns the Tally of each launch that has finished since the last call."""
    taken = _tallies[:]
    del _tallies[: len(taken)]
    return taken
