"""JAX's persistent compilation cache, and `jax.clear_caches`."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from jax._src import compilation_cache, lru_cache, util
from jax._src.lib import _jax

from jax_npu._src.jax_internals.replacement import Replacement, is_npu


def _is_used_as_on_gpu(
    is_used: Callable[..., bool], backend: Any, *args: Any, **kwargs: Any
) -> bool:
    gpu = types.SimpleNamespace(platform="gpu", runtime_type=backend.runtime_type)
    return is_used(gpu, *args, **kwargs)


def _read_or_drop(read: Callable[..., Any], key: str, *args: Any, **kwargs: Any) -> Any:
    """JAX never overwrites an entry, so it would warn of a damaged one in every process."""
    try:
        return read(key, *args, **kwargs)
    except Exception:
        if (cache := compilation_cache._cache) is not None:
            with contextlib.suppress(OSError):  # The folder may be shared, or read-only.
                (cache._path / f"{key}{lru_cache._CACHE_SUFFIX}").unlink()
        raise


def replacements() -> list[Replacement]:
    return [
        Replacement(compilation_cache, "is_cache_used", is_npu, _is_used_as_on_gpu),
        Replacement(compilation_cache, "get_executable_and_time", is_npu, _read_or_drop),
    ]


@functools.cache  # JAX holds a cache only weakly.
def on_clear_caches(action: Callable[[], None]) -> object:
    """Has `jax.clear_caches` call `action`, once it has dropped its executables."""
    drop_jitted = _jax.PjitFunctionCache.clear_all

    class Hook:
        cache_info = staticmethod(on_clear_caches.cache_info)

        def cache_clear(self) -> None:
            drop_jitted()  # JAX comes to these only afterwards.
            action()

    hook = Hook()
    util.register_cache(hook, "the NPU's memory")
    return hook
