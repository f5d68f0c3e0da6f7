"""StableHLO to the graph, one for one. Each family's module adds its rules to `registry`."""

from xla_lowering.families import load_families
from xla_lowering.frontend.module import import_module

__all__ = ["import_module"]

load_families(__name__)
