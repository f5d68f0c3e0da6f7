"""A package of op families has one module for each, which adds its rules to a table."""

from __future__ import annotations

import importlib
import pkgutil
import sys


def load_families(package: str) -> None:
    """Imports the package's modules. Their order does not matter: see `ir/table.py`."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        importlib.import_module(f"{package}.{module.name}")
