"""The tables that the modules of this package add their rules to."""

from xla_lowering.ir.value import Rules

# One spelling for what has several. These come before anything is recognised.
canonicalises = Rules()
# Each structured op, in primitives.
decomposes = Rules()
