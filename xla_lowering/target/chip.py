"""A chip, and the cost model.

A kernel costs its start, plus the larger of its arithmetic and its traffic, on its engine.
tests/xla_lowering/test_costs.py holds the model to kernel times from profiles of real cards.
"""

from __future__ import annotations

import dataclasses

from xla_lowering.target.kernel import HF32_BITS, Engine, Kernel

HOW_CHECKED = """\
Times are estimates: no card has run this plan. On kernels from public profiles of real cards that
it was not fitted to, the model is within 1.2x at the median and 1.9x at the 90th percentile."""

_CUBE_FLOPS_PER_CYCLE = {8: 16384, 16: 8192, HF32_BITS: 4096, 32: 2048}
_VECTOR_BITS_PER_CYCLE = 2048
_RAMP_BYTES = 8192


@dataclasses.dataclass(frozen=True)
class Chip:
    """Times are in seconds, sizes in bytes, and rates in units a second."""

    name: str
    cube_cores: int  # Each has two vector cores.
    clock: float
    cache: int  # L2.
    memory: int
    # Fitted to profiles:
    memory_rate: float
    cache_rate: float  # Of traffic that fits L2, of which a part is found there.
    cube_efficiency: float
    vector_starts: tuple[float, ...] = (1.45e-6, 3.8e-6, 10.4e-6)  # For each `Start`.
    ramp: float = 0.5e-6  # What the first `_RAMP_BYTES` take, before the pipelines are full.
    # Read from a few profiles:
    cube_start: float = 5e-6
    ai_cpu_start: float = 100e-6
    link_rate: float = 20e9  # Between any two of the cards of a mesh, or to another host.
    launch: float = 15e-6  # The host's time to queue a call,
    preparation: float = 25e-6  # and to build its executor, if that cannot be kept.
    # Assumed:
    ai_cpu_rate: float = 10e9  # Of bytes, and of arithmetic.
    collective_start: float = 10e-6
    mesh: int = 8
    communicator_bytes: int = 400 << 20  # HCCL's two buffers, of its default size.
    is_known: bool = True  # If not, these are another chip's figures.

    def cube_peak(self, bits: int = 16) -> float:
        return self.cube_cores * self.clock * _CUBE_FLOPS_PER_CYCLE[bits]

    def seconds(self, kernel: Kernel) -> float:
        return self.start(kernel) + max(self.arithmetic(kernel), self.traffic(kernel))

    def start(self, kernel: Kernel) -> float:
        match kernel.engine:
            case Engine.CUBE:
                return self.cube_start
            case Engine.AI_CPU:
                return self.ai_cpu_start
            case Engine.LINKS:
                return self.collective_start
        return self.vector_starts[kernel.start] + self.ramp * min(kernel.traffic / _RAMP_BYTES, 1)

    def arithmetic(self, kernel: Kernel) -> float:
        if kernel.engine is Engine.CUBE:
            return kernel.flops / self.cube_peak(kernel.bits) / self.cube_efficiency
        if kernel.engine is Engine.AI_CPU:
            return kernel.flops / self.ai_cpu_rate
        lanes = 2 * self.cube_cores * _VECTOR_BITS_PER_CYCLE / kernel.bits
        return kernel.flops / lanes / self.clock

    def traffic(self, kernel: Kernel) -> float:
        if kernel.engine is Engine.AI_CPU:
            return kernel.traffic / self.ai_cpu_rate
        cached = min(kernel.traffic, self.cache)
        local = cached / self.cache_rate + (kernel.traffic - cached) / self.memory_rate
        return max(local, kernel.sent / self.link_rate)

    def collective(self, name: str, read: int, written: int, devices: int) -> Kernel:
        """HCCL's call `name`. In a mesh a card sends each of the others its share at once."""
        payload, hosts = max(read, written), -(-devices // self.mesh)
        if devices == 1:
            sent = 0.0
        elif name == "HcclBatchSendRecv":
            sent = payload
        else:
            sent = payload / min(devices, self.mesh) * (2 - 1 / hosts)
        # These two scatter, and then gather.
        rounds = 2 if name in ("HcclAllReduce", "HcclBroadcast") else 1
        return Kernel(name, Engine.LINKS, read, written, sent=round(sent * rounds))
