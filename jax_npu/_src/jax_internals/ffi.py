"""Hands the plugin what `jax.ffi` registers for the NPU.

jaxlib leaves it to each plugin's package to reach PJRT's FFI extension. That takes only one stage
of a handler, so this fills the extension's registry directly.
"""

from __future__ import annotations

import warnings
from typing import Any

from jax._src.lib import xla_client

from jax_npu import _plugin  # type: ignore[attr-defined]

_STAGES = "instantiate", "prepare", "initialize", "execute"


def _is_capsule(x: Any) -> bool:
    return type(x).__name__ == "PyCapsule"


def _register_target(name: str | bytes, handler: Any, api_version: int) -> None:
    if api_version != 1:
        raise NotImplementedError(
            f"the FFI target {name!r} is untyped: the NPU needs api_version=1"
        )
    stages = handler if isinstance(handler, dict) else {"execute": handler}
    if not all(map(_is_capsule, stages.values())) or not stages.keys() <= {*_STAGES, "record"}:
        raise TypeError(
            f"the FFI target {name!r} must be a PyCapsule, or one for each of {_STAGES}"
        )
    _plugin.register_handler(name, list(map(stages.get, _STAGES)))


def _register_type(name: str, parts: Any) -> None:
    if not (
        isinstance(parts, dict) and "type_id" in parts and all(map(_is_capsule, parts.values()))
    ):
        raise TypeError(f"the FFI type {name!r} must be a dict of PyCapsules, with a 'type_id'")
    _plugin.register_type(name, parts["type_id"], parts.get("type_info"))


def register_ffi(platform: str) -> None:
    is_starting = True

    def guarded(register: Any, *args: Any) -> None:
        try:
            register(*args)
        except Exception as error:
            if not is_starting:
                raise
            # Its caller is long gone, and JAX would drop the registrations that follow it.
            warnings.warn(f"{error}. It is ignored.", RuntimeWarning, stacklevel=1)

    def on_target(name: str, fn: Any, _: str, api_version: int = 0, traits: Any = 0) -> None:
        guarded(_register_target, name, fn, api_version)

    for name in platform, platform.upper():
        xla_client.register_custom_type_handler(name, lambda *x: guarded(_register_type, *x))
        xla_client.register_custom_call_handler(name, on_target)
    is_starting = False
