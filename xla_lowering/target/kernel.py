"""One task on a card's stream. A call to an operator is any number of them."""

from __future__ import annotations

import enum
from typing import NamedTuple

HF32_BITS = 19


class Engine(enum.Enum):
    VECTOR = "vector cores"
    CUBE = "cube cores"  # The vector cores may work beside them.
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
    """What a kernel on the AI Cores does however small it is. Profiles show five kinds."""

    PLAIN = 0  # It loads, computes and stores.
    STAGED = 1  # It waits between stages: a reduction, a norm, a gather, or emulated int64.
    TABLED = 2  # It first builds a table of positions: a transpose, a range or a sort.
    CUBE = 3  # It fills the cube's buffers.
    MIXED = 4  # The cube and the vector cores hand each other tiles through memory.


class Feed(enum.IntEnum):
    """How the cube's operands are loaded, which decides how busy it can be kept."""

    TILES = 0
    WINDOWS = 1  # A convolution's, which overlap.
    ROWS = 2  # One at a time, since they are misaligned, or too far apart for a load's stride.


class Kernel(NamedTuple):
    """The work that a kernel does, on any chip. `Chip.seconds` says how long that takes."""

    name: str  # The vendor's, as in a profile.
    engine: Engine
    read: int  # Bytes.
    written: int
    instructions: int = 0  # Over all its elements, on the vector cores or the AI CPU.
    bits: int = 32  # The width of the numbers that its engine computes on.
    workspace: int = 0  # The bytes that it writes and the caller never sees.
    reason: Reason = Reason.WORK
    start: Start = Start.PLAIN

    tasks: int = 0  # The pieces of its work, of which each takes one core. 0 if it divides evenly.
    runs: int = 0  # The rows, or single elements, that a core's scalar unit addresses one by one.
    shuffled: int = 0  # The elements that move between lanes, once for each pass.
    round_trips: int = 0  # The loads, over all tasks, that a core must wait for.

    flops: int = 0  # On the cube.
    padding: int = 0  # The flops that it wastes to fill whole tiles.
    feed: Feed = Feed.TILES
    takes_turns: bool = False  # Nothing overlaps with the cube.

    sent: int = 0  # The bytes that cross the busiest link to a neighbour, or to the host.
    sent_far: int = 0  # Those that leave the card's island.
    hops: int = 1  # The exchanges of a collective that follow each other.
    stalls: bool = False  # The card then waits for the host to wake, and to queue more work.
    host_flops: int = 0  # What the host computes meanwhile.

    @property
    def traffic(self) -> int:
        return self.read + self.written


def memcpy(nbytes: int) -> Kernel:
    return Kernel("memcpy", Engine.DMA, nbytes, nbytes)


def host_copy(nbytes: int) -> Kernel:
    """Either way between the card's memory and the host's."""
    return Kernel("host copy", Engine.DMA, nbytes, 0, sent=nbytes)


def awaited_copy(nbytes: int) -> Kernel:
    """One to the host, which queues nothing more until it is over."""
    return host_copy(nbytes)._replace(stalls=True)


def host_step(sent: int, received: int, flops: int) -> Kernel:
    """The host computes between two copies. For a user's callback only those are known."""
    copies = host_copy(sent + received)._replace(read=sent, written=received)
    return copies._replace(stalls=bool(flops), host_flops=flops)
