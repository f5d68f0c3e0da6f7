"""Kernels for the steps of linear algebra that go column by column. Each function here returns an
op's results, or None if no kernel suits it.

lanes          many small matrices side by side
substitution   a triangular system
cholesky       the factor of a block
elimination    a panel of an LU factorisation
"""
