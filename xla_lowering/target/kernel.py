"""One task on a card's stream. A call to an operator is any number of them."""

from __future__ import annotations

import enum
from typing import NamedTuple

HF32_BITS = 19


class Engine(enum.Enum):
    VECTOR = "vector cores"
    CUBE = "cube cores"
    AI_CPU = "AI CPU"
    DMA = "DMA"  # A memcpy, which is no kernel to a profiler.
    LINKS = "links"  # A collective.


class Reason(enum.Enum):
    """Why a kernel exists."""

    WORK = "the operator's own work"
    STRIDE = "a copy forced by a stride"
    FORMAT = "a copy into the operator's own layout"
    TYPE = "a cast inside the operator"


class Start(enum.IntEnum):
    """What a vector kernel does however small it is. Profiles show three kinds."""

    PLAIN = 0  # It loads, computes and stores.
    STAGED = 1  # It waits between stages: a reduction, a norm, a gather, or emulated int64.
    TABLED = 2  # It first builds a table of positions: a transpose, a range or a sort.


class Kernel(NamedTuple):
    name: str  # The vendor's, as in a profile.
    engine: Engine
    read: int  # Bytes.
    written: int
    flops: int = 0  # On the vector cores, the instructions that its elements take in all.
    bits: int = 32  # The width of the numbers that it computes on.
    workspace: int = 0  # The bytes that it writes and the caller never sees.
    reason: Reason = Reason.WORK
    start: Start = Start.PLAIN
    sent: int = 0  # The bytes that cross the busiest link.

    @property
    def traffic(self) -> int:
        return self.read + self.written


def memcpy(nbytes: int) -> Kernel:
    return Kernel("memcpy", Engine.DMA, nbytes, nbytes)


def host_copy(nbytes: int) -> Kernel:
    """Either way between the card's memory and the host's."""
    return Kernel("memcpy", Engine.DMA, nbytes, 0, sent=nbytes)
