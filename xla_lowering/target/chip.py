"""A chip, and the cost model.

A kernel costs its start, and then the time of its units, which work side by side: the cube, the
vector cores and the memory. tests/xla_lowering/target/profiles holds the times from real cards
that the parameters are fitted to, and those that test them.
"""

from __future__ import annotations

import dataclasses

from xla_lowering.target.kernel import HF32_BITS, Engine, Kernel, Start
from xla_lowering.target.links import Links

_CUBE_FLOPS_PER_CYCLE = {8: 16384, 16: 8192, HF32_BITS: 4096, 32: 2048}
_VECTOR_BITS_PER_CYCLE = 2048
ON_CHIP_BYTES = 192 << 10  # Of each vector core: its Unified Buffer.
CUBE_BUFFER_BYTES, ACCUMULATOR_BYTES = 512 << 10, 128 << 10  # Of each cube core: L1 and L0C.
_RAMP_BYTES, _STAGED_RAMP_BYTES = 8 << 10, 2 << 20


@dataclasses.dataclass(frozen=True)
class Chip:
    """Times are in seconds, sizes in bytes, and rates in units a second."""

    name: str
    cube_cores: int  # Each has two vector cores.
    clock: float
    cache: int  # L2.
    memory: int  # What a process gets. The driver keeps the rest of what is on the label.
    # Fitted to measurements:
    links: Links
    memory_rate: float
    cache_rate: float  # Of traffic that fits L2, of which a part is found there.
    core_rate: float = 44.5e9  # The most traffic that one vector core can make.
    starts: tuple[float, ...] = (1.46e-6, 3.47e-6, 11.3e-6, 7.19e-6, 22e-6)  # For each `Start`.
    ramp: float = 0.436e-6  # What the first `_RAMP_BYTES` take, before the pipelines are full.
    staged_ramp: float = 7.51e-6  # The same for a staged kernel's first `_STAGED_RAMP_BYTES`.
    cube_efficiencies: tuple[float, ...] = (0.862, 0.568, 0.181)  # For each `Feed`.
    run_cycles: float = 68.8
    shuffle_cycles: float = 0.501
    round_trip: float = 2.7e-6
    # The cube stalls for the other units, so their times add up as a norm with this exponent.
    cube_overlap: float = 1.61
    ai_cpu_start: float = 85.8e-6
    ai_cpu_rate: float = 5.79e9  # Of bytes, and of arithmetic.
    # Read from a few profiles:
    launch: float = 15e-6  # The host's time to queue a call,
    preparation: float = 25e-6  # and to build its executor, if that cannot be kept.
    # Assumed:
    graph_launch: float = 45e-6
    host_rate: float = 20e9  # Of copies between the card and its host.
    host_flops: float = 20e9  # Of LAPACK there,
    host_start: float = 100e-6  # and the time to get to it through Python.
    communicator_bytes: int = 400 << 20  # HCCL's two buffers, of its default size.
    is_known: bool = True  # If not, these are another chip's figures.

    @property
    def vector_cores(self) -> int:
        return 2 * self.cube_cores

    def cube_peak(self, bits: int = 16) -> float:
        return self.cube_cores * self.clock * _CUBE_FLOPS_PER_CYCLE[bits]

    def seconds(self, kernel: Kernel) -> float:
        times = self.cube(kernel), self.vector(kernel), self.access(kernel), self.traffic(kernel)
        if kernel.engine is not Engine.CUBE:
            return self.start(kernel) + max(times)
        power = 1 if kernel.takes_turns else self.cube_overlap
        return self.start(kernel) + sum(time**power for time in times) ** (1 / power)

    def start(self, kernel: Kernel) -> float:
        if kernel.engine is Engine.AI_CPU:
            return self.ai_cpu_start
        if kernel.engine is Engine.LINKS:
            return self.links.start(kernel)
        if kernel.stalls:
            return self.launch + self.graph_launch + self.host_start * bool(kernel.host_flops)
        ramp = self.ramp * min(kernel.traffic / _RAMP_BYTES, 1)
        if kernel.start is Start.STAGED:
            ramp += self.staged_ramp * min(kernel.traffic / _STAGED_RAMP_BYTES, 1)
        return self.starts[kernel.start] + ramp

    def cube(self, kernel: Kernel) -> float:
        if not kernel.flops:
            return 0
        rate = self.cube_peak(kernel.bits) * self.cube_efficiencies[kernel.feed]
        return (kernel.flops + kernel.padding) / rate / self._occupancy(kernel)

    def vector(self, kernel: Kernel) -> float:
        if kernel.engine is Engine.AI_CPU:
            return kernel.instructions / self.ai_cpu_rate
        lanes = _VECTOR_BITS_PER_CYCLE / (32 if kernel.engine is Engine.CUBE else kernel.bits)
        return kernel.instructions / lanes / self.clock / self._busy_vector_cores(kernel)

    def access(self, kernel: Kernel) -> float:
        """Returns the time that the cores spend on the shape of the data, and not on its size."""
        if kernel.engine is Engine.AI_CPU:
            return 0
        cycles = kernel.runs * self.run_cycles + kernel.shuffled * self.shuffle_cycles
        seconds = cycles / self.clock + kernel.round_trips * self.round_trip
        return seconds / self._busy_vector_cores(kernel)

    def traffic(self, kernel: Kernel) -> float:
        if kernel.engine is Engine.AI_CPU:
            return kernel.traffic / self.ai_cpu_rate
        if kernel.engine is Engine.LINKS:
            return self.links.transfer(kernel)
        if kernel.sent:
            return kernel.sent / self.host_rate + kernel.host_flops / self.host_flops
        # What limits a product is its weights, or a cache of keys, and those are not in L2.
        cached = min(kernel.written if kernel.engine is Engine.CUBE else kernel.traffic, self.cache)
        of_memory = cached / self.cache_rate + (kernel.traffic - cached) / self.memory_rate
        if not kernel.tasks:
            return of_memory
        return max(of_memory, kernel.traffic / self.core_rate / self._busy_vector_cores(kernel))

    def _occupancy(self, kernel: Kernel) -> float:
        """Returns the share of the cores that is busy. The last wave of tasks leaves some idle."""
        cores = self.cube_cores * (1 if kernel.engine is Engine.CUBE else 2)
        return kernel.tasks / (-(-kernel.tasks // cores) * cores) if kernel.tasks else 1

    def _busy_vector_cores(self, kernel: Kernel) -> float:
        return self.vector_cores * self._occupancy(kernel)
