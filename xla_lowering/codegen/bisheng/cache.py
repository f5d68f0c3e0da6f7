"""Keeps kernels, and what is known of them, on disk: they are slow to compile and to check."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.bisheng.bishengir import Bishengir


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def remembered(key: bytes, compute: Callable[[], bytes], suffix: str = "") -> bytes:
    """An entry that is damaged, or a folder that cannot be written, costs only time."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = root / "jax-npu/kernels" / (_digest(key).decode() + suffix)
    with contextlib.suppress(OSError):
        checksum, _, entry = path.read_bytes().partition(b"\n")
        if checksum == _digest(entry):
            return entry
    entry = compute()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(_digest(entry) + b"\n" + entry)
        os.replace(partial.name, path)
    return entry


def compile_cached(compiler: Bishengir, source: str) -> Binary:
    def compile_entry() -> bytes:
        binary = compiler.compile(source)
        return json.dumps([binary.uses_cube, binary.workspace]).encode() + b"\n" + binary.image

    entry = remembered((compiler.identity + source).encode(), compile_entry, ".o")
    facts, _, image = entry.partition(b"\n")
    uses_cube, workspace = json.loads(facts)
    return Binary(image, uses_cube, workspace)
