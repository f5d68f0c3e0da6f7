"""The simulator's fused kernels: explicit vector code, compiled for this processor.

    void kernel(void* const* pointers, int64_t block, int64_t blocks)

LLVM only selects instructions. Vectorising, hoisting and sharing are done as the text is written,
which is what keeps a compile to a few milliseconds.
"""

from __future__ import annotations

import functools

from xla_lowering.codegen import fusion
from xla_lowering.codegen.fusion.costs import Costs
from xla_lowering.codegen.fusion.group import Code, Emitter, Group
from xla_lowering.codegen.llvm import machine, recurrences
from xla_lowering.codegen.llvm.builder import SYMBOL
from xla_lowering.codegen.llvm.nest import write_kernel
from xla_lowering.codegen.llvm.split import splits
from xla_lowering.decompose.tables import expands
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.ir.value import TRANSCENDENTAL

# Optimising doubles the time to compile, and saves a kernel this brief less than a microsecond.
_BRIEF = 1 << 13
_COSTS = Costs(
    dict.fromkeys(TRANSCENDENTAL, 25) | dict(divide=5, sqrt=5, rsqrt=5, take=6, remainder=10),
    access=4,
    most=1200,
    recomputed=16,
    of_floats=5,  # Arithmetic on indices mostly happens once for a row.
    once_a_row=8,  # It is scalar code.
    stash_bytes=1 << 19,  # On the stack.
    least_shared=2,
    most_nests=32,
    small=1 << 16,  # So few instructions gain nothing from a second core.
)


@functools.lru_cache(maxsize=1024)
def emit(group: Group) -> Code:
    text, blocks = write_kernel(group)
    optimises = group.is_in_loop or sum(nest.cost for nest in group.nests) > _BRIEF
    return Code(machine.compile_object(text, optimises), SYMBOL, blocks)


EMITTER = Emitter(emit, _COSTS, rules=expands.then(splits))


def fuse(graph: Graph) -> Graph:
    return fusion.fuse(Pass(finders=recurrences.finders)(graph), EMITTER)
