"""The command line: `python -m jax_npu`."""

from __future__ import annotations

import argparse
import sys

import jax

from jax_npu._src import driver
from jax_npu._src.jax_internals import PLATFORM
from jax_npu._src.toolchain import toolchain


def _info() -> None:
    devices, chain = jax.devices(PLATFORM), toolchain()
    lines = {
        "jax-npu": chain.version,
        "jax": jax.__version__,
        "driver": "simulator (no hardware is used)" if driver.is_simulated() else chain.driver,
        "libraries": ", ".join(driver.load().libraries),
        "fusion": "on" if chain.fusion else "off",
        "default backend": jax.default_backend(),
    } | {f"npu:{device.id}": device.device_kind for device in devices}
    for name, value in lines.items():
        print(f"{name:<16} {value}")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jax_npu")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="show the driver, devices and settings").set_defaults(
        run=_info
    )
    try:
        parser.parse_args().run()
    except RuntimeError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
