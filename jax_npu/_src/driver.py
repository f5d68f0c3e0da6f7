"""Chooses between CANN and the simulator, and finds the libraries of the one chosen."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
from pathlib import Path

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src.settings import settings

SIMULATOR = Path(_plugin.__file__).with_name("libnpu_simulator.so")


def host_has_card() -> bool:
    return any(Path("/dev").glob("davinci[0-9]*"))


@functools.cache
def is_simulated() -> bool:
    choice = settings().driver
    return choice == "sim" or (choice == "auto" and not host_has_card())


def configure_simulator(**values: object) -> None:
    """Sets fields of simulator/config.h."""
    library = ctypes.CDLL(str(SIMULATOR))
    for name, value in values.items():
        if library.npusimConfigure(name.encode(), str(value).encode()):
            raise ValueError(f"the simulator refuses {name}={value!r}")


def _start_simulator() -> list[Path]:
    # Importing that package would load OpenBLAS now. The simulator does so at the first matmul.
    wheel = importlib.metadata.distribution("scipy-openblas32")
    openblas = wheel.locate_file("scipy_openblas32/lib/libscipy_openblas.so")
    configure_simulator(openblas=openblas, memory=settings().sim_memory)
    return [SIMULATOR]


def _find_cann() -> list[Path]:
    home = Path(os.environ.get("ASCEND_HOME_PATH", "/usr/local/Ascend/ascend-toolkit/latest"))
    return [home / "lib64" / f"lib{name}.so" for name in ("ascendcl", "nnopbase", "opapi")]


def libraries() -> list[Path]:
    """The libraries that export CANN's C ABI, in the order in which to load and search them."""
    return _start_simulator() if is_simulated() else _find_cann()
