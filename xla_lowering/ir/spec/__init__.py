"""The ops: for each, its operands, its typed attributes, its meaning, and the rule of its type.

A node with the attribute `outputs` has any number of results, which `result` picks.
"""

from xla_lowering.ir.spec import (  # noqa: F401
    composites,
    flex_attention,
    imported,
    pallas,
    panels,
    primitives,
    steps,
    tiles,
)
from xla_lowering.ir.spec.definition import Level

__all__ = ["Level"]
