"""The matcher. It reads a graph as normal forms, in which all spellings of a formula agree.

elements        which element of an array a formula means, through any cast and view
places          which axes of the formula each node's axes are
forms           the normal forms, and the functions that formulas are written in
rounding        when two coefficients agree
reader          from nodes to forms, and the search for a formula's result and gradient
writer          from a form back to nodes
variables       the nodes near a formula
complex_parts   complex arithmetic, as real arithmetic
"""
