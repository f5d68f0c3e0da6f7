"""Passes that replace the types a 910B lacks by types that it has."""

from xla_lowering.decompose.emulate.complex import COMPLEX
from xla_lowering.decompose.emulate.narrow import NARROW
from xla_lowering.ir.graph import Graph


def emulate(graph: Graph) -> Graph:
    return NARROW.remove_from(COMPLEX.remove_from(graph))
