"""Kernels for the steps of linear algebra that go column by column.

kernels        what they share
lanes          many small matrices side by side
substitution   a triangular system
cholesky       the factor of a block
elimination    a panel of an LU factorisation
"""
