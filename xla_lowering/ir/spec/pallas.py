"""A Pallas kernel, as the user wrote it. `codegen/pallas/` compiles it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import I32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Level, Outputs, defining
from xla_lowering.ir.starts import clamp_start
from xla_lowering.ir.value import Type, Value

defines = defining(Level.STRUCTURED)
_X = TypeVar("_X")


class BlockSpec(NamedTuple):
    squeezed: tuple[bool, ...]  # The array's axes that its ref lacks.
    is_aligned: bool = True  # Each block starts at a multiple of its shape.

    def unsqueezed(self, of_the_ref: Sequence[_X], filler: _X) -> tuple[_X, ...]:
        """Returns something for each of the array's axes."""
        given = iter(of_the_ref)
        return tuple(filler if is_squeezed else next(given) for is_squeezed in self.squeezed)


@dataclasses.dataclass(frozen=True, eq=False)
class PallasCall:
    """Its refs are those of the inputs, those of the outputs, and then the scratch."""

    name: str
    grid: Shape
    arrays: tuple[Type, ...]  # The inputs, and then the outputs.
    specs: tuple[BlockSpec, ...]
    prefetched: int  # The index maps read so many of the first inputs, whose blocks are whole.
    inputs: int
    aliases: Mapping[int, int]  # An output, and the input that it starts as.
    step: Graph  # From the place in the grid and all the refs, to what the refs then hold.
    index_maps: Graph  # From that place and the prefetched inputs, to the other blocks' starts.
    ignored: str  # An option that is meant for another chip.

    def __repr__(self) -> str:
        return f"<{self.name} over {self.grid}>"

    @property
    def structure(self) -> Hashable:
        """It is equal for two calls of the same kernel."""
        facts = self.name, self.grid, self.arrays, self.specs, self.prefetched, self.inputs
        return *facts, *self.aliases.items(), self.step.structure, self.index_maps.structure

    @property
    def refs(self) -> tuple[Value, ...]:
        return self.step.parameters[len(self.grid) :]

    def block_shape(self, array: int) -> Shape:
        return self.specs[array].unsqueezed(self.refs[array].shape, 1)

    def padded_shape(self, array: int) -> Shape:
        """Returns that of whole blocks, of which the last may stick out of the array."""
        extents = zip(self.arrays[array].shape, self.block_shape(array))
        return tuple(n and n + -n % size for n, size in extents)

    def padded_type(self, array: int) -> Type:
        return Type(self.arrays[array].dtype, self.padded_shape(array))

    def block_of(self, array: int, x: Value, corner: Sequence[Value]) -> Value:
        """Returns what an array's ref holds."""
        return ops.dynamic_slice(x, corner, self.block_shape(array)).reshape(
            *self.refs[array].shape
        )

    def corners(self, ids: Sequence[Value], inputs: Sequence[Value]) -> list[list[Value]]:
        """Returns where each array's block starts. One that would lie outside is moved in."""
        of_prefetched = sum(len(x.shape) for x in self.arrays[: self.prefetched])
        zeros = [ops.constant(0, I32)] * of_prefetched
        starts = itertools.chain(zeros, self.index_maps(*ids, *inputs[: self.prefetched]))
        return [
            [
                clamp_start(next(starts), n - size, I32)
                for n, size in zip(self.padded_shape(i), self.block_shape(i))
            ]
            for i in range(len(self.arrays))
        ]


def uninitialised(of: Type) -> Value:
    """Returns what JAX's interpreter gives for elements that nothing has written."""
    dtype = of.dtype
    return ops.full(of.shape, dtype.lowest if dtype.kind in "biu" else float("nan"), dtype)


@defines("pallas_call")
def _(out: Value, *operands: Value, outputs: Outputs, call: PallasCall) -> bool:
    return call.arrays == (*(x.type for x in operands), *outputs)
