"""Has the simulator run a card's own kernels: through the vendor's compiler, in the interpreter."""

import collections
import contextlib
import math
import os
import tempfile
from pathlib import Path
from unittest import mock

import jax

from jax_npu._src import compiler, trials
from jax_npu._src.trials import worker
from support import npu
from support.hivm import stand_in
from xla_lowering import pipeline
from xla_lowering.codegen.bisheng.bishengir import Bishengir, find_program
from xla_lowering.codegen.generated import Rival
from xla_lowering.codegen.tiles.mlir import source_of
from xla_lowering.target import Target

# Our scalar unit reads addresses and the results of reductions on purpose, and the cost has them.
_ON_PURPOSE = "memref.load", "memref.store"


def program():
    """Returns the compiler under test. BISHENGIR_COMPILE may name another release's."""
    return Path(os.environ.get("BISHENGIR_COMPILE") or find_program())


def assert_no_scalar_loop(kernel, source, hivm):
    """The vendor's compiler makes a loop of an op that the vector unit lacks."""
    if kernel.tiles.uses_cube:  # It adds loops of its own, to overlap the cube with the rest.
        assert "memref.store" not in hivm, "an op went scalar"
    else:
        assert hivm.count("scf.for") <= source.count("scf.for"), "an op went scalar"


class Card:
    """A refusal is an error here, where a real card would fall back on the twin."""

    def __init__(self, folder):
        self.compiler = Bishengir(program(), stand_in.install(folder, program()))
        self.kernels, self._binaries = [], {}

    def __call__(self, kernels):
        self.kernels += kernels
        return list(map(self._compile, kernels))

    def _compile(self, kernel):
        if (source := source_of(kernel.tiles)) not in self._binaries:
            try:
                binary = self.compiler.compile(source)
                assert_no_scalar_loop(kernel, source, stand_in.hivm_of(binary.image))
                assert binary.workspace <= kernel.workspace
            except Exception as error:
                error.add_note(f"{kernel.twin}\n{source}")
                raise
            self._binaries[source] = binary
        return self._binaries[source]

    def objection(self, kernel):
        """Returns what a trial finds wrong with it. The interpreter would lose any race."""
        trial = trials._trial(kernel, self._compile(kernel), Target())
        with jax.default_device(npu()), mock.patch.object(worker._Bench, "race", lambda _: None):
            return worker._judge(trial, lambda _: None)

    def scalar_work(self):
        """Returns the elements that went a scalar way since the last call, by cause."""
        return sum((tally.scalar for tally in stand_in.take_tallies()), collections.Counter())

    def assert_no_scalar_routine(self):
        causes = {x: n for x, n in self.scalar_work().items() if not x.startswith(_ON_PURPOSE)}
        assert not causes, f"these routines took their scalar branch: {causes}"


@contextlib.contextmanager
def card_kernels():
    with tempfile.TemporaryDirectory() as folder:
        card = Card(Path(folder))
        jax.clear_caches()
        try:
            with mock.patch.object(compiler, "_for_the_simulator", card):
                yield card
        finally:
            jax.clear_caches()


def _never(target, graph):
    return math.inf


@contextlib.contextmanager
def kernels_win():
    """Makes a kernel of whatever can be one, even where the library would be faster."""
    jax.clear_caches()
    try:
        with mock.patch.object(pipeline, "Rival", lambda target, _: Rival(target, _never)):
            yield
    finally:
        jax.clear_caches()
