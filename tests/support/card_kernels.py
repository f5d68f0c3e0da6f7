"""Has the simulator run a card's own kernels: through the vendor's compiler, in the interpreter."""

import collections
import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

import jax

from jax_npu._src import compiler
from support.hivm import stand_in
from xla_lowering.codegen.bisheng.bishengir import Bishengir, find_program
from xla_lowering.codegen.tiles.cost import goes_scalar
from xla_lowering.codegen.tiles.mlir import source_of

# So many elements of a launch may go through the scalar unit, for each that is loaded or stored.
SCALAR_SHARE = 0.25


def program():
    """Returns the compiler under test. BISHENGIR_COMPILE may name another release's."""
    return Path(os.environ.get("BISHENGIR_COMPILE") or find_program())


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
                self._binaries[source] = self.compiler.compile(source)
            except Exception as error:
                error.add_note(f"{kernel.twin}\n{source}")
                raise
        assert self._binaries[source].workspace <= kernel.workspace
        return self._binaries[source]

    def scalar_work(self):
        """Returns the elements that went a scalar way since the last call, by cause."""
        return sum((tally.scalar for tally in stand_in.take_tallies()), collections.Counter())


@contextlib.contextmanager
def card_kernels():
    with tempfile.TemporaryDirectory() as folder:
        card = Card(Path(folder))
        jax.clear_caches()
        with mock.patch.object(compiler, "_for_the_simulator", card):
            yield card
        jax.clear_caches()
