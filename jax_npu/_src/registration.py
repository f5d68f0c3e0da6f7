"""The `jax_plugins` entry point. Every JAX program on the machine runs this, so it does little."""

from __future__ import annotations

import atexit

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src import driver, jax_internals
from jax_npu._src.compiler import Compiler
from jax_npu._src.settings import read, settings
from jax_npu._src.toolchain import toolchain

_ABOVE_CPU, _BELOW_CPU = 400, -100


class _Shutdown:
    """`atexit` drops its arguments after the last handler, so any handler may still use the NPU."""

    def __del__(self) -> None:
        _plugin.shutdown()


def _client_options() -> dict[str, str]:
    # JAX only logs an error in `initialize`. One raised here, about a setting, reaches the user.
    options = {
        "libraries": "\n".join(driver.load().libraries),
        "platform_version": str(toolchain()),
        "graphs": settings().graphs,
        "kind_suffix": " (simulated)" if driver.is_simulated() else "",
    }
    _plugin.install(Compiler())
    # If torch_npu is to finalise CANN, it came first, and so its handler runs after this one.
    atexit.register(lambda _: _plugin.drain(), _Shutdown())
    jax_internals.on_clear_caches(_plugin.release_memory)
    jax_internals.guard_forked_children(_plugin.refuse_if_forked)
    return options


def initialize() -> None:
    try:
        choice = read("JAX_NPU_DRIVER")
    except ValueError:  # Making the client raises it again.
        choice = "auto"
    on_card = choice == "cann" or (choice != "sim" and driver.host_has_card())
    priority = _ABOVE_CPU if on_card else _BELOW_CPU
    jax_internals.register_plugin(_plugin.__file__, priority, _client_options)
