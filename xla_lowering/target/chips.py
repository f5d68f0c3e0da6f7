"""The chips that are known, by the names that `aclrtGetSocName` gives.

Cores, clocks and sizes are those of `platform_config` in hicann/runtime at 681ef761. Profiles were
found for the B1, the B2 and the B4. The others take the rates of the one whose memory is theirs.
"""

from __future__ import annotations

import dataclasses
import re

from xla_lowering.target.chip import Chip

_MiB, _GiB = 1 << 20, 1 << 30

_B1 = Chip("Ascend910B1", 24, 1.85e9, 192 * _MiB, 64 * _GiB, 1.31e12, 1.56e12, 0.87)
_B4 = Chip("Ascend910B4", 20, 1.5e9, 96 * _MiB, 32 * _GiB, 0.63e12, 0.91e12, 0.8)
_B2 = dataclasses.replace(_B1, clock=1.8e9)
_B3 = dataclasses.replace(_B2, cube_cores=20)
_SLOW_A3 = dataclasses.replace(_B3, clock=1.5e9, cache=168 * _MiB)

# An A3 has two dies, and each is a device.
_MODELS = {
    _B1: "Ascend910B1 Ascend910_9391 Ascend910_9392",
    _B2: "Ascend910B2 Ascend910B2C Ascend910_9381 Ascend910_9382",
    _B3: "Ascend910B3 Ascend910_9372",
    _B4: "Ascend910B4",
    dataclasses.replace(_B4, cache=168 * _MiB): "Ascend910B4-1",
    _SLOW_A3: "Ascend910_9362",
    dataclasses.replace(_SLOW_A3, memory=32 * _GiB): "Ascend910_9363",
}

CHIPS = {
    name: dataclasses.replace(model, name=name)
    for model, names in _MODELS.items()
    for name in names.split()
}
DEFAULT_CHIP = CHIPS["Ascend910B1"]  # The simulator's.


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).upper().removeprefix("HUAWEI").removeprefix("ASCEND")


# The family's name stands for its first chip.
_NAMES = {_key(name): name for name in CHIPS} | {"910B": DEFAULT_CHIP.name}


def official_name(typed: str) -> str:
    """Returns CANN's spelling of a name that a person typed: Ascend910B3 for "ascend 910b3"."""
    if name := _NAMES.get(_key(typed)):
        return name
    model = re.fullmatch(r"(?i)(?:ascend[\s_-]*)?(\d{3}[\w-]*)", typed.strip())
    return f"Ascend{model[1].upper()}" if model else typed


def chip_named(name: str) -> Chip:
    if name in CHIPS:
        return CHIPS[name]
    if name.startswith("Ascend910_93"):
        return dataclasses.replace(_B2, name=name)
    return dataclasses.replace(DEFAULT_CHIP, name=name, is_known=False)
