"""Rewrites of loops: slices at a counter become addresses, and sparse sums are added in place."""

from xla_lowering.families import load_families
from xla_lowering.loops.tables import loop_rules

__all__ = ["loop_rules"]

load_families(__name__)
