"""The JAX_NPU_* environment variables. They are read once, when JAX starts its backends.

Each field of `Settings` is one variable. A parser takes what was typed, less the spaces and quotes
around it. Its ValueError says what the value must be.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
import re
import warnings
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

_PREFIX = "JAX_NPU_"
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _choice(*choices: str, **synonyms: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if text.lower() in (choice, *synonyms.get(choice, ())):
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return parse


_switch = _choice("on", "off", on=_YES, off=_NO)


def _flag(text: str) -> bool:
    return _switch(text) == "on"


def _size(text: str) -> int:
    """Returns bytes. A GB is a GiB, as on a card's label."""
    if match := re.fullmatch(r"(?ai)(\d{1,18}\.?\d{0,18}|\.\d{1,18})\s*(?:([kmgt])i?)?b?", text):
        power = 1 + "kmgt".index(match[2].lower()) if match[2] else 0
        size = Fraction(match[1]) * 1024**power
        if 1 <= size < 1 << 60 and (power or size.denominator == 1):
            return int(size)
    raise ValueError("a size, such as 256MiB or 8GiB")


def _count(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise ValueError(f"a number from 1 to {most}")
        return int(text)

    return parse


def _chip(text: str) -> str:
    from xla_lowering.target import official_name  # Most programs never load that package.

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name := official_name(text)):
        raise ValueError("a chip's name, such as Ascend910B4")
    return name


def _folder(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()


def _variable(default: Any, parse: Callable[[str], Any]) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse})


@dataclasses.dataclass(frozen=True)
class Settings:
    driver: str = _variable("auto", _choice("auto", "cann", "sim", sim=("simulator",)))
    fusion: str = _variable("auto", _choice("auto", "on", "off", on=_YES, off=_NO))
    graphs: str = _variable("on", _switch)
    deterministic: bool = _variable(False, _flag)
    host_fallback: str = _variable("warn", _choice("warn", "allow", "error", allow=_YES, error=_NO))
    dump: Path | None = _variable(None, _folder)  # noqa: RUF009
    verify: bool = _variable(False, _flag)
    sim_memory: int = _variable(_size("60.6GiB"), _size)
    sim_devices: int = _variable(1, _count(64))
    sim_chip: str = _variable("Ascend910B1", _chip)


_FIELDS = {_PREFIX + field.name.upper(): field for field in dataclasses.fields(Settings)}


def read(variable: str) -> Any:
    """Returns one setting, even if another is wrong."""
    field, typed = _FIELDS[variable], os.environ.get(variable, "")
    # An env file, as Docker reads it, keeps the quotes.
    text = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", typed.strip()).strip()
    try:
        return field.metadata["parse"](text) if text else field.default
    except ValueError as error:
        raise ValueError(f"{variable} is {typed!r}; it must be {error}") from None


@functools.cache
def settings() -> Settings:
    return Settings(**{field.name: read(variable) for variable, field in _FIELDS.items()})


def ignored_variables() -> list[str]:
    """Returns a sentence on each variable that looks like a setting and is none."""
    known = [variable.removeprefix(_PREFIX) for variable in _FIELDS]
    sentences = []
    for name in sorted(os.environ.keys() - _FIELDS.keys()):
        if (match := re.fullmatch(r"JAX_?NPU_(.*)", name.upper())) and os.environ[name]:
            if near := difflib.get_close_matches(match[1], known, n=1):
                hint = f"Did you mean {_PREFIX}{near[0]}?"
            else:
                hint = f"The settings are {', '.join(_FIELDS)}."
            sentences.append(f"{name} is not a setting of jax-npu, and is ignored. {hint}")
    return sentences


@functools.cache
def warn_of_ignored_variables() -> None:
    for sentence in ignored_variables():
        warnings.warn(sentence, RuntimeWarning, stacklevel=1)
