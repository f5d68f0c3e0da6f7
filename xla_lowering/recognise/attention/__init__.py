"""Attention: a mean of values, weighted by the exponentials of any scores.

weighted_mean   the formula and its gradient
weights         reads the arithmetic after the scores
finder          replaces what those two have found
scores          how the scores come from products, biases and masks
region          the nodes that have a number for each query and key, or for each query
call            the composite's operands and results, in the program's axes
masking, bands, fills, empty_rows     a program's masks, as the composite's
chunked         attention that no composite computes, in blocks of queries
concatenated    a softmax over joined scores, as one over each part
"""

from xla_lowering.families import load_families

load_families(__name__)
