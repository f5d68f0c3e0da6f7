"""Finds an operator as torch_npu does: in the custom packages, and then in CANN."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jax_npu._src import driver
from jax_npu._src.custom import signatures
from jax_npu._src.custom.signatures import Parameter, Signature
from jax_npu._src.installation import Installation

# The short names of pjrt/cann/acl.h.
_C_TYPES = {"In": "aclTensor*", "Out": "aclTensor*", "Ins": "aclTensorList*"}
_C_TYPES |= {"Scalar": "aclScalar*", "Ints": "aclIntArray*", "Bools": "aclBoolArray*"}
_C_TYPES |= {"int": "int32_t"}


class Operator(NamedTuple):
    phases: tuple[int, int]  # Their addresses.
    signature: Signature | None
    declared_by: str


_found: dict[str, Operator] = {}


def _custom_packages() -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":")))
    if (opp := os.environ.get("ASCEND_OPP_PATH")) and Path(opp, "vendors/config.ini").is_file():
        listed = re.search(r"(?m)^load_priority=(.*)", Path(opp, "vendors/config.ini").read_text())
        yield from (Path(opp, "vendors", x.strip()) for x in listed[1].split(",")) if listed else ()


def _libraries() -> Iterator[tuple[Path, Path | None]]:
    """Each with the folder of its headers, which only CANN's own lack on the simulator."""
    loaded = driver.load().libraries  # A package's library needs CANN's.
    for package in _custom_packages():
        if (library := package / "op_api/lib/libcust_opapi.so").is_file():
            yield library, package / "op_api/include"
    if driver.is_simulated():
        yield driver.SIMULATOR, None
        return
    home = Installation.find().home
    # CANN has more of the split libraries than the plugin needs for itself.
    is_split = str(home / "lib64/libopapi.so") not in loaded
    others = sorted(home.glob("lib64/libopapi_*.so")) if is_split else []
    for library in (*map(Path, loaded), *others):
        yield library, home / "include/aclnnop"


def _declaration(name: str, headers: Path | None) -> tuple[Signature | None, str]:
    from xla_lowering.target import OPERATORS

    # Most headers are named after their operator.
    is_unlikely = lambda path: path.stem.replace("_", "") != name.lower()
    for path in sorted(headers.rglob("*.h"), key=is_unlikely) if headers else ():
        text = path.read_text(errors="replace")
        if name in text and (signature := signatures.declared_in(text, name)) is not None:
            return signature, str(path)
    if name not in OPERATORS:
        return None, ""
    kinds = OPERATORS[name].c_parameters
    return tuple(Parameter(_C_TYPES.get(x, x), "", x == "Out") for x in kinds), "CANN"


def find(name: str) -> Operator | None:
    if name in _found:
        return _found[name]
    for path, headers in _libraries():
        try:
            library = ctypes.CDLL(str(path), os.RTLD_LAZY)
        except OSError as error:
            raise ValueError(f"cannot look for {name} in {path}: {error}") from None
        if hasattr(library, name) and hasattr(library, f"{name}GetWorkspaceSize"):
            first, second = (
                ctypes.cast(library[symbol], ctypes.c_void_p).value or 0
                for symbol in (f"{name}GetWorkspaceSize", name)
            )
            return _found.setdefault(name, Operator((first, second), *_declaration(name, headers)))
    return None


def absence(name: str) -> str:
    where = "the simulator" if driver.is_simulated() else driver.load().name
    return f"{name} is neither in {where} nor in a custom package (see ASCEND_CUSTOM_OPP_PATH)"


def require_agreement(name: str, operator: Operator, signature: Signature) -> None:
    if (own := operator.signature) is None or [x.type for x in own] == [x.type for x in signature]:
        return
    raise ValueError(
        f"{name} is called with the signature {signatures.spelt(signature)}, "
        f"but {operator.declared_by} declares {signatures.spelt(own)}"
    )


def locate(name: str, types: Sequence[str]) -> tuple[int, int]:
    """For a program that is being loaded, which may have been lowered on another machine."""
    if (operator := find(name)) is None:
        raise NotImplementedError(absence(name))
    require_agreement(name, operator, tuple(map(Parameter, types)))
    return operator.phases
