"""The table that the modules of this package add their rules to."""

from xla_lowering.ir.value import Rules

loop_rules = Rules()
