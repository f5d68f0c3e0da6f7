"""Kernels as programs over tiles, in the form that the vendor's Triton gives its compiler.

language                  a kernel, and the builder that writes one
instructions              each elementwise op in what the vector unit has,
integers, functions, ...  by these rules
memory, cost              what a kernel needs of the chip
mlir                      its text for the vendor's compiler
"""
