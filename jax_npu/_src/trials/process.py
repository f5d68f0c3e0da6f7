"""The worker's process. It takes seconds to start, so it stays for a while after each trial."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from jax_npu._src.trials.trial import Inconclusive, NoWorker, Progress, Trial, Verdict

# Seconds.
_KERNEL_PATIENCE = 30.0
_OTHER_PATIENCE = 300.0  # To start CANN, or to make and compare gigabytes.
_IDLE = 20.0  # Its context holds some of the card's memory.
_POLL = 1.0


class _Lost(Exception):
    """How the worker ended."""


class _Worker:
    def __init__(self, card: str) -> None:
        self.card, (self._pipe, theirs) = card, multiprocessing.Pipe()
        kept = "JAX_NPU_DRIVER", "JAX_NPU_GRAPHS"
        env = {k: v for k, v in os.environ.items() if not k.startswith("JAX_") or k in kept}
        env |= {"JAX_PLATFORMS": "npu", "JAX_NPU_FUSION": "off", "ASCEND_RT_VISIBLE_DEVICES": card}
        env["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        # Not by `multiprocessing`, which would run the user's script again.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                env=env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # It ends when this closes, however this process does.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # The user's Ctrl-C is no fault of a kernel's.
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
            self._process.communicate(timeout=_KERNEL_PATIENCE)

    def _receive(self, seconds: float, is_moot: Callable[[], bool]) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            if is_moot():
                raise Inconclusive("its trial was stopped")
            if self._pipe.poll(_POLL):
                break
            if time.monotonic() > deadline:
                raise _Lost(f"gave no answer in {seconds:g} s")
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            status = self._process.wait()
        if status == -signal.SIGKILL:  # As when the host is out of memory.
            raise Inconclusive("its worker was killed")
        raise _Lost(f"crashed: {signal.strsignal(-status) if status < 0 else f'status {status}'}")

    def await_start(self, is_moot: Callable[[], bool]) -> None:
        try:
            failure = self._receive(_OTHER_PATIENCE, is_moot)
        except _Lost as how:
            failure = f"it {how}"
        if failure:
            raise NoWorker(f"a worker could not start on the card: {failure}")

    def run(self, trial: Trial, is_moot: Callable[[], bool]) -> Verdict:
        with contextlib.suppress(OSError):  # If it has ended, `_receive` says how.
            self._pipe.send(trial)
        message = Progress.OTHER
        while isinstance(message, Progress):
            is_kernel = message is Progress.KERNEL
            try:
                message = self._receive(_KERNEL_PATIENCE if is_kernel else _OTHER_PATIENCE, is_moot)
            except _Lost as how:
                if is_kernel:
                    return Verdict(str(how), is_sound=False)
                raise Inconclusive(f"its worker {how}") from None
        if isinstance(message, Inconclusive):
            raise message
        return message


_lock = threading.Lock()
_idle: list[tuple[_Worker, threading.Timer]] = []  # One at most.


def _retire(worker: _Worker) -> None:
    with _lock:
        if _idle and _idle[0][0] is worker:
            _idle.pop()[0].close()


def _worker_on(card: str, is_moot: Callable[[], bool]) -> _Worker:
    if _idle:
        worker, timer = _idle.pop()
        timer.cancel()
        if worker.card == card and worker.is_alive:
            return worker
        worker.close()
    try:
        worker = _Worker(card)
    except OSError as error:
        raise NoWorker(f"a worker could not start: {error}") from None
    with contextlib.ExitStack() as unless_started:
        unless_started.callback(worker.close)
        worker.await_start(is_moot)
        unless_started.pop_all()
    return worker


def run(trial: Trial, card: str, is_moot: Callable[[], bool]) -> str:
    """Returns the objection to the kernel, if there is one. Gives up once the trial `is_moot`."""
    with _lock, contextlib.ExitStack() as unless_sound:
        worker = _worker_on(card, is_moot)
        unless_sound.callback(worker.close)
        verdict = worker.run(trial, is_moot)
        if verdict.is_sound:
            timer = threading.Timer(_IDLE, _retire, [worker])
            timer.daemon = True
            with contextlib.suppress(RuntimeError):  # Python is exiting.
                timer.start()
                _idle.append((worker, timer))
                unless_sound.pop_all()
        return verdict.objection
