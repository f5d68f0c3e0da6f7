"""Runs trials on the one card that it can see. Its argument is the descriptor of its pipe."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np

from jax_npu._src import jax_internals, serialization
from jax_npu._src.compiler import Executable
from jax_npu._src.trials.samples import Sample, difference, samples
from jax_npu._src.trials.trial import Array, Inconclusive, Progress, Trial, Verdict
from xla_lowering import program
from xla_lowering.codegen.binary import SYMBOL
from xla_lowering.ir.dtypes import BOOL, U8
from xla_lowering.target import Engine, Kernel

_GUARD = 512  # Bytes between arrays, at least. They keep each one aligned, too.
_POISON = 0x7B  # Large, in any type.
_NUDGES, _TIMINGS = 16, 5
_SLOT = program.FIRST_PARAMETER_SLOT


class _Objection(Exception):
    """Its arguments are a Verdict's."""


def _load(encoded: bytes, parameters: Sequence[Array], results: Sequence[Array]) -> Any:
    layouts = jax_internals.Layouts([()] * len(parameters), [()] * len(results))
    types = [x.type for x in parameters], [x.type for x in results]
    outline, options = jax_internals.hlo.outline(*types, layouts), jax_internals.options_for_one()
    executable = Executable(
        b"", options, encoded, b"", "trial", outline, {}, layouts.parameters, layouts.results, False
    )
    given, wanted = ([jax.ShapeDtypeStruct(x.shape, x.dtype.numpy) for x in xs] for xs in types)
    zeros = jax.jit(lambda *_: [jax.numpy.zeros_like(x) for x in wanted], keep_unused=True)
    like = zeros.lower(*given).compile()
    return jax_internals.load_executable(executable.serialize(), serialization.MAGIC, like)


def _run(executable: Any, arrays: Sequence[Any]) -> list[jax.Array]:
    return jax.block_until_ready(executable.execute(arrays))


class _Kernel:
    """Its arrays lie in one block, with poison around them, so that a stray write shows."""

    def __init__(
        self, trial: Trial, shared: Iterable[tuple[int, int]] = (), trips: int = 1
    ) -> None:
        self._trial, count = trial, len(trial.parameters)
        sizes = [x.type.nbytes for x in (*trial.parameters, *trial.results)]
        sizes.append(trial.blocks * trial.workspace)
        padded = (size + -size % _GUARD + _GUARD for size in sizes)
        *starts, self._nbytes = itertools.accumulate(padded, initial=_GUARD)
        for result, parameter in (*trial.in_place, *shared):
            starts[count + result] = starts[parameter]
        self._places = [slice(start, start + size) for start, size in zip(starts, sizes)]
        *spans, workspace = (program.Span(_SLOT, *each) for each in zip(starts, sizes))
        work = program.Work("", Kernel("", Engine.VECTOR, 0, 0))
        launch = program.Launch("", 0, trial.blocks, tuple(spans), work, workspace)
        port, block = program.Port(U8.pjrt, (self._nbytes,), _SLOT), Array(U8.name, (self._nbytes,))
        whole = program.Program(
            slot_bytes=(0, 0, self._nbytes),
            pinned_slots=(),
            constants=b"",
            parameters=(port,),
            results=(port,),
            binaries=(trial.binary.image,),
            kernels=(program.Kernel(0, SYMBOL, trial.binary.uses_cube),),
            steps=(launch,) * trips,
        )
        self.load = functools.cache(lambda: _load(whole.encode(), [block], [block]))

    def pack(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        block = np.full(self._nbytes, _POISON, np.uint8)
        for x, place in zip(inputs, self._places):
            block[place] = x.reshape(-1).view(np.uint8)
        return block

    def unpack(self, before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
        places = self._places[len(self._trial.parameters) :]
        for place in places:
            before[place] = after[place]
        if not np.array_equal(before, after):
            raise _Objection("wrote outside its results", False)
        return [after[at].view(x.type.dtype.numpy) for at, x in zip(places, self._trial.results)]


def _sharings(pairs: Sequence[tuple[int, int]]) -> Iterable[list[tuple[int, int]]]:
    """Two ways to put results over parameters, of those that the compiler may choose."""
    for ordered in (pairs, pairs[::-1]) if pairs else ():
        chosen: dict[int, int] = {}
        for result, parameter in ordered:
            if parameter not in chosen.values():
                chosen.setdefault(result, parameter)
        yield list(chosen.items())


class _Bench:
    def __init__(self, trial: Trial, tell: Callable[[Progress], None]) -> None:
        self._trial, self._tell = trial, tell
        masks = [Array(BOOL.name, trial.results[i].shape) for i in trial.puts]
        self._twin = _load(trial.twin, trial.parameters, [*trial.results, *masks])

    def _launch(self, kernel: _Kernel, block: jax.Array) -> tuple[jax.Array, float]:
        block.block_until_ready()
        self._tell(Progress.KERNEL)
        try:
            executable, start = kernel.load(), time.perf_counter()
            (block,) = _run(executable, [block])
            seconds = time.perf_counter() - start
        except jax.errors.JaxRuntimeError as error:
            if _is_full(error):
                raise
            raise _Objection(f"failed: {_first_line(error)}", False) from None
        self._tell(Progress.OTHER)
        return block, seconds

    def _expected(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return jax.device_get(_run(self._twin, jax.device_put(inputs)))

    def _compare(self, kernel: _Kernel, sample: Sample) -> None:
        inputs = sample.inputs()
        before = kernel.pack(inputs)
        after = np.asarray(self._launch(kernel, jax.device_put(before))[0])
        actual, expected = kernel.unpack(before, after), self._expected(inputs)
        for i, is_contested in zip(self._trial.puts, expected[len(actual) :]):
            actual[i] = np.where(is_contested, expected[i], actual[i].reshape(expected[i].shape))
        for i, pair in enumerate(zip(actual, expected)):
            nudged = (self._expected(sample.inputs(n + 1))[i] for n in range(_NUDGES))
            if found := difference(self._trial, *pair, nudged):
                raise _Objection(f"is wrong: in result {i}, {found}")

    def check_answers(self) -> None:
        kernel = _Kernel(self._trial)
        for sample in samples(self._trial):
            self._compare(kernel, sample)
        for seed, shared in enumerate(_sharings(self._trial.overwritable)):
            self._compare(_Kernel(self._trial, shared), Sample(self._trial, 1 - seed))

    def race(self) -> Verdict:
        """They take turns, and the best of each counts: another process may be using the card."""
        trial, inputs = self._trial, Sample(self._trial, 1).inputs()
        kernel = _Kernel(trial, trips=trial.trips)
        twin = _load(trial.repeated_twin, trial.parameters, trial.results)
        block, arrays = jax.block_until_ready(jax.device_put((kernel.pack(inputs), inputs)))
        fused = unfused = float("inf")
        for _ in range(_TIMINGS):
            block, seconds = self._launch(kernel, block)
            start = time.perf_counter()
            _run(twin, arrays)
            fused, unfused = min(fused, seconds), min(unfused, time.perf_counter() - start)
        times = " against ".join(f"{x / trial.trips * 1e6:,.1f} us" for x in (fused, unfused))
        return Verdict("" if fused < unfused else f"is slower: {times}")


def _is_full(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def _first_line(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0][:200]


def _judge(trial: Trial, tell: Callable[[Progress], None]) -> Verdict | Inconclusive:
    try:
        with jax.enable_x64():  # An index may be an int64.
            bench = _Bench(trial, tell)
            bench.check_answers()
            return bench.race()
    except _Objection as objection:
        return Verdict(*objection.args)
    except Exception as error:
        return Inconclusive("the card is full" if _is_full(error) else _first_line(error))


def _exit_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main(pipe: Connection) -> None:
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()
    try:
        jax.device_put(0).block_until_ready()
    except Exception as error:
        return pipe.send("the card is full" if _is_full(error) else _first_line(error))
    pipe.send("")
    while True:
        answer = _judge(pipe.recv(), pipe.send)
        if isinstance(answer, Verdict) and answer.is_sound:
            jax.clear_caches()  # The card's memory goes back before the program asks for it.
        pipe.send(answer)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
