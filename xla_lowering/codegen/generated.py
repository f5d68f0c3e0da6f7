"""A kernel that the compiler has written, and its node in the graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from xla_lowering.codegen.tiles.language import Kernel
from xla_lowering.ir.dtypes import U8
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.spec.steps import Pairs
from xla_lowering.ir.value import Type, Value, make_many
from xla_lowering.provenance import Note
from xla_lowering.target import Kernel as Work
from xla_lowering.target import Target, accuracy

if TYPE_CHECKING:
    from xla_lowering.codegen.fusion.group import Group


@dataclasses.dataclass(frozen=True, eq=False)
class Generated:
    """It takes a pointer to each of its twin's parameters, and then to each of its results."""

    tiles: Kernel
    work: Work
    twin: Graph  # The same function, in ops that the library has.
    in_place: Pairs = ()
    overwritable: Pairs = ()
    flops: int = 0
    combined: int = 1  # How many elements of an operand meet in one of a result.
    workspace: int = 0  # The most bytes that each block may ask for.
    group: Group | None = None  # If it was made from one.
    # If not, it skips work that only a NaN or a huge number would show, and is tried without those.
    takes_specials: bool = True
    # Where its first operand has a diagonal that must be large, or a trial would see only NaN.
    diagonal: Layout | None = None
    counts: frozenset[int] = frozenset()  # The operands that say how long a loop is.
    pallas: str | None = None  # The name of the user's kernel, if it is one.

    def __repr__(self) -> str:
        return f"<{self.work.name} on {self.tiles.blocks} blocks>"

    def launch(self, operands: Sequence[Value]) -> list[Value]:
        pairs = {"in_place": tuple(self.in_place), "overwritable": frozenset(self.overwritable)}
        outputs = [x.type for x in self.twin.results]
        scratch = [Type(U8, (self.workspace * self.tiles.blocks,))] * bool(self.workspace)
        made = make_many("kernel", operands, outputs + scratch, generated=self, **pairs)
        return made[: len(outputs)]


class Rival(NamedTuple):
    """The library's operators, against which each kernel must earn its place."""

    target: Target
    # A graph's time on them, with that of the host's launches.
    seconds: Callable[[Target, Graph], float]

    def time_of(self, work: Work) -> float:
        """Returns the least that the library must take for a kernel to be clearly better."""
        chip = self.target.chip
        return chip.seconds(work) * accuracy.MEDIAN_ERROR + chip.launch


Noting = Callable[[Note | str], None]
