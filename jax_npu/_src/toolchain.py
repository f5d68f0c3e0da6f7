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
from jax_npu._src import driver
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
    absence: str = ""  # Why `auto` does without.


def vendors_compiler(for_running: bool) -> Vendors:
    """A plan for another card than this process's cannot be checked, so it needs `on`."""
    fusion = settings().fusion
    if fusion == "off" or (fusion == "auto" and not for_running):
        return Vendors()
    from xla_lowering.codegen.hfusion.bishengir import Bishengir, NotInstalled

    try:
        return Vendors(Bishengir.find(for_running))
    except NotInstalled as error:
        if fusion == "on":
            raise RuntimeError(f"JAX_NPU_FUSION is on, but {error}") from None
        return Vendors(absence=str(error))


@functools.cache
def toolchain() -> Toolchain:
    simulated, fusion, cann = driver.is_simulated(), settings().fusion, driver.load()
    folders = Path(xla_lowering.__file__).parent, Path(__file__).parent
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    texts = [path.read_bytes() for path in sources]
    vendors = None if simulated else vendors_compiler(for_running=True).bishengir
    if vendors:
        # With `auto`, no stored program may bring in a kernel that was never checked.
        texts += [vendors.identity.encode(), fusion.encode()]
    return Toolchain(
        version=importlib.metadata.version("jax-npu"),
        compiler=_digest(b"".join(texts)),
        driver=cann.name,
        fusion=fusion != "off" and (simulated or bool(vendors)),
        cpu=_instruction_sets(),
    )
