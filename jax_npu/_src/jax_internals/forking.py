"""jaxlib keeps pools of threads. A forked child has none of them, and would wait for ever."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from jax._src import compiler, xla_bridge

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src.jax_internals.compilation import cpu_clients
from jax_npu._src.jax_internals.replacement import Replacement, is_npu


def _compile_unless_forked(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _plugin.refuse_if_forked()
    return usual(*args, **kwargs)


def replacements() -> list[Replacement]:
    return [Replacement(compiler, "compile_or_get_cached", is_npu, _compile_unless_forked)]


def _keep_clients() -> None:
    """A client joins its threads as it is destroyed, which would hang or crash `sys.exit`."""
    clients = [*xla_bridge._backends.values(), *cpu_clients.values()]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(clients))


def let_forked_children_exit() -> None:
    os.register_at_fork(after_in_child=_keep_clients)
