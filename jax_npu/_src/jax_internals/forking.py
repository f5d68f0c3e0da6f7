"""jaxlib keeps pools of threads. A forked child has none of them, and would wait for ever."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from jax._src import compiler, xla_bridge

from jax_npu._src.jax_internals.compilation import cpu_clients
from jax_npu._src.jax_internals.plugin import PLATFORM


def _refuse_compiles(refuse: Callable[[], None]) -> None:
    compile_anywhere = compiler.compile_or_get_cached

    def compile_elsewhere(backend: Any, *args: Any, **kwargs: Any) -> Any:
        if backend.platform == PLATFORM:
            refuse()
        return compile_anywhere(backend, *args, **kwargs)

    compiler.compile_or_get_cached = compile_elsewhere


def _keep_clients() -> None:
    """A client joins its threads as it is destroyed, which would hang or crash `sys.exit`."""
    clients = [*xla_bridge._backends.values(), *cpu_clients.values()]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(clients))


def guard_forked_children(refuse: Callable[[], None]) -> None:
    """In a child, `refuse` is called before any compile for the NPU, and Python can exit."""
    os.register_at_fork(after_in_child=lambda: _refuse_compiles(refuse))
    os.register_at_fork(after_in_child=_keep_clients)
