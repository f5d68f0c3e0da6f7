"""`python -m jax_npu info`."""

from __future__ import annotations

import jax

from jax_npu._src import driver
from jax_npu._src.backend import PLATFORM
from jax_npu._src.settings import settings
from jax_npu._src.toolchain import own_fusion, toolchain


def _chip() -> str:
    chip = driver.chip()
    if not chip.is_known:
        return f"{chip.name} (not known: library operators only)"
    return f"{chip.name} ({chip.cube_cores} cube cores, {chip.memory / 2**30:.1f} GiB)"


def _fusion() -> str:
    if not driver.chip().is_known:
        return "off"
    is_on, absence, bishengir = own_fusion()
    if not is_on:
        return f"off ({absence})" if absence else "off"
    is_checked = bishengir and settings().fusion == "auto"
    return "on (each new kernel is checked on the card)" if is_checked else "on"


def info() -> str:
    devices, chain = jax.devices(PLATFORM), toolchain()
    lines = {
        "jax-npu": chain.version,
        "jax": jax.__version__,
        "driver": "simulator (no hardware is used)" if driver.is_simulated() else chain.driver,
        "libraries": ", ".join(driver.load().libraries),
        "chip": _chip(),
        "missing": ", ".join(sorted(driver.load().missing)),
        "fusion": _fusion(),
        "default backend": jax.default_backend(),
    } | {f"npu:{device.id}": device.device_kind for device in devices}
    return "\n".join(f"{name:<16} {value}" for name, value in lines.items() if value)
