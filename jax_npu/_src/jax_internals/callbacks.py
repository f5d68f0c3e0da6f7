"""Callbacks, which JAX lowers only for the platforms that it knows by name."""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from jax._src import callback, checkify, debugging
from jax._src.interpreters import mlir
from jax.interpreters import mlir as public_mlir

from jax_npu._src.backend import PLATFORM, has_client
from jax_npu._src.jax_internals.replacement import Replacement

_indices = itertools.count()


class _OneCallback:
    """Stands in for a module's list of callbacks, where JAX takes an index from the length."""

    def __init__(self) -> None:
        self.index = next(_indices)

    def __len__(self) -> int:
        return self.index + 1

    def append(self, _: object) -> None:
        pass


def _emit_as_for_cpu(emit: Callable[..., Any], ctx: Any, *args: Any, **kwargs: Any) -> Any:
    from xla_lowering.host import callbacks

    # Compile is handed no list of callbacks, so each gets an index that is unique in the process.
    slot, cpu = _OneCallback(), types.SimpleNamespace(platform="cpu")
    on_cpu = ctx.module_context.replace(platforms=("cpu",), backend=cpu, host_callbacks=slot)
    results, token, function = emit(ctx.replace(module_context=on_cpu), *args, **kwargs)
    callbacks[slot.index] = function
    # This keeps the function alive, and the program out of `jax.export` and the disk cache.
    ctx.module_context.add_host_callback(function)
    return results, token, function


def _lowers_for_npu(x: Any) -> bool:
    platforms = getattr(getattr(x, "module_context", None), "platforms", ())
    return tuple(platforms) == (PLATFORM,)


def replacements() -> list[Replacement]:
    return [
        Replacement(owner, "emit_python_callback", _lowers_for_npu, _emit_as_for_cpu)
        for owner in (callback, public_mlir)
    ]


@contextlib.contextmanager
def callbacks_without_a_client() -> Iterator[None]:
    """Lets a program with callbacks be lowered for the NPU, and then leaves JAX as it was."""
    with contextlib.ExitStack() as stack:
        for each in [] if has_client() else replacements():
            each.apply()
            stack.callback(each.undo)
        yield


def register_callbacks(platform: str) -> None:
    rule: Any
    for primitive, rule in [
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
        (checkify.check_p, checkify.check_lowering_rule),
    ]:
        mlir.register_lowering(primitive, rule, platform=platform)
