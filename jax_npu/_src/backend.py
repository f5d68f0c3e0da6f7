"""The NPU's entry among JAX's backends.

Every JAX program on the machine runs this, even one for the CPU on a JAX that we have never seen.
So it stands apart from `jax_internals`, whose imports such a JAX may break.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from jax._src import xla_bridge

PLATFORM = "npu"
EXT_DEV = 12  # A card's DLDeviceType.
_ABOVE_CPU, _BELOW_CPU = 400, -100


def register(library: str, factory: Callable[[], Any], on_card: bool) -> None:
    """An error of `factory` reaches only a program that asks for the NPU, or has it by default."""
    factories = xla_bridge._backend_factories
    is_default = on_card and xla_bridge._PLATFORM_NAME.value in ("", PLATFORM)
    priority = _ABOVE_CPU if on_card else _BELOW_CPU
    xla_bridge.register_plugin(PLATFORM, priority=priority, library_path=library, factory=factory)
    factories[PLATFORM].experimental = False  # Otherwise every program would print a warning.
    factories[PLATFORM].fail_quietly = not is_default
    if is_default:
        # JAX keeps the backends that started before one failed, and the next call would use those.
        for name in [name for name in factories if name != PLATFORM]:
            factories[name] = factories.pop(name)


def make_client(options: Mapping[str, str]) -> Any:
    return xla_bridge.make_pjrt_c_api_client(PLATFORM, options)


def has_client() -> bool:
    """Starts JAX's backends, and returns whether the NPU is among them."""
    return PLATFORM in xla_bridge.backends()


def recognise_dlpack_device() -> None:
    """`from_dlpack` looks at this table before JAX has started any plugin."""
    with contextlib.suppress(ImportError, AttributeError):  # `from_dlpack` then names the device.
        from jax._src import dlpack

        dlpack._DL_DEVICE_TO_PLATFORM[EXT_DEV] = PLATFORM  # type: ignore[index]
