"""Chooses between CANN and the simulator, and finds the libraries of the one chosen."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import importlib.metadata
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from jax_npu import _plugin  # type: ignore[attr-defined]
from jax_npu._src import dry_run
from jax_npu._src.installation import Installation
from jax_npu._src.settings import settings

if TYPE_CHECKING:
    from xla_lowering.target import Chip

SIMULATOR = Path(_plugin.__file__).with_name("libnpu_simulator.so")
# Only the programs that need a missing operator, fused kernel or collective fail.
_NEEDED_BY_SOME = ("aclnn", "aclrtBinary", "aclrtGetHardwareSyncAddr", "aclrtLaunchKernel", "Hccl")
# The runtime does without graphs, aborts and a warning of CANN's end.
_SPARED = ("aclmdlRI", "aclrtMemcpyAsyncWithOffset", "aclrtStreamAbort", "aclFinalizeCallback")
_OPTIONAL = _NEEDED_BY_SOME + _SPARED


def host_has_card() -> bool:
    return any(Path("/dev").glob("davinci[0-9]*"))


@functools.cache
def is_simulated() -> bool:
    choice = settings().driver
    return bool(dry_run.current) or choice == "sim" or (choice == "auto" and not host_has_card())


def configure_simulator(**values: object) -> None:
    """Sets fields of simulator/abi/config.h."""
    library = ctypes.CDLL(str(SIMULATOR))
    for name, value in values.items():
        if library.npusimConfigure(name.encode(), str(value).encode()):
            raise ValueError(f"the simulator refuses {name}={value!r}")


def _start_simulator() -> None:
    # Importing that package would load OpenBLAS now. The simulator does so when it first needs it.
    wheel = importlib.metadata.distribution("scipy-openblas32")
    openblas = wheel.locate_file("scipy_openblas32/lib/libscipy_openblas.so")
    if run := dry_run.current:
        configure_simulator(holds_data=0, memory=1 << 60, devices=run.cards, chip=run.chip)
        return
    # A card larger than its host would report memory as free that it cannot give.
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 10 * 9
    memory, devices = min(settings().sim_memory, host), settings().sim_devices
    configure_simulator(openblas=openblas, memory=memory, devices=devices, chip=settings().sim_chip)


@dataclasses.dataclass(frozen=True)
class Driver:
    name: str  # With its version.
    libraries: tuple[str, ...]  # In the order in which to load and search them.
    missing: frozenset[str]  # The operators and calls that the plugin declares and these lack.


def _load_cann() -> Driver:
    cann = Installation.find()
    cann.export()
    libraries = tuple(map(str, cann.libraries))
    try:
        missing = frozenset(_plugin.missing_from(libraries))
    except RuntimeError as error:
        raise RuntimeError(
            f"cannot load {cann.name} from {cann.home}: {error}. It needs the toolkit, the "
            "operator package for the 910B and the driver, and its set_env.sh must be sourced"
        ) from None
    if essential := sorted(name for name in missing if not name.startswith(_OPTIONAL)):
        raise RuntimeError(
            f"{cann.name} in {cann.home} is too old: it lacks {', '.join(essential)}"
        )
    if cann.release and cann.release < (8, 5):
        warnings.warn(
            f"jax-npu was written from the source of CANN 8.5 and 9, and this is {cann.name}, "
            "whose operators may refuse calls that those accept. "
            "`python -m jax_npu check` tries each of them",
            RuntimeWarning,
            stacklevel=1,
        )
    return Driver(cann.name, libraries, missing)


@functools.cache
def load() -> Driver:
    """The libraries that export CANN's C ABI."""
    if not is_simulated():
        return _load_cann()
    _start_simulator()
    return Driver("sim", (str(SIMULATOR),), frozenset())


@functools.cache
def chip() -> Chip:
    """The devices' chip. JAX must have started them."""
    from xla_lowering.target import chip_named  # A program that never uses the NPU never loads it.

    soc_name = ctypes.CDLL(load().libraries[0]).aclrtGetSocName
    soc_name.restype = ctypes.c_char_p
    found = chip_named((soc_name() or b"unnamed chip").decode(errors="replace"))
    if not found.is_known:
        warnings.warn(
            f"jax-npu knows the Ascend 910B1 to 910B4 and the 910_93, and this is an {found.name}. "
            "Programs will use the library's operators only, chosen as for a 910B",
            RuntimeWarning,
            stacklevel=1,
        )
    return found
