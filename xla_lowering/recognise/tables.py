"""The tables that the modules of this package add their rules and finders to."""

from xla_lowering.ir.matching import Finders

# A formula in arithmetic alone, and then one that is made of such formulas and of products.
formulas = Finders()
layers = Finders()
