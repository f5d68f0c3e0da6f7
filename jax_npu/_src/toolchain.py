"""All that a compiled program depends on, beside its StableHLO."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xla_lowering
from jax_npu._src import driver, peers
from jax_npu._src.settings import settings

if TYPE_CHECKING:
    from xla_lowering.codegen.hfusion.bishengir import Bishengir


@dataclasses.dataclass(frozen=True)
class Toolchain:
    version: str
    compiler: str  # A digest of its source, which changes more often than the version does.
    driver: str
    fusion: bool
    cpu: frozenset[str]  # The simulator's fused kernels are code for these instruction sets.
    discord: str  # How the processes of the job differ. If they do, none fuses.

    def __str__(self) -> str:
        """The client's `platform_version`, which JAX hashes into its cache keys."""
        cpu = _digest(" ".join(sorted(self.cpu)).encode())
        return (
            f"jax-npu {self.version} (compiler {self.compiler}), driver {self.driver}, "
            f"fusion {'on' if self.fusion else 'off'}, cpu {cpu}"
        )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _instruction_sets() -> frozenset[str]:
    """Linux lists much else beside them, which changes with its version and the microcode."""
    lines = re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())
    x86 = "s?sse|avx|amx|fma|f16c|bmi|abm|adx|gfni|vaes|vpclmul|movbe|popcnt"
    arm = "asimd|fphp|sve|sme[^p]|bf16|i8mm|frint|atomics"
    flags = "".join(lines[:1]).split()
    return frozenset([platform.machine(), *filter(re.compile(f"{x86}|{arm}").match, flags)])


class Vendors(NamedTuple):
    """The compiler of a card's fused kernels."""

    bishengir: Bishengir | None = None
    absence: str = ""  # Why there is none, unless fusion is off.


def _own_vendors(for_running: bool) -> Vendors:
    """A plan for another card than this process's cannot be checked, so it needs `on`."""
    fusion = settings().fusion
    if fusion == "off" or (fusion == "auto" and not for_running):
        return Vendors()
    if fusion == "auto" and settings().deterministic:
        return Vendors(absence="JAX_NPU_DETERMINISTIC is on, and trials can end otherwise each run")
    from xla_lowering.codegen.hfusion.bishengir import Bishengir, NotInstalled

    try:
        return Vendors(Bishengir.find(for_running))
    except NotInstalled as error:
        if fusion == "on":
            raise RuntimeError(f"JAX_NPU_FUSION is on, but {error}") from None
        return Vendors(absence=str(error))


def vendors_compiler(for_running: bool) -> Vendors:
    """Returns none for running unless all processes of the job can fuse alike."""
    if for_running and toolchain().discord:
        return Vendors(absence=toolchain().discord)
    return _own_vendors(for_running)


def _fusion(vendors: Vendors) -> str:
    """Returns how this process would fuse if it were alone."""
    if driver.is_simulated():
        return "off" if settings().fusion == "off" else "on"
    if not vendors.bishengir:
        return "off"
    return settings().fusion + (" and deterministic" if settings().deterministic else "")


@functools.cache
def toolchain() -> Toolchain:
    """In a job, the first call waits for that of every other process."""
    version, cann = importlib.metadata.version("jax-npu"), driver.load()
    folders = Path(xla_lowering.__file__).parent, Path(__file__).parent
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    compiler = _digest(b"".join(path.read_bytes() for path in sources))
    vendors = Vendors() if driver.is_simulated() else _own_vendors(for_running=True)
    fusion = _fusion(vendors)
    discord = peers.discord(f"jax-npu {version} ({compiler}) on {cann.name} with fusion {fusion}")
    if vendors.bishengir and not discord:
        # With `auto`, no stored program may bring in a kernel that was never checked.
        compiler = _digest(f"{compiler} {vendors.bishengir.identity} {fusion}".encode())
    fuses = fusion != "off" and not discord
    return Toolchain(version, compiler, cann.name, fuses, _instruction_sets(), discord)
