"""Runs cases in another process, since a fault can leave a card's stream, or the process, dead."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from jax_npu._src.check.case import Case, Outcome
from jax_npu._src.info import info

# A function at the top level of a module, which the other process calls for itself.
Catalogue = Callable[[], Sequence[Case]]


class NoDevice(RuntimeError):
    """JAX could not start the NPU with the settings asked for."""


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    kernels: Sequence[str] = ()


def _serve(pipe: Connection, catalogue: Catalogue, fusion: str) -> None:
    os.environ |= {"JAX_NPU_FUSION": fusion, "JAX_NPU_HOST_FALLBACK": "allow"}
    try:
        pipe.send(info())
    except (RuntimeError, ValueError) as error:
        return pipe.send(NoDevice(str(error)))
    cases = catalogue()
    while True:
        case = cases[pipe.recv()]
        try:
            pipe.send(case.kernels())
            pipe.send(case.run())
        except Exception as error:
            return pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))


class Worker:
    def __init__(self, catalogue: Catalogue, fusion: str, patience: float) -> None:
        self._arguments, self._patience = (catalogue, fusion), patience
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self.info: str = self._receive(max(self._patience, 120))
        except RuntimeError as error:
            self.close()
            raise NoDevice(str(error)) from None

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _receive(self, seconds: float) -> Any:
        if not self._pipe.poll(seconds):
            raise RuntimeError(f"no answer in {seconds:g} s")
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise RuntimeError(f"the process died with status {self._process.exitcode}") from None
        if isinstance(message, RuntimeError):
            raise message
        return message

    def run(self, index: int, name: str) -> Result:
        """The process is replaced after any failure but a wrong answer."""
        kernels = []
        try:
            if not self._process.is_alive():
                self._start()
            self._pipe.send(index)
            kernels = self._receive(self._patience)
            return Result(name, self._receive(self._patience), kernels)
        except RuntimeError as error:
            self.close()
            return Result(name, Outcome(float("inf"), str(error)), kernels)
