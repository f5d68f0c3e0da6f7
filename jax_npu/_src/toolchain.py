"""All that a compiled program depends on, beside its StableHLO."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.metadata
import platform
import re
from pathlib import Path

import xla_lowering
from jax_npu._src import driver
from jax_npu._src.settings import settings


@dataclasses.dataclass(frozen=True)
class Toolchain:
    version: str
    compiler: str  # A digest of its source, which changes more often than the version does.
    driver: str
    fusion: bool
    cpu: str  # The simulator's fused kernels are code for this processor.

    def __str__(self) -> str:
        """The client's `platform_version`, which JAX hashes into its cache keys."""
        return (
            f"jax-npu {self.version} (compiler {self.compiler}), driver {self.driver}, "
            f"fusion {'on' if self.fusion else 'off'}, cpu {self.cpu}"
        )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@functools.cache
def toolchain() -> Toolchain:
    simulated, fusion = driver.is_simulated(), settings().fusion
    if fusion == "on" and not simulated:
        raise ValueError("JAX_NPU_FUSION=on needs the simulator: a card runs unfused")
    sources = sorted(Path(xla_lowering.__file__).parent.rglob("*.py"))
    features = re.findall(rb"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_bytes())[:1]
    return Toolchain(
        version=importlib.metadata.version("jax-npu"),
        compiler=_digest(b"".join(path.read_bytes() for path in sources)),
        driver=driver.load().name,
        fusion=fusion == "on" or (fusion == "auto" and simulated),
        cpu=f"{platform.machine()}-{_digest(b''.join(features))}",
    )
