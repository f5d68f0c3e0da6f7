"""The JAX_NPU_* environment variables. They are read once, when JAX starts its backends."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from pathlib import Path

_UNITS = {"": 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@dataclasses.dataclass(frozen=True)
class Settings:
    driver: str
    fusion: str
    graphs: str
    host_fallback: str
    dump: Path | None
    verify: bool
    sim_memory: int
    sim_devices: int
    sim_chip: str


def _choice(name: str, default: str, *others: str) -> str:
    value = os.environ.get(name) or default
    if value not in (default, *others):
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join((default, *others))}")
    return value


def _size(name: str, default: str) -> int:
    value = os.environ.get(name) or default
    match = re.fullmatch(r"([1-9]\d{0,14})\s*(\w*)", value)
    if not match or match[2] not in _UNITS or int(match[1]) * _UNITS[match[2]] >= 1 << 60:
        raise ValueError(f"{name} is {value!r}; it must be a size, such as 256MiB or 8GiB")
    return int(match[1]) * _UNITS[match[2]]


def _count(name: str, most: int) -> int:
    value = os.environ.get(name) or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", value) or int(value) > most:
        raise ValueError(f"{name} is {value!r}; it must be a number from 1 to {most}")
    return int(value)


def _chip(name: str, default: str) -> str:
    value = os.environ.get(name) or default
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", value):
        raise ValueError(f"{name} is {value!r}; it must be a chip's name, such as Ascend910B4")
    return value


@functools.cache
def settings() -> Settings:
    dump = os.environ.get("JAX_NPU_DUMP")
    return Settings(
        driver=_choice("JAX_NPU_DRIVER", "auto", "cann", "sim"),
        fusion=_choice("JAX_NPU_FUSION", "auto", "on", "off"),
        graphs=_choice("JAX_NPU_GRAPHS", "on", "off"),
        host_fallback=_choice("JAX_NPU_HOST_FALLBACK", "warn", "allow", "error"),
        dump=Path(dump) if dump else None,
        verify=_choice("JAX_NPU_VERIFY", "off", "on") == "on",
        sim_memory=_size("JAX_NPU_SIM_MEMORY", "64GiB"),
        sim_devices=_count("JAX_NPU_SIM_DEVICES", 64),
        sim_chip=_chip("JAX_NPU_SIM_CHIP", "Ascend910B1"),
    )
