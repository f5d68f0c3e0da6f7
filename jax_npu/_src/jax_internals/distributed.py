"""The processes that `jax.distributed.initialize` has joined, and the store that they share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax._src import distributed


@contextlib.contextmanager
def _ignoring(code: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if not str(error).startswith(code):
            raise ConnectionError(f"the coordinator of jax.distributed failed: {error}") from None


class Job(NamedTuple):
    client: Any
    process: int
    processes: int

    def put(self, key: str, value: str) -> None:
        """Sets a key, unless it is set already."""
        with _ignoring("ALREADY_EXISTS"):
            self.client.key_value_set(key, value)

    def get(self, key: str) -> str | None:
        with _ignoring("NOT_FOUND"):
            return self.client.key_value_try_get(key)
        return None

    def wait_for(self, key: str, seconds: int) -> str | None:
        with _ignoring("DEADLINE_EXCEEDED"):
            return self.client.blocking_key_value_get(key, seconds * 1000)
        return None


def current_job() -> Job | None:
    """Returns None in a process that is alone."""
    state = distributed.global_state
    if state.client is None or state.num_processes == 1:
        return None
    return Job(state.client, state.process_id, state.num_processes)
