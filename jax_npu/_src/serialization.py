"""Executables as bytes. Whatever one release writes, every later release must open.

    "JAX-NPU\\0", the format's version (4 bytes), a SHA-256 of all the other bytes, and the sections

A section is a name and its contents, each preceded by its length (8 bytes). Numbers are
little-endian. These three sections keep their meaning for good, and are enough to compile anew:

    origin      JSON: the `compiler`, `driver` and `chip`, and the `cpu` features that it needs
    stablehlo   the portable module, as JAX handed it over, for any number of devices
    options     an xla.CompileOptionsProto

Any other section belongs to the compiler that wrote it, and no other compiler looks at it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping

from jax_npu._src import driver
from jax_npu._src.toolchain import toolchain

MAGIC, VERSION = b"JAX-NPU\0", 1
_HEADER_BYTES, _DIGEST_BYTES = len(MAGIC) + 4, 32


@dataclasses.dataclass(frozen=True)
class Stored:
    stablehlo: bytes
    options: bytes
    compiled: Mapping[str, bytes]  # Empty if the module must be compiled anew.


def pack(sections: Mapping[str, bytes]) -> bytes:
    parts = [part for name, data in sections.items() for part in (name.encode(), data)]
    body = b"".join(len(part).to_bytes(8, "little") + part for part in parts)
    header = MAGIC + VERSION.to_bytes(4, "little")
    return header + hashlib.sha256(header + body).digest() + body


def _parts(body: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(body):
        start = at + 8
        at = start + int.from_bytes(body[at:start], "little")
        yield body[start:at]


def unpack(data: bytes) -> dict[str, bytes]:
    header, body = data[:_HEADER_BYTES], data[_HEADER_BYTES + _DIGEST_BYTES :]
    if not header.startswith(MAGIC):
        raise ValueError("these bytes are not a serialized NPU executable")
    if not data.startswith(header + hashlib.sha256(header + body).digest()):
        raise ValueError("the serialized NPU executable is damaged: its checksum does not match")
    if (version := int.from_bytes(header[len(MAGIC) :], "little")) > VERSION:
        raise ValueError(
            f"the serialized NPU executable has format {version}, and needs a newer jax-npu: "
            f"{toolchain().version} reads formats up to {VERSION}"
        )
    parts = _parts(body)
    return {name.decode(): contents for name, contents in zip(parts, parts)}


def _made_by() -> dict[str, str]:
    here = toolchain()
    return {"compiler": here.compiler, "driver": here.driver, "chip": driver.chip().name}


def dumps(stored: Stored, has_host_code: bool) -> bytes:
    cpu = sorted(toolchain().cpu) if has_host_code else []
    origin = json.dumps({**_made_by(), "cpu": cpu}).encode()
    permanent = {"origin": origin, "stablehlo": stored.stablehlo, "options": stored.options}
    return pack({**permanent, **stored.compiled})


def loads(data: bytes) -> Stored:
    """Keeps the compiled program only if it was made for a process like this one."""
    sections = unpack(data)
    origin = json.loads(sections.pop("origin"))
    stablehlo, options = sections.pop("stablehlo"), sections.pop("options")
    fits = _made_by().items() <= origin.items() and set(origin["cpu"]) <= toolchain().cpu
    return Stored(stablehlo, options, sections if fits else {})
