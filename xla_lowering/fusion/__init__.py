"""Gathers elementwise ops, views, reductions and gathers into kernels."""

from xla_lowering.ir.graph import Graph, rewrite
from xla_lowering.ir.value import expands


def fuse(graph: Graph) -> Graph:
    return rewrite(graph, expands)
