"""The ops that the simulator has whole kernels for, when it fuses. Those take a while to load."""

from __future__ import annotations

import math
from typing import Any

from xla_lowering.decompose import fft, scatter
from xla_lowering.decompose.bodies import bound
from xla_lowering.ir.graph import monoid_of
from xla_lowering.ir.value import Value
from xla_lowering.select.tables import offers
from xla_lowering.target import Target

_FEWEST_POINTS = 1 << 12  # For fewer, a kernel takes longer to compile than it could save.


@offers.asking("scatter")
def scatter_in_turn(target: Target, out: Value, *operands: Value, **attrs: Any) -> Value | None:
    if not target.is_host or attrs["unique"] or any(x.dtype.acl is None for x in operands[1:]):
        return None
    from xla_lowering.codegen.llvm.scatter import in_turn, takes

    body = bound(attrs["regions"][0], operands[0])
    if monoid_of(body) == "add" or not takes(body):
        return None
    return scatter.by_rows(in_turn, out, *operands, **attrs)


@offers.asking("dft")
def dft_by_butterflies(target: Target, out: Value, z: Value) -> Value | None:
    if not target.is_host or z.size < _FEWEST_POINTS:
        return None
    from xla_lowering.codegen.llvm import butterflies

    stage = lambda z: (butterflies.transform if butterflies.takes(z) else fft.one_stage)(z)
    primes = fft.radices_of(z.shape[1], 1)
    awkward = [n for n in primes if n > butterflies.LARGEST_RADIX]
    smooth = z.shape[1] // math.prod(awkward)
    return fft.in_stages(z, [*fft.radices_of(smooth, butterflies.LONGEST), *awkward], stage)
