"""JAX's persistent compilation cache, and `jax.clear_caches`."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from jax._src import compilation_cache, lru_cache, util
from jax._src.lib import _jax


def allow_persistent_cache(platform: str) -> None:
    is_used = compilation_cache.is_cache_used

    @functools.wraps(is_used)
    def is_used_as_on_gpu(backend: Any) -> bool:
        if backend.platform == platform:
            backend = types.SimpleNamespace(platform="gpu", runtime_type=backend.runtime_type)
        return is_used(backend)

    compilation_cache.is_cache_used = is_used_as_on_gpu


def drop_unreadable_entries(platform: str) -> None:
    """JAX never overwrites an entry, so it would warn of a damaged one in every process."""
    read = compilation_cache.get_executable_and_time

    @functools.wraps(read)
    def read_or_drop(key: str, options: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return read(key, options, backend, *args, **kwargs)
        except Exception:
            if backend.platform == platform and (cache := compilation_cache._cache) is not None:
                with contextlib.suppress(OSError):  # The folder may be shared, or read-only.
                    (cache._path / f"{key}{lru_cache._CACHE_SUFFIX}").unlink()
            raise

    compilation_cache.get_executable_and_time = read_or_drop  # type: ignore[assignment]


@functools.cache  # JAX holds a cache only weakly.
def on_clear_caches(action: Callable[[], None]) -> object:
    """Has `jax.clear_caches` call `action`, once it has dropped its executables."""

    class Hook:
        cache_info = staticmethod(on_clear_caches.cache_info)

        def cache_clear(self) -> None:
            _jax.PjitFunctionCache.clear_all()  # JAX comes to these only afterwards.
            action()

    hook = Hook()
    util.register_cache(hook, "the NPU's memory")
    return hook
