"""Kernels as programs over tiles, in the form that the vendor's Triton gives its compiler.

language                  a kernel, and the builder that writes one
instructions              each elementwise op in what the vector unit has,
integers, floats, ...     by these rules
memory, cost, cube        what a kernel needs of the chip
order                     which of its stores wait for which of its loads
mlir                      its text for the vendor's compiler
"""
