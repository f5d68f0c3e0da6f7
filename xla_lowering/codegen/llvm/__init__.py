"""The simulator's machine code for a kernel: explicit vector code, compiled for this processor.

    void kernel(const void* packed_arguments, int64_t part, int64_t parts)

LLVM only selects instructions. Vectorising, hoisting and sharing are done as the text is written,
which is what keeps a compile to a few milliseconds. A fusion group is written as loops over its
domain, which suit a processor's registers better than the card's tiles do.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xla_lowering.codegen.binary import Binary
from xla_lowering.codegen.fusion.group import Group
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.llvm import machine
from xla_lowering.codegen.llvm.nest import write_group
from xla_lowering.codegen.llvm.tiles import write_tiles
from xla_lowering.codegen.llvm.work import work_of

# Optimising doubles the time to compile, and saves a kernel this brief less than a microsecond.
_BRIEF = 1 << 13


@functools.lru_cache(maxsize=1024)
def _of_group(group: Group) -> Binary:
    return Binary(machine.compile_object(write_group(group), work_of(group) > _BRIEF))


def _of_tiles(kernel: Generated) -> Binary:
    text = write_tiles(kernel.tiles, kernel.work.instructions + kernel.work.flops)
    return Binary(machine.compile_object(text, optimises=True), kernel.tiles.uses_cube)


def compile_kernels(kernels: Sequence[Generated]) -> list[Binary]:
    return [_of_group(x.group) if x.group else _of_tiles(x) for x in kernels]
