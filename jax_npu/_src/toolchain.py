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
    from xla_lowering.codegen.bisheng.bishengir import Bishengir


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


class Fusion(NamedTuple):
    is_on: bool
    absence: str = ""  # Why not, unless the user has turned it off.
    bishengir: Bishengir | None = None  # For a real card.


def planned_fusion() -> Fusion:
    """Returns how a card with the vendor's compiler fuses, and so how the simulator does."""
    if settings().fusion == "auto" and settings().deterministic:
        return Fusion(False, "JAX_NPU_DETERMINISTIC is on, and trials can end otherwise each run")
    return Fusion(settings().fusion != "off")


def _fusion_alone() -> Fusion:
    """Returns how this process would fuse if it had no peers."""
    if driver.is_simulated() or not planned_fusion().is_on:
        return planned_fusion()
    from xla_lowering.codegen.bisheng.bishengir import Bishengir, NotInstalled

    try:
        return Fusion(True, bishengir=Bishengir.find())
    except NotInstalled as error:
        if settings().fusion == "on":
            raise RuntimeError(f"JAX_NPU_FUSION is on, but {error}") from None
        return Fusion(False, str(error))


def own_fusion() -> Fusion:
    """Returns how this process fuses for its own devices. All processes of a job do so alike."""
    return Fusion(False, toolchain().discord) if toolchain().discord else _fusion_alone()


def _mode(fusion: Fusion) -> str:
    if not fusion.bishengir:
        return "on" if fusion.is_on else "off"
    return settings().fusion + (" and deterministic" if settings().deterministic else "")


@functools.cache
def toolchain() -> Toolchain:
    """In a job, the first call waits for that of every other process."""
    version, cann = importlib.metadata.version("jax-npu"), driver.load()
    folders = Path(xla_lowering.__file__).parent, Path(__file__).parent
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    compiler = _digest(b"".join(path.read_bytes() for path in sources))
    fusion = _fusion_alone()
    mode = _mode(fusion)
    discord = peers.discord(f"jax-npu {version} ({compiler}) on {cann.name} with fusion {mode}")
    if fusion.bishengir and not discord:
        # With `auto`, no stored program may bring in a kernel that was never checked.
        compiler = _digest(f"{compiler} {fusion.bishengir.identity} {mode}".encode())
    elif fusion.is_on and settings().deterministic:
        compiler = _digest(f"{compiler} deterministic".encode())
    fuses = fusion.is_on and not discord
    return Toolchain(version, compiler, cann.name, fuses, _instruction_sets(), discord)
