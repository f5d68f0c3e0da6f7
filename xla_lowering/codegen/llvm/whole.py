"""What the kernels that stand for a whole op share: their arrays, and their node."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.codegen.fusion.group import Code
from xla_lowering.codegen.llvm import machine
from xla_lowering.codegen.llvm.builder import SYMBOL, Builder, Reg
from xla_lowering.codegen.llvm.index import Atom, Index
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.ir.dtypes import TOKEN
from xla_lowering.ir.spec.steps import Pairs
from xla_lowering.ir.value import Type, Value, make


def counter(reg: Reg, extent: int, step: int = 0) -> Index:
    """`reg + step * lane`, which is below `extent`."""
    return Index.of(Atom(reg, 0, extent - 1, step))


class WholeKernel:
    def __init__(self, operands: Sequence[Value], outputs: Sequence[Type]) -> None:
        self._operands, self._outputs, self.builder = operands, tuple(outputs), Builder()
        arrays = [
            Array(self.builder.argument(i), x.dtype, is_written=i >= len(operands))
            for i, x in enumerate([*(x.type for x in operands), *outputs])
        ]
        self.inputs, self.outputs = arrays[: len(operands)], arrays[len(operands) :]

    def node(
        self, name: str, flops: int, in_place: Pairs = (), blocks: int = 1, traffic: int = 0
    ) -> Value:
        """Unless told of less `traffic`, it passes once over each array."""
        types = *(x.type for x in self._operands), *self._outputs
        return make(
            "kernel",
            self._operands,
            TOKEN,
            (),
            outputs=self._outputs,
            code=Code(machine.compile_object(self.builder.text(), True), SYMBOL, blocks),
            name=f"fused_{name}",
            in_place=tuple(in_place),
            overwritable=frozenset(in_place),
            traffic=traffic or sum(x.nbytes for x in types),
            flops=flops,
        )
