"""Decompositions and solvers, in terms of the graph's ops.

Every matrix here is a batch, of shape [batch, rows, columns], and results follow LAPACK's
conventions. An iteration is a counted loop over arrays of fixed shapes, with masks for the part
that is done. So a program does not grow with its matrices, and never waits for the device.
"""
